"""PredictionService's calls, from a request's message to its reply's. gRPC and warm-up files both bring them."""

import math
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorgraph.formats import messages, tensors
from tensorgraph.formats.records import read_records
from tensorgraph.graph.errors import OpError, UnimplementedError
from tensorgraph.serving.failures import brief, invalid, too_large
from tensorgraph.serving.signature import Arrays, Signature
from tensorgraph.serving.version import CLASSIFY, DEFAULT, REGRESS, Version

Call = Callable[[Version, Any], Awaitable[Any]]
WARMUP_FILE, WARMUP_RECORDS = "assets.extra/tf_serving_warmup_requests", 1000


def _reply(kind: str, version: Version, request: Any, **fields: Any) -> Any:
    spec = version.spec() | {"signature_name": request.model_spec.signature_name or DEFAULT}
    return messages.serving(kind)(model_spec=spec, **fields)


async def predict(version: Version, request: Any) -> Any:
    signature, flags = version.signature(request.model_spec.signature_name), version.flags
    signature.check_names(set(request.inputs))
    wanted = list(request.output_filter) or signature.outputs
    if len(set(wanted).intersection(signature.outputs)) != len(wanted):
        raise invalid(f"output_filter must name some of {signature.outputs}, each of them once.")
    arrays = {name: _array(signature, name, request.inputs[name], flags.max_request_bytes) for name in signature.inputs}
    results = await version.run(signature, arrays)
    encode = tensors.to_proto if flags.enable_serialization_as_tensor_content else tensors.to_listed_proto
    return _reply("PredictResponse", version, request, outputs={name: encode(results[name]) for name in wanted})


def _array(signature: Signature, name: str, proto: Any, limit: int) -> np.ndarray:
    dtype, shape = signature.inputs[name].dtype, [dim.size for dim in proto.tensor_shape.dim[: tensors.MAX_RANK + 1]]
    if proto.dtype != dtype.as_datatype_enum:
        given = tensors.dtype_from_proto(proto.dtype).name if tensors.is_plain(proto.dtype) else proto.dtype
        raise invalid(f"The input {name!r} must have the dtype {dtype.name}, but has {given}.")
    # A short list repeats its last value, so a small message can stand for a huge tensor.
    count, texts = math.prod(max(size, 1) for size in shape), proto.string_val
    if count * dtype.size + ((count - len(texts)) * len(texts[-1]) if texts else 0) > limit:
        raise too_large(f"The input {name!r}", limit)
    signature.fit(name, shape)
    try:
        return tensors.from_proto(proto)
    except OpError as error:
        raise invalid(f"The input {name!r} is malformed. {error}") from None


def _scored(version: Version, request: Any, method: str) -> Awaitable[Arrays]:
    shared = request.input.example_list_with_context
    examples = [example.SerializeToString() for example in shared.examples or request.input.example_list.examples]
    return version.scored(method, request.model_spec.signature_name, shared.context.SerializeToString(), examples)


async def classify(version: Version, request: Any) -> Any:
    results = await _scored(version, request, CLASSIFY)
    rows = zip(results["classes"].tolist(), results["scores"].tolist())
    found = [{"classes": [{"label": label, "score": score} for label, score in zip(*row)]} for row in rows]
    return _reply("ClassificationResponse", version, request, result={"classifications": found})


async def regress(version: Version, request: Any) -> Any:
    found = [{"value": value} for value in (await _scored(version, request, REGRESS))["outputs"].tolist()]
    return _reply("RegressionResponse", version, request, result={"regressions": found})


async def multi_inference(version: Version, request: Any) -> Any:
    if len({task.model_spec.name for task in request.tasks}) != 1:
        raise invalid("All tasks must name the same model.")
    if len({task.model_spec.signature_name or DEFAULT for task in request.tasks}) != len(request.tasks):
        raise invalid("No two tasks may name the same signature.")
    methods = {CLASSIFY: (classify, "classification_result"), REGRESS: (regress, "regression_result")}
    reply = messages.serving("MultiInferenceResponse")()
    for task in request.tasks:
        if task.method_name not in methods:
            raise UnimplementedError(None, None, f"{brief(task.method_name)} is not one of {list(methods)}.")
        call, field = methods[task.method_name]
        answer = await call(version, SimpleNamespace(model_spec=task.model_spec, input=request.input))
        reply.results.add(model_spec=answer.model_spec, **{field: answer.result})
    return reply


def warmup_requests(version: Version) -> list[tuple[Call, Any]]:
    """Those that a version has brought along."""
    calls = {f"{call.__name__}_log": call for call in (predict, classify, regress, multi_inference)}
    requests, path = list[tuple[Call, Any]](), version.folder / WARMUP_FILE
    if version.flags.enable_model_warmup and path.exists():
        with path.open("rb") as file:
            for record in read_records(file, path):
                entry = messages.parse(messages.serving("PredictionLog"), record, path)
                if not (kind := entry.WhichOneof("log_type")) or len(requests) == WARMUP_RECORDS:
                    raise invalid(f"{path} must hold at most {WARMUP_RECORDS} logs of PredictionService's calls.")
                requests.append((calls[kind], getattr(entry, kind).request))
    return requests * max(version.flags.num_request_iterations_for_warmup, 1)
