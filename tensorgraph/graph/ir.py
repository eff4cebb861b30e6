"""The graph: nodes in program order, each value defined once.

If and While are single nodes whose primitives own subgraphs, called regions. A traced region is
closed: all that it uses comes in through its inputs. After specialisation a region may also read
the values of the graphs around it.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from tensorgraph.graph.context import Source, hooks
from tensorgraph.graph.errors import OperatorNotAllowedInGraphError
from tensorgraph.graph.spec import Dim, Spec, Sym, dims_of
from tensorgraph.graph.tensor import Tensor


class Value(Tensor):
    """A symbolic tensor: an input of a graph or an output of a node.

    It hashes by identity, but `==` is an op, so never look for one in a list.
    """

    __slots__ = ("_sym", "dims", "graph", "known", "narrowed", "node", "spec", "weak")
    __hash__ = object.__hash__

    def __init__(self, spec: Spec, graph: "Graph", node: "Node | None" = None) -> None:
        self.retype(spec)
        self.graph, self.node = graph, node
        self.known = None  # An array; of dtype object, with None for the gaps, if only partly known.
        self.narrowed = False  # The user has promised a shape that the rules could not infer.
        self.weak = False
        self._sym: Sym | None = None

    def retype(self, spec: Spec) -> None:
        self.spec, self.dtype, self.dims = spec, spec.dtype, spec.dims

    @property
    def name(self) -> str:
        """What `as_graph_def` calls an argument or a result of a function."""
        for x, name in zip(self.graph.inputs, self.graph.input_names):
            if x is self:
                return f"{name}:0"
        for k, y in enumerate(self.graph.outputs):
            if y is self:
                return f"Identity_{k}:0" if k else "Identity:0"
        raise AttributeError("Only the arguments and the results of a concrete function have a `name`.")

    def set_shape(self, shape: Any) -> None:
        merged = self.shape.merge_with(shape)
        if merged != self.shape:
            self.retype(Spec(self.dtype, dims_of(merged)))
            self.narrowed = True

    def as_dim(self) -> Dim:
        """This scalar as a size. Scalars that are known to be equal give the same one."""
        known = None if self.known is None else self.known.item()
        if known is not None and not isinstance(known, Value):
            return known
        origin = self if known is None else known
        if origin._sym is None:
            origin._sym = Sym(origin)
        return origin._sym

    @property
    def _array(self) -> NoReturn:
        raise self.out_of_scope()

    def out_of_scope(self) -> TypeError:
        made = f", made at {self.node.source}," if self.node and self.node.source else ""
        return TypeError(
            f"{self!r}{made} belongs to the trace of {self.graph.name} and cannot be used outside it. "
            "Return it from the function, branch or loop, or keep it in a tf.Variable."
        )

    def _no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise OperatorNotAllowedInGraphError(
            f"{self!r} has no value while {self.graph.name} is being traced, so Python and NumPy cannot "
            "use it. Use tensor ops (tf.cond, tf.while_loop, tf.cast), or tf.py_function."
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = _no_value

    @property
    def numpy(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError(
            f"{self!r} has no attribute 'numpy', because it has no value while {self.graph.name} is being "
            "traced. Return it, or use tf.print or tf.py_function."
        )

    def __deepcopy__(self, memo: Any) -> "Value":
        return self

    def __repr__(self) -> str:
        return f"<tf.Tensor: symbolic, shape={self.shape}, dtype={self.dtype.name}>"


class Node:
    """One application of a primitive. A tape holds these too, with eager tensors in place of values."""

    __slots__ = ("args", "guarded", "notes", "outputs", "primitive", "source")
    notes: list[Sequence["str | Node"]]  # Unset until there is one.
    guarded: bool  # Once specialised: it is safe only after the run-time checks that come before it.

    def __init__(self, primitive: Any, args: Sequence[Any], outputs: Any, source: Source | None = None):
        self.primitive = primitive
        self.args = args  # Tensors, then sizes. A size is an int or an int64 scalar.
        self.outputs = outputs
        self.source = source

    @property
    def type(self) -> str:
        return self.primitive.name

    def note(self, *parts: "str | Node") -> None:
        """Adds a line to what `explain` says of this node, or of the kernel that it is fused into."""
        self.notes = [*getattr(self, "notes", ()), parts]

    def uses(self) -> list[Value]:
        """Every value that must exist first: arguments, run-time sizes and what the regions read."""
        used = [arg for arg in self.args if isinstance(arg, Value)]
        if self.type != "Size":
            used += [size for arg in used for size in sizes_in(arg.spec)]
        for output in self.outputs:
            used += [size for size in sizes_in(output.spec) if not _measures(size, output)]
        for region in self.primitive.regions:
            used += region.free_values()
        return used


class Graph:
    """A function from `inputs` to `outputs`."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.input_names: Sequence[str] = ()  # Of a function's trace: those of its arguments,
        self.captured: Sequence[Tensor] = ()  # and the tensors for its other inputs.
        self.changes: Sequence[
            tuple[str, str, str]
        ] = ()  # Of an optimised graph: a pass, what it did, and to which op.

    def as_graph_def(self, from_version: None = None, add_shapes: bool = False) -> Any:
        """The graph in TensorFlow's ops, as a GraphDef message."""
        return hooks.graph_def(self, add_shapes)

    def get_operations(self) -> list[Node]:
        return list(self.nodes)

    def walk(self) -> Iterator[Node]:
        """Every node, those of the regions included."""
        for node in self.nodes:
            yield node
            for region in node.primitive.regions:
                yield from region.walk()

    def free_values(self) -> list[Value]:
        """The values of enclosing graphs that this one reads."""
        used = [size for value in self.inputs + self.outputs for size in sizes_in(value.spec)]
        used += [value for node in self.nodes for value in node.uses()]
        return list(dict.fromkeys(value for value in used + self.outputs if value.graph is not self))

    def __repr__(self) -> str:
        return f"<tf.Graph {self.name}: {len(self.nodes)} nodes>"


def sizes_in(spec: Spec) -> list[Value]:
    """The scalars that hold a type's run-time sizes."""
    if spec.element is not None:
        return sizes_in(spec.element)
    return [size.value for size in spec.dims or () if isinstance(size, Sym) and size.value is not None]


def _measures(size: Value, tensor: Value) -> bool:
    """Whether the size is read off the tensor afterwards, as that of a branch's result may be."""
    return size.node is not None and size.node.type == "Size" and size.node.args[0] is tensor
