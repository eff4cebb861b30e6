"""What a server answers over REST and gRPC."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from prometheus_client.parser import text_string_to_metric_families
from servers import PATIENCE, Server, taking, together

import tensorgraph as tf
from tensorgraph.formats import messages, tensors

SHARED = Path(__file__).parents[3] / "shared" / "savedmodels"
HALVES = {name: SHARED / f"serving_half_plus_two_{name}" / "model" for name in ("tf1", "tf2")}
HALVES = {name: folder for name, folder in HALVES.items() if folder.exists()}
NAN, INF = float("nan"), float("inf")


def save(folder):
    model = tf.Module()
    model.w, model.counts = tf.Variable([[1.0, 0], [0, 2], [1, 1]]), tf.Variable(tf.zeros(200_000, "int32"))

    def parsed(inputs):
        return tf.io.parse_example(inputs, {name: tf.io.FixedLenFeature([], "float32") for name in "ab"})

    def classify(inputs):
        scores = tf.stack(list(parsed(inputs).values()), 1)
        return {"scores": scores, "classes": tf.tile([["a", "b"]], [tf.shape(inputs)[0], 1])}

    def bump():
        return model.counts.assign_add(tf.ones_like(model.counts))[0]

    examples, nothing = taking(inputs=([None], "string")), taking()
    signatures = {
        "serving_default": taking(x=([None, 3], "float32"))(lambda x: x @ model.w),
        "pair": taking(n=([None], "int64"), Flag=([None], "bool"))(lambda n, flag: {"next": n + 1, "not": ~flag}),
        "text": taking(s=(None, "string"))(lambda s: {"same": s, "same_bytes": s}),
        "narrow": taking(u=([], "uint8"), h=([], "float16"))(lambda u, h: {"u": u, "h": h}),
        "column": taking(x=([None, 1], "float32"))(lambda x: x / 2 + 2),
        "total": taking(x=([None], "float32"))(lambda x: tf.reduce_sum(x)),
        "pick": taking(k=([], "int32"))(lambda k: tf.gather([5, 6], k)),
        "classify": examples(classify),
        "regress": examples(lambda inputs: {"outputs": parsed(inputs)["a"] - parsed(inputs)["b"]}),
        "bump": nothing(bump),
        "spread": nothing(lambda: tf.reduce_max(model.counts) - tf.reduce_min(model.counts)),
    }
    tf.saved_model.save(model, str(folder), signatures=signatures)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocols")
    save(folder / "m" / "007")
    entries = [f'config {{ name: "my model" base_path: "{folder}/m" version_labels {{ key: "stable" value: 7 }} }}']
    entries += [f'config {{ name: "{name}" base_path: "{path}" }}' for name, path in HALVES.items()]
    text = "\r\n".join(["# As Notepad saves it.", "model_config_list {", *entries, "}"])
    (folder / "models.config").write_bytes(text.encode("utf-8-sig"))
    flags = ["--max_request_bytes", "500000", "--rest_api_enable_cors_support=true", "--num_load_threads=4"]
    flags.append("--grpc_channel_arguments=grpc.absolute_max_metadata_size=100000,grpc.max_metadata_size=100000")
    with Server(folder, f"--model_config_file={folder}/models.config", *flags) as server:
        yield server


M, SPEC = "my%20model", {"name": "my model"}
B64 = {"b64": "/wA="}  # The bytes 255 and 0.


def named(key, **body):
    return {"signature_name": key, **body}


ANSWERS = [
    (":predict", {"instances": [[1, 2, 3.5], [0, 0, 0]]}, {"predictions": [[4.5, 7.5], [0.0, 0.0]]}),
    (":predict", {"instances": [{"x": [0.1, 0, 0]}]}, {"predictions": [[0.1, 0.0]]}),
    ("/versions/7:predict", {"inputs": [[1, 2, 3]]}, {"outputs": [[4.0, 7.0]]}),
    ("/labels/stable:PREDICT", {"inputs": {"x": [[1, 2, 3]], "extra": 0}}, {"outputs": [[4.0, 7.0]]}),
    (":predict", {"instances": [[1, 1, 1]] * 9000}, {"predictions": [[2.0, 3.0]] * 9000}),
    (":predict", named("pair", instances=[{"n": 2**62, "Flag": True}, {"Flag": False, "n": -1}]),
     {"predictions": [{"next": 2**62 + 1, "not": False}, {"next": 0, "not": True}]}),
    (":predict", named("pair", inputs={"n": [1], "Flag": []}), {"outputs": {"next": [2], "not": []}}),
    (":predict", named("text", instances=["é null", B64]),
     {"predictions": [{"same": "é null", "same_bytes": {"b64": "w6kgbnVsbA=="}}, {"same": B64, "same_bytes": B64}]}),
    (":predict", named("text", inputs={"b64": "aG\nk"}), {"outputs": {"same": "hi", "same_bytes": {"b64": "aGk="}}}),
    (":predict", named("narrow", inputs={"u": 255, "h": -INF}), {"outputs": {"h": -INF, "u": 255}}),
    (":predict", named("column", instances=[[NAN], [INF], [1]]), {"predictions": [[NAN], [INF], [2.5]]}),
    (":predict", named("column", instances=[1.0, 2.0, 5.0]), {"predictions": [2.5, 3.0, 4.5]}),
    (":classify", named("classify", context={"a": 1.0, "b": 2.0}, examples=[{}, {"b": [0.1]}]),
     {"results": [[["a", 1.0], ["b", 2.0]], [["a", 1.0], ["b", 0.1]]]}),
    (":regress", named("regress", examples=[{"a": 3.0, "b": 1.0, "c": ["x", B64], "d": 1, "e": []}]),
     {"results": [2.0]}),
    ("", None, {"model_version_status": [
        {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}]}),
]  # fmt: skip


def check_answers(server):
    for route, body, expected in ANSWERS * 2:  # A second call may take a shorter way.
        status, answer = server.http(M + route, body)
        assert (status, json.dumps(answer, sort_keys=True)) == (200, json.dumps(expected, sort_keys=True))


ERRORS = [
    (":predict", "", 400, "not valid JSON"),
    (":predict", '{"instances": [1,', 400, "not valid JSON"),
    (":predict", b'{"instances": ["\xff"]}', 400, "not valid JSON"),
    (":predict", "[]", 400, "JSON object"),
    (":predict", '{"instances": ' + "[" * 100_000 + "]" * 100_000 + "}", 400, "1,024 levels"),
    (":predict", '{"a": NaN, "instances": ' + "[" * 100_000, 400, "1,024 levels"),
    (":predict", '{"instances": ' + "[" * 99 + "]" * 99 + "}", 400, "'x' has lists"),
    (":predict", " " * 500_001, 413, "500000 bytes"),
    (":predict", {}, 400, "either"),
    (":predict", {"instances": [[1, 2, 3]], "inputs": []}, 400, "either"),
    (":predict", {"instances": []}, 400, "not empty"),
    (":predict", {"instances": [[1, 2]]}, 400, "'x' must have the shape (None, 3), but has (1, 2)"),
    (":predict", {"instances": [1, 2, 3]}, 400, "'x' must have the shape"),
    (":predict", {"instances": [[1, 2, 3], [1]]}, 400, "'x' has lists of different lengths"),
    (":predict", {"instances": [[1, 2, [3]]]}, 400, "'x' must hold float32"),
    *[(":predict", {"inputs": [[1, 2, bad]]}, 400, "'x' must hold float32") for bad in ("3", True, None, B64)],
    (":predict", {"instances": [{"y": [1, 2, 3]}]}, 400, "'x' is missing, 'y' is not one of them"),
    (":predict", {"instances": [{"x": [1, 2, 3]}, [1, 2, 3]]}, 400, "'x' is missing"),
    (":predict", named("pair", instances=[1]), 400, "by its name"),
    (":predict", named("pair", inputs={"n": [1]}), 400, "'Flag' is missing"),
    (":predict", named("pair", inputs={"n": [1.0], "Flag": [True]}), 400, "'n' must hold int64"),
    (":predict", named("pair", inputs={"n": [2**63], "Flag": [True]}), 400, "'n' has a value"),
    (":predict", named("pair", inputs={"n": [1], "Flag": [1]}), 400, "'Flag' must hold bool"),
    (":predict", named("narrow", inputs={"u": 256, "h": 0}), 400, "'u' has a value"),
    *[(":predict", named("text", inputs=[bad]), 400, "'s' has a value") for bad in ({"b64": "$$"}, {}, "\ud800")],
    (":predict", named("total", instances=[1]), 400, "'output_0' has no first axis"),
    (":predict", named("pick", inputs=2), 400, "{'k': ()}"),
    (":predict", named("none", inputs=2), 400, "no signature 'none'"),
    (":predict", named(3, inputs=2), 400, "must be a string"),
    (":classify", {"examples": [{"a": 1.0}]}, 400, "must take tf.Examples"),
    (":classify", named("regress", examples=[{"a": 1.0}]), 400, "classes or scores"),
    (":regress", named("regress", examples=[]), 400, "no examples"),
    (":regress", named("regress", examples=[{"a": 1.0}]), 400, "b"),
    *[(":regress", named("regress", examples=[{"a": bad}]), 400, "'a'") for bad in ([[1]], None, [1, "1"], 2**63)],
    (":regress", named("regress", context={"a": "a" * 1000}, examples=[{}] * 1000), 413, "the context"),
    (":predict", None, 400, "no route GET"),
    (":explain", {}, 400, "no route POST"),
    ("x:predict", {}, 404, "no model called 'my modelx'"),
    ("/versions/1:predict", {}, 404, "No version 1"),
    ("/versions/1", None, 404, "no such version"),
    ("/labels/canary/metadata", None, 400, "no version label 'canary'"),
]


def check_errors(server):
    for route, body, code, cause in ERRORS:
        status, answer = server.http(M + route, body)
        assert (status, list(answer)) == (code, ["error"]), (route, body)
        assert cause in answer["error"] and "File" not in answer["error"] and ".py" not in answer["error"]


def check_bodies(server):
    body, zipped = b'{"inputs": [[1, 0, 0]]}', {"Content-Encoding": "gzip"}
    for given in [(b"\xef\xbb\xbf" + body,), (iter([body[:5], body[5:]]),), (gzip.compress(body), zipped)]:
        assert server.http(f"{M}:predict", *given) == (200, {"outputs": [[1, 0]]})
    upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    assert server.http(f"{M}:predict", body, upgrade) == (200, {"outputs": [[1, 0]]})
    assert server.http(f"{M}:predict", body, zipped)[0] == 400
    assert server.http(f"{M}:predict", gzip.compress(bytes(600_000)), zipped)[0] == 413
    assert server.http(f"{M}:predict", iter([bytes(100_000)] * 6))[0] == 413
    assert server.http(f"{M}:predict", b"", {"Content-Length": str(10**12)})[0] == 413
    status, _, headers = server.raw(f"/v1/models/{M}:predict", method="OPTIONS")
    assert (status, headers["Access-Control-Allow-Origin"]) == (200, "*")


def check_connections(server):
    def head(size):
        return b"GET /health HTTP/1.1\r\nConnection: close\r\nCookie: ".ljust(size - 4, b"a") + b"\r\n\r\n"

    post, body = f"POST /v1/models/{M}:predict HTTP/1.1\r\nContent-Length: 23\r\n".encode(), b'{"inputs": [[1, 0, 0]]}'
    for sent, statuses, ending in [
        (head(2**16), [200], b'{"status":"SERVING"}'),
        (head(2**16 + 1)[:-1], [431], b'{"error":"The headers are over the limit of 65536 bytes."}'),
        (b"hello\r\n\r\n", [400], b'{"error":"The request is not valid HTTP/1.1."}'),
        (b"HEAD /health HTTP/1.0\r\n\r\n", [200], b"\r\n\r\n"),
        (b"HEAD /health HTTP/1.1\r\n\r\n" + (post + b"\r\n" + body) * 2 + head(99), [200] * 4, b'"SERVING"}'),
        (post + b"Expect: 100-continue\r\nConnection: close\r\n\r\n" + body, [100, 200], b"[[1.0,0.0]]}"),
    ]:
        answer = server.exchange(sent)
        assert list(map(int, re.findall(rb"HTTP/1.1 (\d+)", answer))) == statuses and answer.endswith(ending)
    assert server.raw("/health", method="HEAD")[:2] == (200, b"")


def check_metadata(server):
    answer = server.http(f"{M}/metadata")[1]
    assert answer["model_spec"] == {"name": "my model", "signature_name": "", "version": "7"}
    x = answer["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "3", "name": ""}], "unknown_rank": False}
    assert x == {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "serving_default_x:0"}


def check_monitoring(server):
    assert server.raw("/health")[:2] == (200, b'{"status":"SERVING"}')
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", PATIENCE) == b"\x08\x01"
    padding = [("padding", "a" * 50_000)]  # Only --grpc_channel_arguments lets so much through.
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", PATIENCE, padding) == b"\x08\x01"
    names = [f':tensorflow:serving:request_count{{model_name="my model",status="{x}"}}' for x in ("OK", "NOT_FOUND")]
    names.append(':tensorflow:serving:request_latency_count{API="Predict",entrypoint="REST",model_name="my model"}')
    before = np.array(list(map(server.metric, names)))
    for route in (":predict", ":predict", "/versions/1:predict"):
        server.http(M + route, {"inputs": [[1, 2, 3]]})
    assert (list(map(server.metric, names)) - before).tolist() == [2, 1, 2]
    assert len(list(text_string_to_metric_families(server.raw("/metrics")[1].decode()))) >= 5


def check_variables(server):
    """No update is lost, and no reader sees half of one."""

    def client(key):
        return [server.http(f"{M}:predict", named(key, inputs={}))[1]["outputs"] for _ in range(25)]

    first, second, *spreads = together(client, ["bump", "bump", "spread", "spread"])
    assert sorted(first + second) == list(range(1, 51)) and not np.any(spreads)


def floats(shape, **fields):
    return {"x": messages.TensorProto(dtype="DT_FLOAT", tensor_shape=tensors.shape_to_proto(shape), **fields)}


EXAMPLES = {"example_list_with_context": {
    "context": {"features": {"feature": {"a": {"float_list": {"value": [5]}}}}},
    "examples": [{"features": {"feature": {"b": {"float_list": {"value": [b]}}}}} for b in (1, 2)],
}}  # fmt: skip


def task(key, method):
    return {"model_spec": SPEC | {"signature_name": key}, "method_name": f"tensorflow/serving/{method}"}


def check_grpc(server):
    reply = server.call("Predict", model_spec=SPEC | {"version_label": "stable"}, inputs=floats([2, 3], float_val=[1]))
    assert (reply.model_spec.version.value, reply.model_spec.signature_name) == (7, "serving_default")
    assert reply.outputs["output_0"] == floats([2, 2], float_val=[2, 3, 2, 3])["x"]
    inputs = {"u": tensors.to_proto(np.array(9, "uint8")), "h": tensors.to_proto(np.array(1, "float16"))}
    reply = server.call("Predict", model_spec=SPEC | {"signature_name": "narrow"}, inputs=inputs, output_filter=["h"])
    assert list(reply.outputs) == ["h"] and reply.outputs["h"].half_val == [0x3C00]
    tasks = [task("classify", "classify"), task("regress", "regress")]
    classified, regressed = server.call("MultiInference", tasks=tasks, input=EXAMPLES).results
    rows = classified.classification_result.classifications
    assert [[(x.label, x.score) for x in row.classes] for row in rows] == [[("a", 5), ("b", 1)], [("a", 5), ("b", 2)]]
    assert [x.value for x in regressed.regression_result.regressions] == [4, 3]


GOOD = {"model_spec": SPEC, "inputs": floats([1, 3])}
MANY = {"s": {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 1000}]}, "string_val": [bytes(1000)]}}
REFUSALS = [
    ("Predict", GOOD | {"model_spec": {"name": "other"}}, "NOT_FOUND", "'other'"),
    ("Predict", GOOD | {"model_spec": SPEC | {"version": {"value": 0}}}, "NOT_FOUND", "version 0"),
    ("Predict", GOOD | {"model_spec": SPEC | {"signature_name": "none"}}, "FAILED_PRECONDITION", "'none'"),
    ("Predict", GOOD | {"inputs": {}}, "INVALID_ARGUMENT", "'x' is missing"),
    ("Predict", GOOD | {"inputs": {"x": {"dtype": "DT_DOUBLE"}}}, "INVALID_ARGUMENT", "dtype float32"),
    ("Predict", {"model_spec": SPEC | {"signature_name": "text"}, "inputs": MANY}, "RESOURCE_EXHAUSTED", "'s'"),
    ("Predict", GOOD | {"inputs": floats([1, 4])}, "INVALID_ARGUMENT", "'x' must have the shape"),
    ("Predict", GOOD | {"inputs": floats([1, 3], tensor_content=b"abc")}, "INVALID_ARGUMENT", "'x' is malformed"),
    ("Predict", GOOD | {"inputs": floats([None, 3])}, "INVALID_ARGUMENT", "'x' is malformed"),
    ("Predict", GOOD | {"inputs": floats([10**8, 3])}, "RESOURCE_EXHAUSTED", "'x' is over the limit"),
    ("Predict", GOOD | {"inputs": floats([1, 3], tensor_content=bytes(600_000))}, "RESOURCE_EXHAUSTED", "500000"),
    *[("Predict", GOOD | {"output_filter": x}, "INVALID_ARGUMENT", "output_filter") for x in (["y"], ["output_0"] * 2)],
    ("Regress", {"model_spec": SPEC | {"signature_name": "regress"}}, "INVALID_ARGUMENT", "no examples"),
    ("MultiInference", {}, "INVALID_ARGUMENT", "no tasks"),
    ("MultiInference", {"tasks": [task("regress", "regress")] * 2}, "INVALID_ARGUMENT", "same signature"),
    ("MultiInference", {"tasks": [task("regress", "predict")]}, "UNIMPLEMENTED", "predict"),
    ("GetModelMetadata", {"model_spec": SPEC}, "INVALID_ARGUMENT", "signature_def"),
    ("GetModelStatus", {}, "INVALID_ARGUMENT", "no model"),
]  # fmt: skip


def check_refusals(server):
    for method, fields, code, cause in REFUSALS:
        found = server.refusal(method, **fields)
        assert found[0] == code and cause in found[1], (method, found)


# One test, so that only one of the processes that run the tests starts this server.
def test_rest_and_grpc(server):
    for check in (check_answers, check_errors, check_bodies, check_metadata, check_monitoring, check_variables):
        check(server)
    check_connections(server)
    check_grpc(server)
    check_refusals(server)


@pytest.mark.skipif(not HALVES, reason="the shared SavedModels are absent")
def test_the_examples_of_tf_serving(server):
    examples = [{"x": 1.0}, {"x": 4.0}]
    for name in HALVES:
        assert server.http(f"{name}:predict", {"instances": [1.0, 2.0, 5.0]})[1] == {"predictions": [2.5, 3.0, 4.5]}
        assert server.http(f"{name}:regress", named("regress_x_to_y2", examples=examples))[1] == {"results": [3.5, 5.0]}
        answer = server.http(f"{name}:classify", named("classify_x_to_y", examples=examples))[1]
        assert answer == {"results": [[["", 2.5]], [["", 4.0]]]}


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with tensorflow-serving-api")
def test_the_real_client(server, tmp_path):
    script = Path(__file__).with_name("real_client.py")
    command = [os.environ["TF_PYTHON"], script, str(server.port), tmp_path / "set", *HALVES]
    status = subprocess.run(command, timeout=5 * PATIENCE).returncode
    if status == 77:
        pytest.skip("TF_PYTHON lacks tensorflow-serving-api")
    assert status == 0

    def facts(data):
        found = {}

        def visit(prefix, kinds, enums):
            found.update({f"{prefix}.{value.name}": value.number for enum in enums for value in enum.value})
            for kind in kinds:
                found.update(
                    {f"{prefix}.{kind.name}.{f.name}": (f.number, f.type, f.type_name, f.label) for f in kind.field}
                )
                visit(f"{prefix}.{kind.name}", kind.nested_type, kind.enum_type)

        for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
            if file.package.startswith("tensorflow."):
                visit(file.package, file.message_type, file.enum_type)
        return found

    only_text = ("BatchingParameters", "MonitoringConfig", "PrometheusConfig")  # The client does not have these.
    ours = {name: fact for name, fact in facts(messages.DESCRIPTORS).items() if name.split(".")[2] not in only_text}
    theirs = facts((tmp_path / "set").read_bytes())
    assert len(ours) > 80 and ours == {name: theirs.get(name) for name in ours}
