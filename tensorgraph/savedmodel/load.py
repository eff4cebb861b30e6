"""tf.saved_model.load: builds the objects of a SavedModel again. It runs no code from the file."""

import functools
import inspect
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import tensors
from tensorgraph.formats.bundles import Bundle
from tensorgraph.graph.context import eagerly, note_variable
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.errors import DataLossError, UnimplementedError
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.savedmodel import forms, layout  # noqa: F401
from tensorgraph.savedmodel.checkpoint import PathLike, as_path
from tensorgraph.savedmodel.importing import Library, unsupported
from tensorgraph.savedmodel.objects import VARIABLE_VALUE
from tensorgraph.savedmodel.parameters import decode_parameters
from tensorgraph.savedmodel.restored import RestoredFunction, SavedTrace
from tensorgraph.savedmodel.restoring import stored_objects
from tensorgraph.savedmodel.signatures import SignatureMap
from tensorgraph.savedmodel.structures import decode_structure

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


@dataclass
class LoadOptions:
    """A hint about where to read from. Every load here is local."""

    experimental_io_device: str | None = None


class Loaded(AutoTrackable):
    """An object of a SavedModel, with the variables, functions and objects that it was saved with."""


class CallableLoaded(Loaded):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


@dataclass
class Asset:
    """A file that came with a loaded model."""

    asset_path: Tensor


def _tensor(array: Any) -> Tensor:
    return EagerTensor(array, as_dtype(array.dtype))


class Reader:
    def __init__(self, folder: Path, meta_graph: Any, bundle: Bundle) -> None:
        self.origin = folder / layout.MODEL
        self.nodes, self.traces = (meta_graph.object_graph_def.nodes, meta_graph.object_graph_def.concrete_functions)
        self.top_level = {node.name: node for node in meta_graph.graph_def.node}
        names = [Path(asset.filename) for asset in meta_graph.asset_file_def]
        if any(name.is_absolute() or ".." in name.parts for name in names):
            raise self._damaged("an asset lies outside its folder")
        assets = [str(folder / layout.ASSETS / name) for name in names]
        self.library = Library(meta_graph.graph_def.library.function, assets)
        references = [edge.node_id for node in self.nodes for edge in node.children]
        references += [number for trace in self.traces.values() for number in trace.bound_inputs]
        if not all(0 <= number < len(self.nodes) for number in references):
            raise self._damaged("its objects refer to one that is missing")
        self.handles: dict[int, Tensor] = {}  # Of the resources, by their nodes.
        self.objects: dict[int, Any] = self._variables(bundle)

    def _damaged(self, reason: str) -> DataLossError:
        return DataLossError(None, None, f"{self.origin} is damaged: {reason}.")

    def _variables(self, bundle: Bundle) -> dict[int, Variable]:
        """Finds each one's value by following the same edges through the bundle's objects."""
        stored, twins, pending, variables = stored_objects(bundle), {0: 0}, [0], {}
        for number in pending:
            node, twin = self.nodes[number], stored[twins[number]]
            edges = {edge.local_name: edge.node_id for edge in twin.children}
            for edge in node.children:
                if edge.node_id not in twins and edge.local_name in edges:
                    twins[edge.node_id] = edges[edge.local_name]
                    pending.append(edge.node_id)
            keys = [value.checkpoint_key for value in twin.attributes if value.name == VARIABLE_VALUE]
            if node.HasField("variable") and keys:
                saved, value = node.variable, _tensor(bundle.read(keys[0]))
                shape, name = tensors.shape_from_proto(saved.shape), f"{saved.name or 'Variable'}/"
                variables[number] = Variable(value, saved.trainable, name=name, dtype=saved.dtype, shape=shape)
        return variables

    def object(self, number: int, name: str = "function") -> Any:
        if number not in self.objects:
            node = self.nodes[number]
            match node.WhichOneof("kind"):
                case "variable":
                    raise self._damaged(f"the variable {node.variable.name} has no saved value")
                case "constant":
                    value = self.top_level[node.constant.operation].attr["value"].tensor
                    self.objects[number] = _tensor(tensors.from_proto(value))
                case "asset":
                    path = self.library.assets[node.asset.asset_file_def_index]
                    self.objects[number] = Asset(_tensor(np.array(os.fsencode(path), object)))
                case "resource":
                    self._resource(number, node)
                case "function":
                    self.objects[number] = self._function(name, node.function)
                case "bare_concrete_function":
                    self.objects[number] = self._concrete(name, node.bare_concrete_function)
                case _:
                    self._container(number, node)
        return self.objects[number]

    def _container(self, number: int, node: Any) -> None:
        """Notes the container before it fills it, since its children may lead back to it."""
        children = {
            edge.local_name: functools.partial(self.object, edge.node_id, edge.local_name) for edge in node.children
        }
        match node.user_object.identifier:
            case "signature_map":
                self.objects[number] = SignatureMap(children)
            case "trackable_list_wrapper" | "trackable_tuple_wrapper" as kind:
                items = self.objects[number] = []
                count = max((int(name) + 1 for name in children if name.isdecimal()), default=0)
                items += [children[str(k)]() if str(k) in children else None for k in range(count)]
                self.objects[number] = items if kind == "trackable_list_wrapper" else tuple(items)
            case "trackable_dict_wrapper":
                self.objects[number] = {}
                self.objects[number].update({name: child() for name, child in children.items()})
            case _:
                self.objects[number] = CallableLoaded() if "__call__" in children else Loaded()
                vars(self.objects[number]).update({name: child() for name, child in children.items()})

    def _resource(self, number: int, node: Any) -> None:
        """Runs the functions that make and fill it. If we lack their ops, only its users fail."""
        self._container(number, node)
        functions = {edge.local_name: self.nodes[edge.node_id].function.concrete_functions for edge in node.children}
        names = [name for step in ("_create_resource", "_initialize") for name in functions.get(step, [])[:1]]
        if len(names) == 2 and not self.library.missing_ops(names):
            with eagerly():
                [self.handles[number]] = self._run(names[0])
                self._run(names[1])

    def _run(self, name: str, *args: Tensor) -> list[Tensor]:
        if self.library.missing_ops([name]):
            raise self._lacking()
        return self.library[name](*args, *map(self._captured, self.traces[name].bound_inputs))

    def _lacking(self) -> Exception:
        return unsupported("the ops " + ", ".join(self.library.missing_ops(list(self.traces))))

    def _function(self, name: str, saved: Any) -> RestoredFunction:
        signature = decode_parameters(saved.function_spec)
        declared = saved.function_spec.input_signature
        return RestoredFunction(
            name,
            signature,
            decode_structure(declared),
            lambda: [self._trace(trace, signature) for trace in saved.concrete_functions],
        )

    def _concrete(self, name: str, saved: Any) -> Any:
        has_parameters = saved.function_spec.HasField("fullargspec")
        signature = decode_parameters(saved.function_spec) if has_parameters else _ANY_ARGUMENTS
        trace = functools.partial(self._trace, saved.concrete_function_name, signature)
        try:
            return trace().concrete(name)
        except UnimplementedError:  # The rest of the model still works, and a call of this raises again.
            return RestoredFunction(name, signature, None, lambda: [trace()])

    def _trace(self, name: str, signature: inspect.Signature) -> SavedTrace:
        if name not in self.traces:
            raise self._damaged(f"the function {name} is missing")
        saved = self.traces[name]
        arguments, results = map(decode_structure, (saved.canonicalized_input_signature, saved.output_signature))
        return SavedTrace(functools.partial(self._run, name), arguments, results, signature)

    def _captured(self, number: int) -> Tensor:
        obj = self.object(number)
        if isinstance(obj, Variable):
            note_variable(obj)
            return obj.handle
        if self.nodes[number].HasField("resource") and number not in self.handles:
            raise self._lacking()
        tensor = obj.asset_path if isinstance(obj, Asset) else self.handles.get(number, obj)
        if not isinstance(tensor, Tensor):
            raise unsupported(f"a captured {self.nodes[number].WhichOneof('kind')}")
        return tensor


def load(export_dir: PathLike, tags: str | Iterable[str] | None = None, options: LoadOptions | None = None) -> Any:
    """The object that was saved: its variables, its functions, the objects that it held, and `signatures`."""
    with eagerly():
        folder = Path(as_path(export_dir))
        model, bundle = layout.read(folder)
        if not model.meta_graphs:
            raise DataLossError(None, None, f"{folder / layout.MODEL} is damaged: it holds no graph.")
        wanted = None if tags is None else {tags} if isinstance(tags, str) else set(tags)
        graphs = [graph for graph in model.meta_graphs if wanted in (None, set(graph.meta_info_def.tags))]
        if len(graphs) != 1:
            offered = [list(graph.meta_info_def.tags) for graph in model.meta_graphs]
            raise ValueError(f"tags={tags!r} must pick one graph of {folder}, whose tags are {offered}.")
        if not graphs[0].object_graph_def.nodes:
            raise unsupported("the format of TensorFlow 1")
        return Reader(folder, graphs[0], bundle).object(0)


def contains_saved_model(export_dir: PathLike) -> bool:
    """Whether a folder seems to hold a SavedModel."""
    return Path(as_path(export_dir), layout.MODEL).is_file()
