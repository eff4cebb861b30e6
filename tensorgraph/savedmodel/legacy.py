"""TensorFlow 1's SavedModels: one graph, from which each signature is cut."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import messages, tensors
from tensorgraph.graph import nest
from tensorgraph.graph.context import note_variable
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.errors import FailedPreconditionError
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.primitives import variables
from tensorgraph.savedmodel.assets import Asset
from tensorgraph.savedmodel.flows import Flow, Node, Output, graph_nodes
from tensorgraph.savedmodel.forms.state import restored_slice
from tensorgraph.savedmodel.forms.tables import TABLES, new_table
from tensorgraph.savedmodel.functions import Library, StoredFunction, initialize
from tensorgraph.savedmodel.importing import Reference, unsupported
from tensorgraph.savedmodel.restored import ANY_ARGUMENTS, SavedTrace, concrete_or_failing
from tensorgraph.savedmodel.serving import INIT_OP
from tensorgraph.savedmodel.signatures import SignatureMap

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def has_saved_variables(meta_graph: Any) -> bool:
    is_restored = meta_graph.saver_def.restore_op_name or "variables" in meta_graph.collection_def
    return bool(is_restored) and any(node.op in VARIABLES for node in meta_graph.graph_def.node)


def signature_defs(meta_graph: Any) -> dict[str, Any]:
    """Without those that only a loader runs."""
    return {key: value for key, value in sorted(meta_graph.signature_def.items()) if not key.startswith("__")}


def tensors_of(infos: Mapping[str, Any]) -> list[Output]:
    """The plain inputs or outputs of a SignatureDef, in the order of their keys."""
    return [Output.named(infos[key].name) for key in sorted(infos) if infos[key].name]


class LoadedGraph(AutoTrackable):
    """A TensorFlow 1 model, with its `signatures`, `variables` and `asset_paths`."""

    def __init__(self, reader: "GraphReader") -> None:
        self._reader = reader
        self.signatures = SignatureMap({key: functools.partial(reader.signature, key) for key in reader.signatures})
        self.variables = [x for x in reader.state.values() if isinstance(x, Variable)]
        self.trainable_variables = [variable for variable in self.variables if variable.trainable]
        self.asset_paths = list(reader.assets.values())

    def prune(self, feeds: Any, fetches: Any) -> Any:
        """A function from some placeholders to some tensors, each given by name in any structure."""
        return self._reader.pruned(feeds, fetches)


class GraphReader:
    def __init__(self, meta_graph: Any, library: Library, asset: Callable[[str], Asset]) -> None:
        self.message, self.library, self.nodes = meta_graph, library, graph_nodes(meta_graph.graph_def)
        self.signatures = signature_defs(meta_graph)
        packed = [item.value for item in self._collection("saved_model_assets", "any_list")]
        files = meta_graph.asset_file_def or [messages.parse(messages.AssetFileDef, x, "An asset") for x in packed]
        self.assets = {Output.named(file.tensor_info.name): asset(file.filename) for file in files}
        self.owners: dict[Output, str] = {}  # The key in `state` of each node that stands for state.
        self.state: dict[str, Any] = {}  # Tables and variables, or the error that using one raises.
        for node in self.nodes.values():
            if node.op in (*VARIABLES, *TABLES):
                key = self.owners[Output(node.name)] = node.get("shared_name") or node.name
                self.state.setdefault(key, new_table(node) if node.op in TABLES else _unset_variable(node))

    def load(self, bundle: Any) -> LoadedGraph:
        unset = {key: x._array.array for key, x in self.state.items() if isinstance(x, Tensor)}
        if bundle is not None:
            self._restore(bundle)
        self._run_all(self._initializers())
        trainable = {self.owners.get(x) for x, _ in self._variables("trainable_variables")}
        for key, handle in self.state.items():
            if isinstance(handle, Tensor) and handle._array.array is unset[key]:
                self.state[key] = FailedPreconditionError(None, None, f"The variable {key} has no saved value.")
            elif isinstance(handle, Tensor):
                value, shape = variables.read(handle), handle.spec.element.shape
                self.state[key] = Variable(value, key in trainable, name=f"{key}/", shape=shape)
        return LoadedGraph(self)

    def _collection(self, name: str, kind: str = "node_list") -> Sequence[Any]:
        found = self.message.collection_def.get(name)
        return getattr(found, kind).value if found else []

    def _variables(self, collection: str) -> Iterator[tuple[Output, Any]]:
        for data in self._collection(collection, "bytes_list"):
            variable = messages.parse(messages.VariableDef, data, f"The collection {collection}")
            yield Output.named(variable.variable_name), variable

    def _restore(self, bundle: Any) -> None:
        """With the model's own restore op or, as in a TensorFlow Hub module, by the variables' names."""
        saver = self.message.saver_def
        if saver.restore_op_name:
            self.library.bundle = bundle
            self._run_all([saver.restore_op_name], {Output.named(saver.filename_tensor_name): convert("")})
            self.library.bundle = None
            return
        read = functools.lru_cache(1)(bundle.read)
        for x, variable in self._variables("variables"):
            piece = variable.save_slice_info_def
            array = restored_slice(read(piece.full_name or x.node), zip(piece.var_offset, piece.var_shape))
            variables.assign(self.state[self.owners[x]], EagerTensor(array, as_dtype(array.dtype)))

    def _initializers(self) -> Sequence[str]:
        if INIT_OP in self.message.signature_def:
            return [info.name for info in self.message.signature_def[INIT_OP].outputs.values()]
        local = [variable.initializer_name for _, variable in self._variables("local_variables")]
        main = self._collection("saved_model_main_op") or self._collection("legacy_init_op")
        return main or [*local, *self._collection("table_initializer")]

    def _run_all(self, names: Sequence[str], feeds: Mapping[Output, Tensor] = {}) -> None:
        """Runs the members of groups of ops. If we lack the ops of one, only the state that it fills fails."""
        pending, steps = [Output.named(name).node for name in names], dict[str, None]()
        seen = set(pending)
        for name in pending:
            if name in self.nodes and self.nodes[name].op == "NoOp":
                pending += (members := [member for member in self.nodes[name].after if member not in seen])
                seen.update(members)
            else:
                steps[name] = None
        whole = self._cut(list(feeds), [], list(steps))
        for name in list(steps) if self.library.missing_ops([whole]) else ():
            if self.library.missing_ops([step := self._cut(list(feeds), [], [name])]):
                lacking = self.library.lacking([whole, *self._offered()])
                self.state |= {self.owners[x]: lacking for x in _used(step.original) if x in self.owners}
                del steps[name]
        initialize(lambda: self._call(self._cut(list(feeds), [], list(steps)), *feeds.values()))

    def _cut(self, feeds: Sequence[Output], fetches: Sequence[Output], effects: Sequence[str] = ()) -> StoredFunction:
        """Its arguments are the feeds, and then all state and assets."""
        held = [x for x in (*self.owners, *self.assets) if x not in feeds]
        return StoredFunction(self.library, Flow("the graph", self.nodes, [*feeds, *held], fetches, effects))

    def _call(self, function: StoredFunction, *feeds: Tensor) -> list[Tensor]:
        if self.library.missing_ops([function]):
            raise self.library.lacking([function, *self._offered()])
        used, held = _used(function.original), function.original.arguments[len(feeds) :]
        return function(*feeds, *[self._held(x) if x in used else None for x in held])

    def _held(self, x: Output) -> Any:
        if x in self.assets:
            return self.assets[x].asset_path
        state = self.state[self.owners[x]]
        if isinstance(state, Exception):
            raise state
        if isinstance(state, Variable):
            note_variable(state)
            state = state.handle
        return Reference(state) if self.nodes[x.node].op.startswith("Variable") else state

    def _offered(self) -> list[StoredFunction]:
        return [self._cut(tensors_of(s.inputs), tensors_of(s.outputs)) for s in self.signatures.values()]

    def _spec(self, x: Output, name: str, info: Any = None) -> TensorSpec:
        node = self.nodes.get(x.node)
        if node and node.op.startswith("Placeholder"):
            return TensorSpec(node.get("shape"), node.get("dtype"), name)
        if info is None:
            raise ValueError(f"Only a placeholder can be fed, and the graph has none called {x.node!r}.")
        shape = tensors.shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
        return TensorSpec(shape, tensors.dtype_from_proto(info.dtype % 100), name)  # A reference's is 100 more.

    def signature(self, key: str) -> Any:
        inputs, outputs = self.signatures[key].inputs, self.signatures[key].outputs

        def trace() -> SavedTrace:
            if not all(info.name for info in (*inputs.values(), *outputs.values())):
                raise unsupported("a sparse or ragged tensor in a signature")
            feeds = tensors_of(inputs)
            specs = {name: self._spec(x, name, inputs[name]) for name, x in zip(sorted(inputs), feeds)}
            body = functools.partial(self._call, self._cut(feeds, tensors_of(outputs)))
            return SavedTrace(body, ((), specs), {name: TensorSpec(None) for name in outputs}, ANY_ARGUMENTS)

        return concrete_or_failing(key, trace, ANY_ARGUMENTS)

    def pruned(self, feeds: Any, fetches: Any) -> Any:
        fed, fetched = ([Output.named(name) for name in nest.flatten(names)] for names in (feeds, fetches))
        if unknown := [x.node for x in fetched if x.node not in self.nodes]:
            raise ValueError(f"The graph has no nodes called {unknown}.")
        specs, results = [self._spec(x, x.node) for x in fed], nest.map_structure(lambda _: TensorSpec(None), fetches)
        body = functools.partial(self._call, self._cut(fed, fetched))
        return SavedTrace(body, (tuple(specs), {}), results, ANY_ARGUMENTS).concrete("pruned")


def _used(flow: Flow) -> set[Output]:
    return {*flow.results, *(x for node in flow.needed.values() for x in node.inputs)}


def _unset_variable(node: Node) -> Tensor:
    dtype, shape = node.get("dtype"), None if node.op == "Variable" else node.get("shape")
    return variables.new_handle(np.zeros((), dtype.numpy), Spec(dtype, dims_of(shape)))
