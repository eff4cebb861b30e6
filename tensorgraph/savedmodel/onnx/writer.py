"""From terms to ONNX's messages, and those to a file."""

import glob
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import files
from tensorgraph.graph.absent import needs
from tensorgraph.graph.dtypes import DType
from tensorgraph.savedmodel.onnx.terms import Scope, Term
from tensorgraph.version import VERSION

with needs("onnx", "Export to ONNX"):
    from onnx import ModelProto, TensorProto, helper, numpy_helper

IR_VERSION, OPSET, ML_OPSET = 10, 21, 4
INLINE_LIMIT = 2**31 - 2**26  # Bytes of weights. A message must stay under 2 GiB, with its nodes.
LOCAL = 128  # Bytes of a constant that each region repeats, since shape inference does not look outside it.
ALIGNMENT = 2**16  # Of external weights, so that a runtime can map them.


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def _declaration(name: str, dtype: DType, dims: Any) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), dims)


def _needed(roots: Iterable[Term]) -> set[Term]:
    found, pending = set[Term](), list(roots)
    while pending:
        if (term := pending.pop()) is not None and term not in found:
            found.add(term)
            pending += term.inputs
    return found


class Writer:
    """Writes the terms that named outputs need. Inputs and outputs come with the sizes to declare."""

    def __init__(self, scope: Scope, inputs: Mapping[str, Term], outputs: Mapping[str, tuple[Term, Any]]) -> None:
        self.needed = _needed([*(term for term, _ in outputs.values()), *scope.effects])
        self.names: dict[Any, str] = {term: name for name, term in inputs.items()}
        self.taken, self.weights, self.domains = {*inputs, *outputs}, dict[str, np.ndarray](), {"": OPSET}
        self.graph = self._graph(scope, list(inputs.values()), list(outputs.values()), list(outputs))

    def _fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _name(self, term: Any, graph: Any) -> str:
        if term is None:
            return ""
        local = term.array is not None and term.array.nbytes <= LOCAL
        if (key := (term, graph.name) if local else term) not in self.names:
            self.names[key] = name = self._fresh(term.kind.lower())
            if local:
                graph.initializer.append(numpy_helper.from_array(term.array, name))
            elif term.array is not None:
                self.weights[name] = term.array
        return self.names[key]

    def _graph(
        self, scope: Scope, inputs: list[Term], outputs: list[tuple[Term, Any]], names: Sequence[str] = ()
    ) -> Any:
        graph = helper.make_graph([], self._fresh("graph"), [], [])
        graph.input.extend(_declaration(self._name(x, graph), x.dtype, x.dims) for x in inputs)
        names, copies = names or [self._fresh("output") for _ in outputs], []
        for name, (y, dims) in zip(names, outputs):
            graph.output.append(_declaration(name, y.dtype, dims))
            if y.scope is not scope or y.array is not None or self.names.setdefault(y, name) != name:
                copies.append((y, name))
        for term in scope.terms.values():
            if term in self.needed and term.kind not in ("Constant", "Input", "Iteration", "Carry", "Result"):
                graph.node.append(self._node(term, graph))
        graph.node.extend(helper.make_node("Identity", [self._name(y, graph)], [name]) for y, name in copies)
        return graph

    def _node(self, term: Term, graph: Any) -> Any:
        inputs, outputs = term.inputs, [term]
        attrs: Any = {key: _element_type(x) if isinstance(x, DType) else x for key, x in term.attrs.items()}
        if regions := attrs.pop("regions", None):
            outputs = [y for y in attrs.pop("results") if y in self.needed]
        if term.kind == "If":
            for k, key in enumerate(["then_branch", "else_branch"]):
                attrs[key] = self._graph(regions[k], [], [(y.inputs[k + 1], y.dims) for y in outputs])
        elif term.kind == "Loop":
            inputs, outputs, attrs["body"] = self._loop(term, regions[0], outputs)
        elif term.kind == "LabelEncoder":
            attrs["domain"], self.domains["ai.onnx.ml"] = "ai.onnx.ml", ML_OPSET
        names = [self._name(y, graph) if y else self._fresh("unused") for y in [None] * (term.kind == "TopK") + outputs]
        attrs["name"] = self._fresh(attrs.get("name", term.kind))
        return helper.make_node(term.kind, [self._name(x, graph) for x in inputs], names, **attrs)

    def _loop(self, term: Term, scope: Scope, results: list[Term]) -> tuple[Any, Any, Any]:
        trips, start, iteration, going, condition = term.inputs
        carries = [x for x in scope.terms.values() if x.kind == "Carry" and x.inputs and x in self.needed]
        finals = {y.inputs[1]: y for y in results if "rows" not in y.attrs}
        scans = [y for y in results if "rows" in y.attrs]
        outputs: Any = [
            (condition, []),
            *[(x.inputs[1], x.dims) for x in carries],
            *[(y.inputs[1], y.dims) for y in scans],
        ]
        iteration.dims = going.dims = []
        body = self._graph(scope, [iteration, going, *carries], outputs)
        return [trips, start, *[x.inputs[0] for x in carries]], [*map(finals.get, carries), *scans], body

    def write(self, path: Path) -> None:
        """Weights that do not fit go into a file beside it, whose name changes with them: the old pair stays whole."""
        domains = [helper.make_opsetid(*pair) for pair in self.domains.items()]
        about: Any = {"producer_name": "tensorgraph", "producer_version": VERSION}
        model = ModelProto(graph=self.graph, ir_version=IR_VERSION, opset_import=domains, **about)
        large = sum(array.nbytes for array in self.weights.values()) > INLINE_LIMIT
        external = {name: array for name, array in self.weights.items() if large and array.dtype != object}
        pattern, digest = f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.data", 0
        for name, array in self.weights.items():
            if name in external:
                digest = zlib.crc32(_bytes(array), digest)
            else:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
        with files.replacement(path, [pattern] if external or any(path.parent.glob(pattern)) else []) as new:
            if external:
                with new.create(beside := path.with_name(f"{path.name}.{digest:08x}.data")) as stream:
                    model.graph.initializer.extend(_stored(*item, beside.name, stream) for item in external.items())
            new.last.write(model.SerializeToString())


def _bytes(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _stored(name: str, array: np.ndarray, location: str, stream: Any) -> Any:
    stream.write(bytes(-stream.tell() % ALIGNMENT if array.nbytes >= ALIGNMENT else -stream.tell() % 64))
    place = {"location": location, "offset": stream.tell(), "length": array.nbytes}
    stream.write(_bytes(array))
    return TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )
