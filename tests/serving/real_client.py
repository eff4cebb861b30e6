"""Calls the server of test_protocols.py with tensorflow-serving-api, and writes the descriptors of its messages."""

import importlib.util
import sys
from pathlib import Path

if not importlib.util.find_spec("tensorflow_serving"):
    sys.exit(77)

import grpc
import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

port, descriptors, *halves = sys.argv[1:]
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)


def predict(name, key="", **inputs):
    request = predict_pb2.PredictRequest(model_spec={"name": name, "signature_name": key})
    for input_name, value in inputs.items():
        request.inputs[input_name].CopyFrom(tf.make_tensor_proto(value))
    return {output: tf.make_ndarray(y).tolist() for output, y in stub.Predict(request, 120).outputs.items()}


def examples(*rows):
    features = [{name: {"float_list": {"value": [value]}} for name, value in row.items()} for row in rows]
    return {"example_list": {"examples": [{"features": {"feature": row}} for row in features]}}


def scored(name, classify, regress, given):
    specs = [{"name": name, "signature_name": key} for key in (classify, regress)]
    classified = stub.Classify(classification_pb2.ClassificationRequest(model_spec=specs[0], input=given), 120).result
    regressed = stub.Regress(regression_pb2.RegressionRequest(model_spec=specs[1], input=given), 120).result
    tasks = [
        {"model_spec": x, "method_name": f"tensorflow/serving/{m}"} for x, m in zip(specs, ["classify", "regress"])
    ]
    both = stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=given), 120).results
    assert (both[0].classification_result, both[1].regression_result) == (classified, regressed)
    classes = [[(x.label, x.score) for x in row.classes] for row in classified.classifications]
    return classes, [x.value for x in regressed.regressions]


assert predict("my model", x=[[1.0, 2.0, 3.0]]) == {"output_0": [[4, 7]]}
assert predict("my model", "pair", n=[2**62], Flag=[False]) == {"next": [2**62 + 1], "not": [True]}
assert predict("my model", "text", s=[[b"\xff"]]) == {"same": [[b"\xff"]], "same_bytes": [[b"\xff"]]}
assert scored("my model", "classify", "regress", examples({"a": 3, "b": 1})) == ([[("a", 3), ("b", 1)]], [2])
for half in halves:
    assert predict(half, x=[1.0, 2.0, 5.0]) == {"y": [2.5, 3.0, 4.5]}
    assert scored(half, "classify_x_to_y", "regress_x_to_y", examples({"x": 2})) == ([[("", 3)]], [3])

spec = {"name": "my model"}
request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
signatures = get_model_metadata_pb2.SignatureDefMap()
assert stub.GetModelMetadata(request, 120).metadata["signature_def"].Unpack(signatures)
assert signatures.signature_def["pair"].inputs["n"].dtype == tf.int64.as_datatype_enum
request = get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
[status] = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request, 120).model_version_status
assert (status.version, status.state, status.status.error_code) == (7, status.AVAILABLE, 0)

files = [module.DESCRIPTOR for module in (model_service_pb2, prediction_log_pb2, prediction_service_pb2)]
for file in files:
    files += [other for other in file.dependencies if other not in files]
protos = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files]
Path(descriptors).write_bytes(descriptor_pb2.FileDescriptorSet(file=protos).SerializeToString())
