"""`tensorgraph show` and `tensorgraph run`."""

import collections
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import files, tensors
from tensorgraph.graph import nest
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import bfloat16, string
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor
from tensorgraph.savedmodel import layout, limits
from tensorgraph.savedmodel.flows import Flow, graph_nodes
from tensorgraph.savedmodel.functions import Library
from tensorgraph.savedmodel.legacy import signature_defs, tensors_of
from tensorgraph.savedmodel.load import choose_graph, load
from tensorgraph.savedmodel.objects import VARIABLE_VALUE
from tensorgraph.savedmodel.restoring import stored_objects
from tensorgraph.savedmodel.signatures import pick_signature


def _say(line: str) -> None:
    """Names come from the file, and must not steer the terminal."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))


def _typed(name: str, dtype: str, shape: Any) -> str:
    return f"{name}: {dtype} {'of any shape' if shape.rank is None else shape.as_list()}"


def show(folder: Path, tags: Sequence[str] | None) -> None:
    with layout.opened(folder) as export:
        graphs = export.model.meta_graphs
        for graph in graphs if graphs and tags is None else [choose_graph(export.model, tags, folder)]:
            for line in _description(graph, export.bundle):
                _say(line)


@limits.readable
def _description(graph: Any, bundle: Any) -> list[str]:
    lines = [f"Tags: {', '.join(graph.meta_info_def.tags) or 'none'}"]
    signatures = signature_defs(graph)
    for key, signature in signatures.items():
        lines.append(f"Signature {key}")
        for side, infos in [("input ", signature.inputs), ("output", signature.outputs)]:
            for name, info in sorted(infos.items()):
                dtype = tensors.dtype_from_proto(info.dtype % 100).name if info.dtype else "composite"
                lines.append(f"  {side} {_typed(name, dtype, tensors.shape_from_proto(info.tensor_shape))}")
    variables = list(_variables(graph, bundle)) if bundle else []
    lines += [f"Variables: {len(variables)}", *(f"  {variable}" for variable in variables)]

    library, nodes = Library(graph.graph_def.library.function), graph_nodes(graph.graph_def)
    functions = [library[name] for name in graph.object_graph_def.concrete_functions]
    for signature in () if functions else signatures.values():
        functions.append(library[Flow("the graph", nodes, tensors_of(signature.inputs), tensors_of(signature.outputs))])
    counts = collections.Counter(node.op for node in library.reached(functions))
    lines.append(f"Ops: {counts.total()}")
    return lines + [f"  {op}: {n}{'' if library.has_op(op) else ' (unsupported)'}" for op, n in sorted(counts.items())]


def _variables(graph: Any, bundle: Any) -> Iterator[str]:
    """Each by its path among the objects and its own name or, from TensorFlow 1, by its name alone."""
    names = {key: key for key in bundle.names()}
    if graph.object_graph_def.nodes:
        values = [x for node in stored_objects(bundle) for x in node.attributes if x.name == VARIABLE_VALUE]
        names = {x.checkpoint_key: f"{x.checkpoint_key.partition('/.ATTRIBUTES')[0]} ({x.full_name})" for x in values}
    for key, name in names.items():
        dtype, sizes = bundle.describe(key)
        yield _typed(name.removesuffix(" ()"), dtype.name, TensorShape(sizes))


def run(folder: Path, inputs: Sequence[str], key: str | None, tags: Sequence[str] | None, out: Path | None) -> None:
    key, function = pick_signature(load(folder, tags), key, folder)
    specs = {spec.name: spec for spec in nest.flatten(function.structured_input_signature)}
    arrays: dict[str, np.ndarray] = {}
    for argument in inputs:
        found = _arrays(argument, list(specs))
        if twice := sorted(found.keys() & arrays.keys()):
            raise ValueError(f"These inputs are given twice: {', '.join(twice)}.")
        arrays |= found
    if arrays.keys() != specs.keys():
        raise ValueError(f"The signature {key} takes the inputs {sorted(specs)}, but got {sorted(arrays)}.")
    results = function(**{name: _input(name, array, specs[name]) for name, array in arrays.items()})
    if out is not None:
        _write(out, results)
    for name, y in sorted(results.items()):
        _say(_typed(name, y.dtype.name, y.shape))
        if out is None:
            print(np.asarray(y))


def _arrays(argument: str, names: Sequence[str]) -> dict[str, np.ndarray]:
    """From `NAME=FILE.npy`, from a `FILE.npz` of arrays by name, or from a lone array for the only input."""
    name, _, path = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
    try:
        with open(path, "rb") as file:
            found = np.load(file, allow_pickle=False)
            arrays = {"": found} if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is not a .npy or .npz file of numbers or fixed-width strings.") from None
    if len(arrays) == 1 and (name or (len(names) == 1 and arrays.keys() <= {"", "arr_0"})):
        return {name or names[0]: arrays.popitem()[1]}
    if name in arrays and name:
        return {name: arrays[name]}
    if name or "" in arrays:
        raise ValueError(f"Give {argument} as NAME=FILE with one array in the file. The names are {sorted(names)}.")
    return arrays


def _input(name: str, array: np.ndarray, spec: Any) -> Tensor:
    """Any width of number will do, unless a value would change in more than its rounding."""
    dtype = spec.dtype
    fits = array.dtype.kind in {"s": "SU", "b": "b", "f": "iuf", "c": "iufc"}.get(dtype.kind, "iu")
    if fits and dtype.is_integer:
        fits = np.array_equal(array.astype(dtype.numpy), array)
    if not (fits and spec.shape.is_compatible_with(array.shape)):
        given = _typed("it is given", str(array.dtype), TensorShape(array.shape))
        raise ValueError(f"{_typed(name, dtype.name, spec.shape)} is the input, and {given}, which does not fit.")
    return convert(array if dtype is string else array.astype(dtype.numpy))


def _write(out: Path, results: dict[str, Tensor]) -> None:
    """A .npz file, with nothing in it that needs pickle."""
    with files.replacement(out) as new, zipfile.ZipFile(new.last, "w") as archive:
        for name, y in results.items():
            array = np.asarray(y, {string: "S", bfloat16: "float32"}.get(y.dtype))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
