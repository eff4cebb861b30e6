"""One loaded version of a model, and the inference calls that it answers in TF Serving's messages."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import messages, tensors
from tensorgraph.formats.records import read_records
from tensorgraph.graph import errors
from tensorgraph.savedmodel import layout
from tensorgraph.savedmodel.load import choose_graph, load
from tensorgraph.savedmodel.signatures import DEFAULT_SERVING_SIGNATURE_DEF_KEY as DEFAULT
from tensorgraph.serving.failures import brief, invalid, log, without_paths
from tensorgraph.serving.scheduler import Scheduler
from tensorgraph.serving.signature import Arrays, Signature

PREDICT, CLASSIFY, REGRESS = METHODS = [f"tensorflow/serving/{name}" for name in ("predict", "classify", "regress")]
WARMUP_FILE, WARMUP_RECORDS = "assets.extra/tf_serving_warmup_requests", 1000


class Version:
    def __init__(self, name: str, number: int, folder: Path, flags: Any, scheduler: Scheduler) -> None:
        """Loads and compiles, which is slow. A signature that we cannot run spoils it only if it is the main one."""
        self.name, self.number, self._folder, self._flags, self._scheduler = name, number, folder, flags, scheduler
        tags = flags.saved_model_tags.split(",")
        with layout.opened(folder) as export:
            graph, self._loaded = choose_graph(export.model, tags, folder), load(folder, tags)
            for file in graph.asset_file_def:
                export.asset(file.filename).stat()
        self.metadata = messages.serving("SignatureDefMap")(signature_def=graph.signature_def)
        self._signatures: dict[str, Signature] = {}
        self._unusable: dict[str, errors.OpError] = {}
        functions = getattr(self._loaded, "signatures", {})
        for key in functions:
            try:
                self._signatures[key] = Signature(functions[key], graph.signature_def[key].method_name, folder)
            except errors.OpError as error:
                if key == DEFAULT or len(self._unusable) == len(functions) - 1:
                    raise
                log.warning("The signature %r of %s cannot be run: %s", key, folder, error)
                self._unusable[key] = without_paths(error, folder)
        if not self._signatures:
            raise invalid(f"{folder} has no signatures. Save it with some.")
        # A program that only reads a variable would not wait for one that is writing it.
        lock = threading.Lock() if any(x.writes for x in self._signatures.values()) else None
        for signature in self._signatures.values():
            signature.lock = lock
            signature.warm()

    def warmup_requests(self) -> list[tuple[str, Any]]:
        """Each with the name of the method that answers it."""
        requests, path = list[tuple[str, Any]](), self._folder / WARMUP_FILE
        if self._flags.enable_model_warmup and path.exists():
            with path.open("rb") as file:
                for record in read_records(file, path):
                    entry = messages.parse(messages.serving("PredictionLog"), record, path)
                    if not (kind := entry.WhichOneof("log_type")) or len(requests) == WARMUP_RECORDS:
                        raise invalid(f"{path} must hold at most {WARMUP_RECORDS} logs of PredictionService's calls.")
                    requests.append((kind.removesuffix("_log"), getattr(entry, kind).request))
        return requests * max(self._flags.num_request_iterations_for_warmup, 1)

    def signature(self, key: str, method: str = PREDICT) -> Signature:
        if (found := self._signatures.get(key := key or DEFAULT)) is None:
            if key in self._unusable:
                raise without_paths(self._unusable[key], self._folder)  # A copy, since each raise adds to a traceback.
            kind = errors.FailedPreconditionError if method == PREDICT else errors.InvalidArgumentError
            raise kind(None, None, f"The model has no signature {brief(key)}. It has {sorted(self._signatures)}.")
        if self._flags.enable_signature_method_name_check and found.method not in (
            METHODS if method == PREDICT else [method]
        ):
            raise invalid(f"The signature {key!r} is for the method {found.method!r}, not {method!r}.")
        return found

    def spec(self, key: str | None = None) -> dict[str, Any]:
        """The ModelSpec of a reply."""
        return {
            "name": self.name,
            "version": {"value": self.number},
            "signature_name": "" if key is None else key or DEFAULT,
        }

    async def predict(self, request: Any) -> Any:
        signature = self.signature(key := request.model_spec.signature_name)
        signature.check_names(set(request.inputs))
        wanted = list(request.output_filter) or signature.outputs
        if len(set(wanted).intersection(signature.outputs)) != len(wanted):
            raise invalid(f"output_filter must name some of {signature.outputs}, each of them once.")
        arrays = {name: self._array(signature, name, request.inputs[name]) for name in signature.inputs}
        results = await self._scheduler.run(signature, arrays)
        reply = messages.serving("PredictResponse")(model_spec=self.spec(key))
        encode = tensors.to_proto if self._flags.enable_serialization_as_tensor_content else tensors.to_listed_proto
        for name in wanted:
            reply.outputs[name].CopyFrom(encode(results[name]))
        return reply

    def _array(self, signature: Signature, name: str, proto: Any) -> np.ndarray:
        dtype, shape = signature.inputs[name].dtype, [dim.size for dim in proto.tensor_shape.dim]
        if proto.dtype != dtype.as_datatype_enum:
            given = tensors.dtype_from_proto(proto.dtype).name if tensors.is_plain(proto.dtype) else proto.dtype
            raise invalid(f"The input {name!r} must have the dtype {dtype.name}, but has {given}.")
        # A short list repeats its last value, so a small message can stand for a huge tensor.
        if (
            len(shape) > tensors.MAX_RANK
            or math.prod(max(n, 1) for n in shape) * dtype.size > self._flags.max_request_bytes
        ):
            raise errors.ResourceExhaustedError(
                None, None, f"The input {name!r} is over the limit of {self._flags.max_request_bytes} bytes."
            )
        signature.fit(name, shape)
        try:
            return tensors.from_proto(proto)
        except errors.OpError as error:
            raise invalid(f"The input {name!r} is malformed. {error}") from None

    async def classify(self, request: Any) -> Any:
        key = request.model_spec.signature_name
        result = _classifications(await self.scored(key, CLASSIFY, _serialized(request.input)))
        return messages.serving("ClassificationResponse")(model_spec=self.spec(key), result=result)

    async def regress(self, request: Any) -> Any:
        key = request.model_spec.signature_name
        values = (await self.scored(key, REGRESS, _serialized(request.input)))["outputs"]
        result = {"regressions": [{"value": value} for value in values.tolist()]}
        return messages.serving("RegressionResponse")(model_spec=self.spec(key), result=result)

    async def multi_inference(self, request: Any) -> Any:
        if len({task.model_spec.name for task in request.tasks}) != 1:
            raise invalid("All tasks must name the same model.")
        if len({task.model_spec.signature_name or DEFAULT for task in request.tasks}) != len(request.tasks):
            raise invalid("No two tasks may name the same signature.")
        reply = messages.serving("MultiInferenceResponse")()
        for task in request.tasks:
            if task.method_name not in (CLASSIFY, REGRESS):
                raise errors.UnimplementedError(
                    None, None, f"A task must be {CLASSIFY} or {REGRESS}, not {brief(task.method_name)}."
                )
            call, field = (
                (self.classify, "classification") if task.method_name == CLASSIFY else (self.regress, "regression")
            )
            answer = await call(
                messages.serving(f"{field.title()}Request")(model_spec=task.model_spec, input=request.input)
            )
            reply.results.add(model_spec=answer.model_spec, **{f"{field}_result": answer.result})
        return reply

    async def scored(self, key: str, method: str, examples: Sequence[bytes]) -> Arrays:
        """From serialized tf.Examples to `classes` and `scores`, or to `outputs`, with a row for each."""
        signature = self.signature(key, method)
        dtypes = {"classes": object, "scores": "float32"} if method == CLASSIFY else {"outputs": "float32"}
        takes_examples = list(signature.inputs) == ["inputs"] and signature.inputs["inputs"].dtype.kind == "s"
        if not (takes_examples and dtypes.keys() & signature.outputs):
            raise invalid(
                f"For {method}, a signature must take tf.Examples as `inputs`, and return {' or '.join(dtypes)}."
            )
        if not examples:
            raise invalid("The request has no examples.")
        signature.fit("inputs", [count := len(examples)])
        results = await self._scheduler.run(signature, {"inputs": np.array(examples, object)})
        results = {name: y for name, y in results.items() if name in dtypes}
        for name, y in results.items():
            fits = y.ndim == 2 and len(y) == count if method == CLASSIFY else y.shape in ((count,), (count, 1))
            if not (fits and y.dtype == dtypes[name] and y.shape == results.get("scores", y).shape):
                raise invalid(f"The output {name!r}, of shape {y.shape} and dtype {y.dtype}, is no result of {method}.")
        if method == REGRESS:
            return {"outputs": results["outputs"].ravel()}
        [shape] = {y.shape for y in results.values()}
        labels = [label.decode(errors="backslashreplace") for label in results.get("classes", np.full(shape, b"")).flat]
        return {
            "classes": np.array(labels, object).reshape(shape),
            "scores": results.get("scores", np.zeros(shape, "float32")),
        }


def _serialized(given: Any) -> list[bytes]:
    """Joining two messages merges them, and the later one's features win."""
    shared = given.example_list_with_context
    context = shared.context.SerializeToString()
    return [context + example.SerializeToString() for example in shared.examples or given.example_list.examples]


def _classifications(results: Arrays) -> dict[str, Any]:
    rows = zip(results["classes"].tolist(), results["scores"].tolist())
    return {"classifications": [{"classes": [{"label": a, "score": b} for a, b in zip(*row)]} for row in rows]}
