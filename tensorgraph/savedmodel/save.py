"""tf.saved_model.save: describes a model as objects, and again as a graph that a server can run."""

import inspect
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorgraph.eager.replicas import ALONE, OUTSIDE, Place, at, saving
from tensorgraph.eager.tracking import AutoTrackable, Trackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import messages, tensors
from tensorgraph.function.concrete import ConcreteFunction
from tensorgraph.function.function import Function
from tensorgraph.graph import nest
from tensorgraph.graph.dtypes import resource
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor
from tensorgraph.savedmodel import forms, layout  # noqa: F401
from tensorgraph.savedmodel.assets import Asset, AssetFiles, AssetPath
from tensorgraph.savedmodel.attributes import FunctionName
from tensorgraph.savedmodel.exporting import Library, Unsaveable
from tensorgraph.savedmodel.forms.tables import SavedTable, table_uses
from tensorgraph.savedmodel.listing import PathLike, as_path
from tensorgraph.savedmodel.objects import STATEFUL, ObjectGraph, members
from tensorgraph.savedmodel.parameters import encode_parameters
from tensorgraph.savedmodel.serving import ServingGraph
from tensorgraph.savedmodel.signatures import ATTRIBUTE, Signature, SignatureMap, choose_signatures
from tensorgraph.savedmodel.structures import encode_structure

CAPTURED = "_captured_variables"  # The root's list of the variables that only functions refer to.
TABLES = "_captured_tables"  # And that of the mutable tables, which a checkpoint of the loaded model must reach.


@dataclass
class SaveOptions:
    """Hints, none of which changes what the saved model computes."""

    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: Any = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True

    def __post_init__(self) -> None:
        if self.function_aliases or self.experimental_debug_stripper:
            raise NotImplementedError("function_aliases and experimental_debug_stripper are not supported.")


def _with_methods(obj: Any) -> Mapping[Any, Any]:
    if not isinstance(obj, AutoTrackable):
        return members(obj)
    names = [name for name in dir(type(obj)) if isinstance(inspect.getattr_static(obj, name, None), Function)]
    return {**members(obj), **{name: getattr(obj, name) for name in names}}


class Objects(ObjectGraph):
    """A graph of objects that has functions too."""

    def __init__(self, root: Any, attached: Mapping[str, Any]) -> None:
        super().__init__(root, attached, (*STATEFUL, Function, ConcreteFunction, Signature, SavedTable))

    def members(self, obj: Any) -> Mapping[Any, Any]:
        return {name: x for name, x in _with_methods(obj).items() if not isinstance(x, SignatureMap)}


def _without_strategy(function: Function, trace: ConcreteFunction) -> ConcreteFunction:
    """The same trace as it would be if the model had been made outside any strategy's scope."""
    args, kwargs = trace.structured_input_signature
    with at(ALONE):
        return function._find(*function._bind(args, kwargs))[0]


def _traces(obj: Any) -> list[ConcreteFunction]:
    if isinstance(obj, Function):
        found = {id(trace): trace for trace in obj.concrete_functions()}
        for (context, *_), trace in list(obj.traces.items()):
            if any(isinstance(part, Place) for part in context) or any(v.distribute_strategy for v in trace.variables):
                found.pop(id(trace), None)
                alone = _without_strategy(obj, trace)
                found[id(alone)] = alone
        return list(found.values())
    trace = obj.concrete if isinstance(obj, Signature) else obj
    return [trace] if isinstance(trace, ConcreteFunction) else []


class Writer:
    def __init__(self, root: Any, signatures: Mapping[str, Signature]) -> None:
        self.signatures, self.library = dict(signatures), Library()
        self.graph = Objects(root, {ATTRIBUTE: self.signatures})
        self.message = messages.SavedObjectGraph()
        self.serving, self.assets = ServingGraph(), AssetFiles()
        self._names: dict[int, str] = {}  # Of the functions written, by the ids of their graphs.
        self._problems: list[str] = []
        self.warnings: list[str] = []
        traces = [trace for obj in self.graph.objects for trace in _traces(obj)]
        self._captured: dict[int, Any] = self._find_variables(traces) | self._find_tables(traces)

    def _find_variables(self, traces: list[ConcreteFunction]) -> dict[int, Variable]:
        """By the ids of their handles. Those that no attribute leads to are attached to the root."""
        tracked = {id(obj.handle): obj for obj in self.graph.objects if isinstance(obj, Variable)}
        known = {id(variable.handle): variable for trace in traces for variable in trace.variables}
        handles = {id(x): x for trace in traces for x in trace.captured_inputs if x.spec.is_variable}
        loose = {
            key: known[key] if key in known else _variable_like(handle)
            for key, handle in handles.items()
            if key not in tracked
        }
        if loose and isinstance(self.graph.objects[0], Variable):  # TensorFlow would not restore them.
            raise ValueError("The signatures use more variables than the one that is saved. Save a tf.Module of all.")
        if loose:
            self.graph.attach(CAPTURED, list(loose.values()))
        return tracked | loose

    def _find_tables(self, traces: list[ConcreteFunction]) -> dict[int, SavedTable]:
        """By the ids of their handles."""
        tables = {}
        for trace in traces:
            for outer, inner in zip(trace.captured_inputs[::-1], trace.graph.inputs[::-1]):
                is_new = isinstance(outer, Handle) and not outer.spec.is_variable and id(outer) not in tables
                if is_new and (uses := table_uses(trace.graph, inner)):
                    tables[id(outer)] = SavedTable(outer, uses[0], f"table_{uuid.uuid4()}")
        if mutable := [table for table in tables.values() if table.type.mutable]:
            self.graph.attach(TABLES, mutable)
        return tables

    def write(self) -> Any:
        """The MetaGraphDef."""
        for number, obj in enumerate(self.graph.objects):  # Captured constants join the list on the way.
            node = self.message.nodes.add(children=self.graph.references(number))
            try:
                self._describe(number, obj, node)
            except Unsaveable as error:
                self._problems.append(f"  {self.graph.paths[number]}: {error}.")
        if self._problems:
            raise Unsaveable("\n".join(["The model was not saved, because of these functions:", *self._problems]))
        if self.library.custom_ops:
            self.warnings.append(
                f"The model uses the custom ops {', '.join(map(repr, sorted(self.library.custom_ops)))}, and is saved "
                "with their names but not their code. Only tensorgraph can run it, in a program that has defined them "
                "or has their plug-in installed. TensorFlow cannot."
            )
        meta_graph = self.serving.finish(self.library)
        self._add_gradients(meta_graph.graph_def.library)
        meta_graph.object_graph_def.CopyFrom(self.message)
        return meta_graph

    def _describe(self, number: int, obj: Any, node: Any) -> None:
        if isinstance(obj, Variable):
            node.variable.dtype, node.variable.trainable = obj.dtype.as_datatype_enum, obj.trainable
            node.variable.shape.CopyFrom(tensors.shape_to_proto(obj.shape))
            node.variable.name = obj.name.removesuffix(":0")
            self.serving.add_variable(number, obj, self.graph.key(number))
        elif isinstance(obj, Asset | AssetPath):
            node.asset.asset_file_def_index = self.serving.add_asset(number, self.assets.add(obj))
        elif isinstance(obj, Tensor):
            node.constant.operation = self.serving.add_constant(number, obj)
        elif isinstance(obj, SavedTable):
            self._add_table(number, obj, node)
        elif isinstance(obj, FunctionName):  # One that takes no arguments.
            node.function.concrete_functions.append(obj.name)
            node.function.function_spec.CopyFrom(encode_parameters(inspect.Signature(), None))
        elif isinstance(obj, Function):
            node.function.function_spec.CopyFrom(encode_parameters(obj.parameters.signature, obj.input_signature))
            traces = [trace for trace in _traces(obj) if self._is_storable(trace, self.graph.paths[number])]
            node.function.concrete_functions.extend(map(self._add_trace, traces))
        elif isinstance(obj, ConcreteFunction):
            specs = [x for x in nest.flatten(obj.structured_input_signature) if isinstance(x, TensorSpec)]
            bare = node.bare_concrete_function
            bare.concrete_function_name, bare.allowed_positional_arguments = self._add_trace(obj), len(specs)
            bare.argument_keywords.extend(spec.name for spec in specs)
            bare.function_spec.CopyFrom(encode_parameters(obj._parameters.signature, None))
        elif isinstance(obj, Signature):
            bare = node.bare_concrete_function
            bare.concrete_function_name = self._add_signature(obj)
            bare.argument_keywords.extend(obj.inputs)
            bare.allowed_positional_arguments = int(len(obj.inputs) == 1)
        else:
            node.user_object.identifier = "signature_map" if obj is self.signatures else _identifier(obj)
            node.user_object.version.producer = node.user_object.version.min_consumer = 1

    def _is_storable(self, trace: ConcreteFunction, path: str) -> bool:
        try:
            encode_structure(trace.structured_input_signature)
        except TypeError as error:
            self.warnings.append(f"One trace of {path} is left out because of its arguments: {error}.")
            return False
        return True

    def _add_trace(self, trace: ConcreteFunction) -> str:
        if id(trace.graph) not in self._names:
            name = self._names[id(trace.graph)] = self.library.add_graph(trace.graph).name
            results = nest.map_structure(
                lambda y: TensorSpec.from_tensor(y) if isinstance(y, Tensor) else y, trace.structured_outputs
            )
            self._bind(name, trace, trace.structured_input_signature, results)
        return self._names[id(trace.graph)]

    def _add_signature(self, signature: Signature) -> str:
        inputs = signature.concrete.graph.inputs
        specs = [Spec(x.dtype, dims_of(x.shape)) for x in signature.inputs.values()]
        name = self.library.add("signature", specs + [x.spec for x in inputs[len(specs) :]], signature).name
        bound = self._bind(name, signature.concrete, ((), signature.arguments), signature.outputs)
        key = next(key for key, other in self.signatures.items() if other is signature)
        self.serving.add_signature(key, signature, name, bound)
        return name

    def _bind(self, name: str, trace: ConcreteFunction, arguments: Any, results: Any) -> dict[int, Any]:
        """Notes what a function takes and returns. Gives the nodes that it captures, with their dtypes."""
        bound = {self._node_of(x): x.dtype for x in trace.captured_inputs}
        self._note(name, list(bound), arguments, results)
        return bound

    def _note(self, name: str, bound: list[int], arguments: Any, results: Any) -> None:
        saved = self.message.concrete_functions[name]
        saved.bound_inputs.extend(bound)
        try:
            saved.canonicalized_input_signature.CopyFrom(encode_structure(arguments))
            saved.output_signature.CopyFrom(encode_structure(results))
        except TypeError as error:
            raise Unsaveable(str(error)) from None

    def _add_gradients(self, library: Any) -> None:
        for function in library.function:
            for op in function.node_def:
                kind = op.attr["_gradient_op_type"].s.decode() if "_gradient_op_type" in op.attr else ""
                if kind not in self.library.gradients:
                    continue
                gradient, first = self.library.gradients[kind], len(self.message.nodes)
                for k in gradient.captures:
                    tensor = {"name": f"{op.name}:{k}", "concrete_function": function.signature.name}
                    self.message.nodes.add(captured_tensor=tensor)
                bound = list(range(first, len(self.message.nodes)))
                self._note(gradient.function, bound, (tuple(gradient.arguments), {}), gradient.results)
                library.registered_gradients.add(gradient_func=gradient.function, registered_op_type=kind)

    def _node_of(self, captured: Tensor) -> int:
        if isinstance(captured, Handle) and id(captured) not in self._captured:
            raise Unsaveable(f"it uses a {type(captured._array).__name__}, which a SavedModel cannot hold")
        return self.graph.add(self._captured.get(id(captured), captured), "")

    def _add_table(self, number: int, table: SavedTable, node: Any) -> None:
        node.resource.SetInParent()
        create = self.library.add("create", [], table.create)
        initialize = self.library.add("initialize", [Spec(resource)], table.initialize)
        steps = [
            ("_create_resource", create, [], TensorSpec([], resource)),
            ("_initialize", initialize, [number], None),
        ]
        for step, function, bound, result in steps:
            node.children.add(local_name=step, node_id=self.graph.add(function, ""))
            self._note(function.name, bound, ((), {}), result)
        self.serving.add_table(number, table.op, table.attrs, initialize)


def _variable_like(handle: Tensor) -> Variable:
    """For state that has no Variable of its own, such as that of tf.random."""
    spec = handle.spec.element
    return Variable(EagerTensor(handle._array.array, spec.dtype), trainable=False, shape=spec.shape)


def _identifier(obj: Any) -> str:
    kinds = [(Trackable, "_generic_user_object"), (list, "trackable_list_wrapper"), (tuple, "trackable_tuple_wrapper")]
    return next((name for kind, name in kinds if isinstance(obj, kind)), "trackable_dict_wrapper")


def save(obj: Any, export_dir: PathLike, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Writes an object's variables and traced functions, and those of all that it holds, as a SavedModel.

    `signatures` are what a server offers: a function with an input_signature or a concrete function, or
    a dict of them by name.
    """
    folder = Path(as_path(export_dir))
    if not isinstance(obj, Trackable | Variable):
        raise ValueError(f"Cannot save {obj!r}: the object must be trackable, as a tf.Module is.")
    graph = Objects(obj, {})
    mirrored = any(isinstance(x, Variable) and x.distribute_strategy for x in graph.objects)
    with saving() as writes:
        with at(ALONE if mirrored else OUTSIDE):
            writer, model = _described(obj, graph, signatures)
        for warning in writer.warnings:
            warnings.warn(warning, stacklevel=2)
        arrays = writer.graph.arrays()
        if writes:
            layout.write(folder, model, arrays, writer.assets.files)


def _described(obj: Any, graph: Objects, signatures: Any) -> tuple[Writer, Any]:
    for member in graph.objects:  # Tracing comes first, because it may create variables.
        if isinstance(member, Function) and member.input_signature is not None:
            member.get_concrete_function()
    if ATTRIBUTE in graph.children[0]:
        raise ValueError(f"The attribute `{ATTRIBUTE}` is reserved in a SavedModel. Rename it, or pass it to save.")
    writer = Writer(obj, choose_signatures(signatures, _with_methods(obj)))
    return writer, messages.SavedModel(saved_model_schema_version=1, meta_graphs=[writer.write()])
