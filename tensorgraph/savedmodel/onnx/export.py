"""tf.onnx.export: from any kind of model to one trace, and from that to a file."""

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorgraph.function.concrete import ConcreteFunction
from tensorgraph.function.function import Function
from tensorgraph.graph import nest
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.ir import Graph, Node
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Sym
from tensorgraph.savedmodel.listing import as_path
from tensorgraph.savedmodel.load import load
from tensorgraph.savedmodel.onnx import arithmetic, arrays, control, terms  # noqa: F401  (They fill the table.)
from tensorgraph.savedmodel.onnx.forms import held, obstacles, translate
from tensorgraph.savedmodel.onnx.lowering import is_lowered, lower
from tensorgraph.savedmodel.signatures import pick_signature


def export(
    model: Any,
    path: Any,
    input_signature: Sequence[Any] | None = None,
    *,
    signature: str | None = None,
    tags: str | Sequence[str] | None = None,
    axis_names: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Writes a model as an ONNX file, with the values that its variables have now. It needs the `onnx` extra.

    `model` is a SavedModel or its folder, of which `signature` and `tags` pick a part; a concrete function; or a
    function or a Keras model, which is traced for `input_signature` or else for its own. A size of None stays open.
    `axis_names` names such axes of the inputs, as in `{"x": {0: "batch"}}`. Axes with one name must have one size.
    If any op cannot be exported, an UnimplementedError names them all, and nothing is written.
    """
    from tensorgraph.savedmodel.onnx.writer import Writer

    out = Path(as_path(path))
    if out.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(out))
    from_file = isinstance(model, str | bytes | os.PathLike)
    if tags is not None and not from_file:
        raise ValueError("`tags` picks a graph in the folder of a SavedModel, and this model is not a folder.")
    called = as_path(model) if from_file else "The model"
    function = _trace(load(model, tags) if from_file else model, input_signature, signature, called)
    inputs, outputs = _names(function)
    axes = _axes(function.graph, inputs, axis_names or {})
    graph = lower(function.graph, axes, function.captured_inputs)
    _refuse(graph, dict(zip(outputs, graph.outputs)), sources=not from_file)
    with terms.new_scope() as scope:
        fed, named = {}, dict[Any, str]()
        for x, names in zip(graph.inputs, axes):
            fed[x] = terms.Term("Input", (), x.dtype.real_dtype)
            fed[x].dims = [names.get(axis, size) for axis, size in enumerate(held(x.spec).dims)]
            named |= {x.dims[axis]: name for axis, name in names.items()}
        results = translate(graph, dict(fed))
    shapes = [
        [
            named.setdefault(n, _distinct(f"{name}_dim{k}", named.values())) if isinstance(n, Sym) else n
            for k, n in enumerate(held(y.spec).dims)
        ]
        for name, y in zip(outputs, graph.outputs)
    ]
    Writer(scope, dict(zip(inputs, fed.values())), dict(zip(outputs, zip(results, shapes)))).write(out)


def _trace(model: Any, input_signature: Any, key: str | None, called: str) -> ConcreteFunction:
    if key is not None or not callable(model) or (hasattr(model, "signatures") and input_signature is None):
        model = pick_signature(model, key, called)[1]
    elif hasattr(model, "_serving_function"):  # A Keras model, from a layer above this one.
        model, input_signature = model._serving_function(input_signature), None
    if input_signature is not None and isinstance(model, ConcreteFunction):  # Its inputs keep their names.
        names = dict(enumerate(model.graph.input_names))
        specs = [TensorSpec.from_spec(x, x.name or names.get(k)) for k, x in enumerate(nest.flatten(input_signature))]
        input_signature = nest.pack_sequence_as(input_signature, specs)
    if input_signature is not None:
        model = Function(model, input_signature)
    if isinstance(model, Function) and model.input_signature is not None:
        model = model.get_concrete_function()
    if not isinstance(model, ConcreteFunction):
        raise ValueError(f"To export {model!r}, give an input_signature, or pass a concrete function.")
    return model


def _distinct(name: str, taken: Any) -> str:
    return _distinct(name + "_", taken) if name in taken else name


def _names(function: ConcreteFunction) -> tuple[list[str], list[str]]:
    """Of the inputs and the outputs, which all differ. A result is called by its keys, or else by its position."""
    names: list[str] = []
    for name in function.graph.input_names:
        names.append(_distinct(name, names))
    leaves, tree = nest.split(function.structured_outputs, expand_composites=True)
    for path in [path for path, leaf in zip(tree.paths(), leaves) if leaf is not None]:
        words = path if path and isinstance(path[0], str) and path[0] else ("output", *(path or [0]))
        names.append(_distinct("_".join(map(str, words)), names))
    return names[: len(function.graph.input_names)], names[len(function.graph.input_names) :]


def _axes(trace: Graph, inputs: Sequence[str], given: Mapping[str, Mapping[int, str]]) -> list[dict[int, str]]:
    """For each input, a name for each open size."""
    found: dict[str, dict[int, str]] = {}
    for name, x in zip(inputs, trace.inputs):
        if x.dims is None or x.dtype.kind == "h":
            raise ValueError(f"An input of an ONNX file must be a tensor of known rank, but {name} is {x.spec}.")
        found[name] = {axis: f"{name}_dim{axis}" for axis, size in enumerate(x.dims) if isinstance(size, Sym)}
    for name, names in given.items():
        if not isinstance(names, Mapping) or not all(word and isinstance(word, str) for word in names.values()):
            raise ValueError(f"axis_names needs a name for each axis, as in {{0: 'batch'}}, but {name!r} has {names}.")
        if name not in found or not names.keys() <= found[name].keys():
            offered = {name: list(axes) for name, axes in found.items()}
            raise ValueError(f"axis_names has {name!r}: {names}, but the inputs and their open axes are {offered}.")
        found[name] |= names
    return list(found.values())


def _refuse(graph: Graph, outputs: Mapping[str, Any], sources: bool) -> None:
    def described(words: str, node: Node) -> str:
        return f"{words}, at {node.source}" if sources and node.source else words

    problems = [described(*pair) for pair in obstacles(graph, is_lowered)]
    for name, y in outputs.items() if not problems else ():
        if y.dims is None or y.dtype.kind == "h":
            problems.append(f"the result {name}, which is {y.spec}, not a tensor of known rank")
    if problems or not outputs:
        listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems or ["a function with no result"]))
        raise UnimplementedError(None, None, f"Nothing was written, since ONNX cannot express:{listed}")
