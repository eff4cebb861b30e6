"""The table from primitives to ONNX's ops, and the walk over a lowered graph that applies it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, float32
from tensorgraph.graph.ir import Graph, Node, Value, sizes_in
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, Sym
from tensorgraph.passes.boundary import Host
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.deferred import Deferred
from tensorgraph.primitives.elementwise import Elementwise
from tensorgraph.primitives.variables import assign
from tensorgraph.savedmodel.onnx.terms import Term, cast, is_measurement, op, size_of, working

DEEPEST = 30  # Protobuf parses 100 levels of messages, and a region takes three.
Form = Callable[..., Any]
Keeps = Callable[[DType], bool]
FORMS: dict[Any, tuple[Form, Keeps, str]] = {}  # By the primitive, or by its class.
IDIOMS: list[Callable[["Site"], Term | None]] = []  # Each may find one op for a node and some before it.


def every(dtype: DType) -> bool:
    return True


def form(*primitives: Any, keeps: Keeps = lambda dtype: False, kinds: str = "biuf") -> Callable[[Form], Form]:
    """Registers `(site, *operands, *sizes) -> result`, for dtypes of these kinds.

    An operand comes in its working dtype, unless the form `keeps` its own. The result is cast to the node's.
    """

    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(primitives, (function, keeps, kinds)))
        return function

    return register


def form_of(primitive: Primitive) -> Any:
    return FORMS.get(primitive if isinstance(primitive, Elementwise) else type(primitive))


def unwrapped(node: Node) -> Any:
    return node.primitive.primitive if isinstance(node.primitive, Host) else node.primitive


def held(spec: Spec) -> Spec:
    """A complex tensor is a real one with a last axis for its two parts."""
    return Spec(spec.dtype.real_dtype, (*spec.dims, 2)) if spec.dtype.is_complex else spec


def declared(spec: Spec) -> Any:
    return None if spec.dims is None else [size if type(size) is int else None for size in held(spec).dims]


class Site:
    """A node, as its form sees it. A size is an int or an int64 scalar."""

    def __init__(self, node: Node, terms: dict[Value, Any]) -> None:
        self.node, self.primitive, self.terms = node, unwrapped(node), terms

    @property
    def dtype(self) -> DType:
        """That of the first operand."""
        return self.node.args[0].dtype

    def sizes(self, x: Value) -> list[Any]:
        return [self.terms[size.value] if isinstance(size, Sym) else size for size in held(x.spec).dims]

    def dims(self, operand: int = 0) -> list[Any]:
        return self.sizes(self.node.args[operand])

    @property
    def shape(self) -> list[Any]:
        return self.sizes(self.node.outputs[0])

    def translate(self) -> Sequence[Any]:
        (function, keeps, _), args, outputs = form_of(self.primitive), self.node.args, self.node.outputs
        if idiom := next(filter(None, (find(self) for find in IDIOMS)), None):
            return [idiom]
        if self.primitive.lower is not None and 0 in (outputs[0].dims or ()):  # Kernels often refuse these.
            return [cast(op("ConstantOfShape", self.shape, dtype=float32), held(outputs[0].spec).dtype)]
        given = [self.terms.get(x, x) for x in args]
        for k, x in enumerate(given[: self.primitive.operands]):
            given[k] = cast(x, working(x.dtype)) if isinstance(x, Term) and not keeps(x.dtype) else x
        results = function(self, *given)
        pairs = zip(results if self.primitive.multiple else [results], outputs, strict=True)
        return [cast(term, held(y.spec).dtype) if isinstance(term, Term) else term for term, y in pairs]


def translate(graph: Graph, terms: dict[Value, Any]) -> list[Any]:
    """The outputs of a graph whose inputs are among `terms`. A list is a tuple of them."""
    for node in graph.nodes:
        terms.update(zip(node.outputs, Site(node, terms).translate()))
        given = {*node.args, *(size for x in node.args if isinstance(x, Value) for size in sizes_in(x.spec))}
        for y in node.outputs:  # A size that a shape rule has worked out takes fewer nodes to measure.
            for axis, size in enumerate(y.dims or ()):
                new = isinstance(size, Sym) and size.value not in given and size.value.graph is graph
                if new and size.value in terms and not is_measurement(terms[size.value]):
                    terms[size.value] = size_of(terms[y], axis)
    return [terms[y] for y in graph.outputs]


def place(node: Node) -> str:
    return f" at {os.path.basename(node.source.file)}:{node.source.line}" if node.source else ""


def obstacles(graph: Graph, known: Callable[[Primitive], bool]) -> list[tuple[str, Node]]:
    """Each node that has no form, with words for it. `known` says which other primitives lowering would remove."""
    found = [(f"branches and loops more than {DEEPEST} deep", node) for node in graph.nodes if _depth(node) > DEEPEST]
    for node in graph.walk():
        primitive = unwrapped(node)
        specs = [x.spec for x in (*node.args, *node.outputs) if isinstance(x, Value)]
        if isinstance(primitive, Call):  # What comes after it could not be lowered.
            found.append(("an op on a tensor whose rank only a run can tell", node))
            later = [x for x in primitive.graph.walk() if not (form_of(x.primitive) or known(x.primitive))]
            found += [(_name(x.primitive), x) for x in later]
        elif form_of(primitive) is None:
            found.append((_name(primitive) + " on complex numbers" * any(x.dtype.is_complex for x in specs), node))
        elif odd := [x.dtype.name for x in specs if x.dtype.kind not in form_of(primitive)[2] + "h"]:
            found.append((f"{primitive.name} on {odd[0]}", node))
        elif any(_is_odd_list(spec) for spec in specs):
            found.append(("a TensorArray of strings, or of tensors whose ranks differ", node))
    return found


def _depth(node: Node) -> int:
    return max((1 + max(map(_depth, region.nodes), default=0) for region in node.primitive.regions), default=0)


def _is_odd_list(spec: Spec) -> bool:
    if not spec.is_list or spec.empty:
        return False
    return _is_odd_list(spec.element) or spec.element.dims is None or spec.element.dtype.kind == "s"


def _name(primitive: Any) -> str:
    if isinstance(primitive, Deferred):
        return f"{primitive.label.replace(' _', ' ').lstrip('_')} with an axis or a shape that only a run can tell"
    return "a change to a variable" if primitive == assign else getattr(primitive, "label", primitive.name)
