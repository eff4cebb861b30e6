"""tf.saved_model.load: builds the objects of a SavedModel again. It runs no code from the file."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import files, tensors
from tensorgraph.formats.bundles import Bundle
from tensorgraph.graph import nest
from tensorgraph.graph.context import eagerly, note_variable
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.errors import DataLossError, NotFoundError, UnimplementedError
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.ops.lookup import MutableHashTable, Table
from tensorgraph.savedmodel import layout, limits
from tensorgraph.savedmodel.assets import Asset
from tensorgraph.savedmodel.forms.tables import TABLES, new_table
from tensorgraph.savedmodel.functions import Library, active_tensor, initialize
from tensorgraph.savedmodel.importing import unsupported
from tensorgraph.savedmodel.legacy import GraphReader, has_saved_variables
from tensorgraph.savedmodel.limits import damaged
from tensorgraph.savedmodel.listing import PathLike, as_path
from tensorgraph.savedmodel.objects import VARIABLE_VALUE
from tensorgraph.savedmodel.parameters import decode_parameters
from tensorgraph.savedmodel.restored import ANY_ARGUMENTS, RestoredFunction, SavedTrace, concrete_or_failing
from tensorgraph.savedmodel.restoring import stored_objects
from tensorgraph.savedmodel.signatures import ATTRIBUTE, SignatureMap
from tensorgraph.savedmodel.structures import decode_structure

_LIFE_CYCLE = ("_create_resource", "_initialize", "_destroy_resource")


@dataclass
class LoadOptions:
    """A hint about where to read from. Every load here is local."""

    experimental_io_device: str | None = None


class Loaded(AutoTrackable):
    """An object of a SavedModel, with the variables, functions and objects that it was saved with."""


class CallableLoaded(Loaded):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class LoadedTable(Loaded):
    """A mutable table, whose entries a checkpoint saves and restores."""

    def __init__(self, table: Table) -> None:
        self._saved_values, self._prepare_restore = table._saved_values, table._prepare_restore  # type: ignore[method-assign]


def _tensor(array: Any) -> Tensor:
    return EagerTensor(array, as_dtype(array.dtype))


def _if_plain(structure: Any) -> Any:
    try:
        return decode_structure(structure)
    except UnimplementedError:
        return None


class ObjectReader:
    """Reads a TensorFlow 2 model."""

    def __init__(self, meta_graph: Any, library: Library, asset: Callable[[str], Asset]) -> None:
        self.nodes, self.traces = (meta_graph.object_graph_def.nodes, meta_graph.object_graph_def.concrete_functions)
        self.top_level = {node.name: node for node in meta_graph.graph_def.node}
        self.library, self.assets = library, [asset(file.filename) for file in meta_graph.asset_file_def]
        references = [edge.node_id for node in self.nodes for edge in node.children]
        references += [number for trace in self.traces.values() for number in trace.bound_inputs]
        if not all(0 <= number < len(self.nodes) for number in references):
            raise damaged("its objects refer to one that is missing")
        for entry in meta_graph.graph_def.library.registered_gradients:
            library.gradients[entry.registered_op_type] = functools.partial(self._gradient, entry.gradient_func)
        for captured in (node.captured_tensor for node in self.nodes if node.HasField("captured_tensor")):
            library.kept.setdefault(captured.concrete_function, []).append(captured.name.partition(":")[0])
        self.objects: dict[int, Any] = {}
        self.tables: dict[int, Table] = {}  # Of the resources that we could make and fill.
        self._entries: dict[int, dict[str, np.ndarray]] = {}  # Of the mutable ones.
        self._depth = 0

    def load(self, bundle: Bundle) -> Any:
        for number, twin in self._twins(stored_objects(bundle)).items():
            saved = self.nodes[number].variable
            for name, key in ((value.name, value.checkpoint_key) for value in twin.attributes):
                if name == VARIABLE_VALUE and self.nodes[number].HasField("variable"):
                    shape, name = tensors.shape_from_proto(saved.shape), f"{saved.name or 'Variable'}/"
                    value = _tensor(bundle.read(key))
                    self.objects[number] = Variable(value, saved.trainable, name=name, dtype=saved.dtype, shape=shape)
                elif f"{key}-keys" in bundle:
                    self._entries[number] = {f"table-{x}": bundle.read(f"{key}-{x}") for x in ("keys", "values")}
        root = self.object(0)
        if isinstance(root, Variable) and (signatures := self._children(self.nodes[0]).get(ATTRIBUTE)):
            setattr(root, ATTRIBUTE, signatures())
        return root

    def _twins(self, stored: Any) -> dict[int, Any]:
        """Finds each object among the bundle's by following the same edges, and then optimizers' slots."""
        twins, pending = {0: 0}, [0]
        for number in pending:
            edges = {edge.local_name: edge.node_id for edge in stored[twins[number]].children}
            for edge in self.nodes[number].children:
                if edge.node_id not in twins and edge.local_name in edges:
                    twins[edge.node_id] = edges[edge.local_name]
                    pending.append(edge.node_id)
        for number in pending:
            slots = {(x.original_variable_node_id, x.slot_name): x for x in stored[twins[number]].slot_variables}
            for slot in self.nodes[number].slot_variables:
                if twin := slots.get((twins.get(slot.original_variable_node_id), slot.slot_name)):
                    twins[slot.slot_variable_node_id] = twin.slot_variable_node_id
        return {number: stored[twin] for number, twin in twins.items()}

    @limits.readable
    def object(self, number: int, name: str = "function") -> Any:
        if number not in self.objects:
            self._depth += 1
            try:
                limits.check(self._depth, limits.OBJECT_NESTING, "objects inside one another")
                self.objects[number] = self._new(number, self.nodes[number], name)
            finally:
                self._depth -= 1
        return self.objects[number]

    def _new(self, number: int, node: Any, name: str) -> Any:
        match node.WhichOneof("kind"):
            case "variable":
                raise damaged(f"the variable {node.variable.name} has no saved value")
            case "constant":
                return _tensor(tensors.from_proto(self.top_level[node.constant.operation].attr["value"].tensor))
            case "asset":
                return self.assets[node.asset.asset_file_def_index]
            case "resource":
                return self._resource(number, node)
            case "function":
                return self._function(name, node.function)
            case "bare_concrete_function":
                return self._concrete(name, node.bare_concrete_function)
        return self._container(number, node.user_object.identifier, self._children(node))

    def _children(self, node: Any) -> dict[str, Callable[[], Any]]:
        return {x.local_name: functools.partial(self.object, x.node_id, x.local_name) for x in node.children}

    def _container(self, number: int, identifier: str, children: Mapping[str, Callable[[], Any]]) -> Any:
        """Notes the container before it fills it, since its children may lead back to it."""
        if identifier == "signature_map":
            return SignatureMap(children)
        if identifier in ("trackable_list_wrapper", "trackable_tuple_wrapper"):
            items = self.objects[number] = []
            count = max((int(name) + 1 for name in children if name.isdecimal()), default=0)
            limits.check(count - len(children), limits.COUNT, "gaps in a list")
            items += [children[str(k)]() if str(k) in children else None for k in range(count)]
            return items if identifier == "trackable_list_wrapper" else tuple(items)
        is_dict = identifier == "trackable_dict_wrapper"
        made = self.objects[number] = {} if is_dict else CallableLoaded() if "__call__" in children else Loaded()
        (made if isinstance(made, dict) else vars(made)).update({name: child() for name, child in children.items()})
        return made

    def _resource(self, number: int, node: Any) -> Any:
        """Makes and fills a table. If it is something else, or we lack the ops, only its users fail."""
        children = {name: child for name, child in self._children(node).items() if name not in _LIFE_CYCLE}
        made = self._container(number, "", children)
        traces = {edge.local_name: self.nodes[edge.node_id].function.concrete_functions[:1] for edge in node.children}
        create, fill = ([self.library[name] for name in traces.get(step, [])] for step in _LIFE_CYCLE[:2])
        ops = [op for op in self.library.reached(create) if op.op in TABLES]
        if len(ops) != 1 or self.library.missing_ops(fill):
            return made
        table = self.tables[number] = new_table(ops[0])
        initialize(lambda: [self._run(function.name) for function in fill])
        if not isinstance(table, MutableHashTable):
            return made
        if number in self._entries:
            table._prepare_restore(self._entries.pop(number))()
        return LoadedTable(table)

    def _run(self, name: str, *args: Tensor) -> list[Tensor]:
        if self.library.missing_ops([self.library[name]]):
            raise self._lacking()
        return self.library[name](*args, *map(self._captured, self.traces[name].bound_inputs))

    def _lacking(self) -> Exception:
        return self.library.lacking(self.library[name] for name in self.traces)

    def _function(self, name: str, saved: Any) -> RestoredFunction:
        signature = decode_parameters(saved.function_spec)

        def traces() -> list[SavedTrace]:
            """Those for sparse or ragged arguments are left out. If no other is left, a call says why."""
            names = saved.concrete_functions
            plain = [x for x in names if _if_plain(self._saved_trace(x).canonicalized_input_signature)]
            return [self._trace(x, signature) for x in plain or names]

        return RestoredFunction(name, signature, _if_plain(saved.function_spec.input_signature), traces)

    def _concrete(self, name: str, saved: Any) -> Any:
        has_parameters = saved.function_spec.HasField("fullargspec")
        signature = decode_parameters(saved.function_spec) if has_parameters else ANY_ARGUMENTS
        trace = functools.partial(self._trace, saved.concrete_function_name, signature, saved.argument_keywords)
        return concrete_or_failing(name, trace, signature)

    def _saved_trace(self, name: str) -> Any:
        if name not in self.traces:
            raise damaged(f"the function {name} is missing")
        return self.traces[name]

    def _trace(self, name: str, signature: inspect.Signature, keywords: Sequence[str] = ()) -> SavedTrace:
        """`keywords` name the tensors as a server does. TensorFlow puts the names of its specs in lower case."""
        saved = self._saved_trace(name)
        arguments, results = map(decode_structure, (saved.canonicalized_input_signature, saved.output_signature))
        names = iter(keywords if len(set(keywords)) == len(keywords) else ())
        arguments = nest.map_structure(
            lambda x: TensorSpec(x.shape, x.dtype, next(names, x.name)) if isinstance(x, TensorSpec) else x, arguments
        )
        return SavedTrace(functools.partial(self._run, name), arguments, results, signature)

    def _captured(self, number: int) -> Any:
        node = self.nodes[number]
        if node.HasField("captured_tensor"):
            return active_tensor(node.captured_tensor.concrete_function, node.captured_tensor.name)
        obj = self.object(number)
        if isinstance(obj, Variable):
            note_variable(obj)
            return obj.handle
        if node.HasField("resource") and number not in self.tables:
            raise self._lacking()
        tensor = obj.asset_path if isinstance(obj, Asset) else self.tables.get(number, obj)
        if not isinstance(tensor, Tensor | Table):
            raise unsupported(f"a captured {node.WhichOneof('kind')}")
        return tensor

    def _gradient(self, name: str) -> tuple[Callable[..., list[Any]], list[Any]] | None:
        """A custom gradient, from the cotangents and its captures to tensors and Nones, and those captures."""
        if name not in self.traces:
            return None
        captured = list(map(self._captured, self.traces[name].bound_inputs))

        def gradient(*args: Tensor) -> list[Any]:
            found = iter(self.library[name](*args))
            return [x and next(found) for x in nest.flatten(decode_structure(self.traces[name].output_signature))]

        return (gradient, captured) if all(isinstance(x, Tensor) for x in captured) else None


def choose_graph(model: Any, tags: str | Iterable[str] | None, folder: Path) -> Any:
    if not model.meta_graphs:
        raise files.damaged(folder / layout.MODEL, "it holds no graph")
    wanted = None if tags is None else {tags} if isinstance(tags, str) else set(tags)
    graphs = [graph for graph in model.meta_graphs if wanted in (None, set(graph.meta_info_def.tags))]
    if len(graphs) != 1:
        offered = [list(graph.meta_info_def.tags) for graph in model.meta_graphs]
        raise ValueError(f"tags={tags!r} must pick one graph of {folder}, whose tags are {offered}.")
    return graphs[0]


@limits.readable
def _read(meta_graph: Any, export: Any, folder: Path) -> Any:
    library = Library(meta_graph.graph_def.library.function, folder.resolve())

    def asset(name: str) -> Asset:
        return Asset(os.path.abspath(export.asset(name)))

    has_objects = bool(meta_graph.object_graph_def.nodes)
    if export.bundle is None and (has_objects or has_saved_variables(meta_graph)):
        raise NotFoundError(None, None, f"{folder / layout.VARIABLES}.index is missing.")
    return (ObjectReader if has_objects else GraphReader)(meta_graph, library, asset).load(export.bundle)


def load(export_dir: PathLike, tags: str | Iterable[str] | None = None, options: LoadOptions | None = None) -> Any:
    """The object that was saved: its variables, its functions, the objects that it held, and `signatures`."""
    folder = Path(as_path(export_dir))
    with eagerly(), layout.opened(folder) as export:
        try:
            return _read(choose_graph(export.model, tags, folder), export, folder)
        except DataLossError as error:
            message = error.message.replace("The graph", str(folder / layout.MODEL), 1)
            raise DataLossError(None, None, message) from error.__cause__


def contains_saved_model(export_dir: PathLike) -> bool:
    """Whether a folder seems to hold a SavedModel."""
    return layout.exists(Path(as_path(export_dir)))
