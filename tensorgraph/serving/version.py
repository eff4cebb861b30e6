"""One loaded version of a model, with its signatures."""

import copy
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import messages
from tensorgraph.graph import errors
from tensorgraph.savedmodel import layout, signatures
from tensorgraph.savedmodel.load import choose_graph, load
from tensorgraph.serving.failures import brief, invalid, log, too_large, without_paths
from tensorgraph.serving.scheduler import Run
from tensorgraph.serving.signature import Arrays, Signature

DEFAULT = signatures.DEFAULT_SERVING_SIGNATURE_DEF_KEY
PREDICT, CLASSIFY, REGRESS = METHODS = [f"tensorflow/serving/{name}" for name in ("predict", "classify", "regress")]


class Version:
    def __init__(self, name: str, number: int, folder: Path, flags: Any, run: Run) -> None:
        """Loads and compiles, which is slow. A signature that we cannot run spoils it only if it is the main one."""
        self.name, self.number, self.folder, self.flags, self.run = name, number, folder, flags, run
        tags = flags.saved_model_tags.split(",")
        with layout.opened(folder) as export:
            graph, self._loaded = choose_graph(export.model, tags, folder), load(folder, tags)
            for file in graph.asset_file_def:
                export.asset(file.filename).stat()  # One that only a request reads must be there too.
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

    def signature(self, key: str, method: str = PREDICT) -> Signature:
        if (found := self._signatures.get(key := key or DEFAULT)) is None:
            if key in self._unusable:
                raise copy.copy(self._unusable[key])  # Each raise would add to the traceback of the original.
            kind = errors.FailedPreconditionError if method == PREDICT else errors.InvalidArgumentError
            raise kind(None, None, f"The model has no signature {brief(key)}. It has {sorted(self._signatures)}.")
        allowed = METHODS if method == PREDICT else [method]
        if self.flags.enable_signature_method_name_check and found.method not in allowed:
            raise invalid(f"The signature {key!r} is for the method {found.method!r}, not {method!r}.")
        return found

    def spec(self) -> dict[str, Any]:
        """The fields of a ModelSpec."""
        return {"name": self.name, "version": {"value": self.number}, "signature_name": ""}

    async def scored(self, method: str, key: str, context: bytes, examples: Sequence[bytes]) -> Arrays:
        """From serialized tf.Examples to `classes` and `scores`, or to `outputs`, with a row for each."""
        signature, count = self.signature(key, method), len(examples)
        dtypes = {"classes": object, "scores": "float32"} if method == CLASSIFY else {"outputs": "float32"}
        takes_examples = list(signature.inputs) == ["inputs"] and signature.inputs["inputs"].dtype.kind == "s"
        if not (takes_examples and dtypes.keys() & signature.outputs):
            raise invalid(f"The signature must take tf.Examples as `inputs`, and return {' or '.join(dtypes)}.")
        if not count:
            raise invalid("The request has no examples.")
        if count * len(context) > self.flags.max_request_bytes:
            raise too_large("Repeated for each example, the context", self.flags.max_request_bytes)
        # Joining two messages merges them, and the later one's features win.
        results = await self.run(signature, {"inputs": np.array([context + x for x in examples], object)})
        results = {name: y for name, y in results.items() if name in dtypes}
        for name, y in results.items():
            fits = y.ndim == 2 and len(y) == count if method == CLASSIFY else y.shape in ((count,), (count, 1))
            if not (fits and y.dtype == dtypes[name] and y.shape == results.get("scores", y).shape):
                raise invalid(f"The output {name!r}, of shape {y.shape} and dtype {y.dtype}, is no result of {method}.")
        if method == REGRESS:
            return {"outputs": results["outputs"].ravel()}
        [shape] = {y.shape for y in results.values()}
        labels = [label.decode(errors="backslashreplace") for label in results.get("classes", np.full(shape, b"")).flat]
        return {"scores": np.zeros(shape, "float32"), **results, "classes": np.array(labels, object).reshape(shape)}
