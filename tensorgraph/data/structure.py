"""The types of elements, and the objects that travel through a trace as one opaque handle."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tensorgraph.graph import nest
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import ConversionError, convert
from tensorgraph.graph.dtypes import resource
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Handle, Tensor, TensorLike
from tensorgraph.primitives.host import Callback

OBJECT = Spec(resource)


class Structure(NamedTuple):
    """How an element is nested, and the type of each of its tensors."""

    tree: nest.Tree
    specs: tuple[Spec, ...]

    @classmethod
    def of(cls, value: Any) -> tuple[list[Tensor], "Structure"]:
        """The tensors of an element, and its type. Tuples and dicts are structure, but a list is a tensor."""
        leaves, tree = nest.split(_without_lists(value), expand_composites=True)
        tensors = list(map(convert, leaves))
        return tensors, cls(tree, tuple(x.spec.forgetting(lambda size: True) for x in tensors))

    @classmethod
    def declared(cls, element_spec: Any) -> "Structure":
        leaves, tree = nest.split(element_spec, expand_composites=True)
        if not all(isinstance(leaf, TensorSpec) for leaf in leaves):
            raise TypeError(f"Expected a structure of tf.TensorSpec, but got {element_spec!r}.")
        return cls(tree, tuple(Spec(leaf.dtype, dims_of(leaf.shape)) for leaf in leaves))

    @property
    def element_spec(self) -> Any:
        return self.tree.build(TensorSpec(spec.shape, spec.dtype) for spec in self.specs)

    def reshaped(self, change: Callable[[Any], Any]) -> "Structure":
        """With each known list of sizes changed. Only tensors can be batched or taken apart."""
        if any(spec.dtype.kind == "h" for spec in self.specs):
            raise TypeError(f"Elements of {self.element_spec} are not all tensors. Use flat_map to open windows.")
        return Structure(self.tree, tuple(s if s.dims is None else Spec(s.dtype, change(s.dims)) for s in self.specs))

    def join(self, other: "Structure", what: str) -> "Structure":
        """The type that covers both."""
        if self.tree != other.tree or any(a.dtype is not b.dtype for a, b in zip(self.specs, other.specs)):
            raise TypeError(f"{what} differ in structure or dtype: {self.element_spec} and {other.element_spec}.")
        return Structure(self.tree, tuple(map(Spec.join, self.specs, other.specs)))

    def pick(self, value: Any) -> list[Any]:
        """The part of `value` that belongs to each tensor. Such a part may be a list."""
        return _pick(self.tree, value)


def _pick(tree: nest.Tree, value: Any) -> list[Any]:
    if tree is nest.LEAF:
        return [value]
    (kind, labels), parts = tree.key[:2], None
    if kind is dict:
        if isinstance(value, Mapping) and set(value) == set(labels):
            parts = [value[key] for key in labels]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif isinstance(value, kind):
        parts = [getattr(value, name) for name in labels]
    if parts is None or len(parts) != len(tree.children):
        raise TypeError(f"Expected the structure {tree}, but got {value!r}.")
    return [leaf for child, part in zip(tree.children, parts) for leaf in _pick(child, part)]


class _Nothing:
    """None in an element: a structure that has no tensors."""

    def __tf_flatten__(self) -> tuple[None, tuple[()]]:
        return None, ()

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: tuple[()]) -> None:
        return None


def _without_lists(value: Any) -> Any:
    if isinstance(value, tuple):
        items = map(_without_lists, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, Mapping):
        kind = OrderedDict if isinstance(value, OrderedDict) else dict
        return kind((key, _column(key, item)) for key, item in value.items())
    return _Nothing() if value is None else convert(value) if isinstance(value, list) else value


def _column(key: Any, item: Any) -> Any:
    try:
        return convert(item) if hasattr(item, "dtypes") or isinstance(item, np.ndarray) else _without_lists(item)
    except ValueError as error:
        advice = "For a table with gaps or dates, use tf.estimator.inputs.pandas_input_fn."
        raise ConversionError(f"In the column {key!r}: {error} {advice}") from None


class Opaque:
    """A Python object that gives elements of one type. `_handle` holds it, or stands for it in a trace."""

    _spec_type: ClassVar[type["OpaqueSpec"]]
    _flattens_as: ClassVar[type["Opaque"]]  # Subclasses, and the spec, all count as one type in a trace.
    _handle: Tensor
    _structure: Structure

    @classmethod
    def _wrap(cls, handle: Tensor, structure: Structure) -> Self:
        made = object.__new__(cls)
        made._handle, made._structure = handle, structure
        return made

    @property
    def element_spec(self) -> Any:
        """The type of an element: a structure of TensorSpecs."""
        return self._structure.element_spec

    def __tf_flatten__(self) -> tuple[Structure, tuple[Tensor]]:
        return self._structure, (self._handle,)

    @classmethod
    def __tf_unflatten__(cls, structure: Structure, components: tuple[Any, ...]) -> Any:
        if isinstance(components[0], TensorSpec):
            return cls._spec_type(structure.element_spec)
        return cls._wrap(components[0], structure)


class OpaqueSpec:
    """The type of such an object, for signatures."""

    _flattens_as: ClassVar[type[Opaque]]

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    def __init_subclass__(cls, of: type[Opaque]) -> None:
        cls._flattens_as = of._flattens_as = of
        of._spec_type = cls

    @classmethod
    def from_value(cls, value: Opaque) -> Self:
        """The type of this object."""
        return cls(value.element_spec)

    def __tf_flatten__(self) -> tuple[Structure, tuple[TensorSpec]]:
        return Structure.declared(self.element_spec), (TensorSpec((), resource),)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.__tf_flatten__() == other.__tf_flatten__()

    def __hash__(self) -> int:
        return hash(self.__tf_flatten__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.element_spec!r})"


def on_host(label: str, function: Callable[..., Any], results: Sequence[Spec], *operands: Any) -> Any:
    """Calls a function on the real values of some structures: now, or whenever the trace is run."""
    leaves, tree = nest.split(operands, expand_composites=True)
    slots = [k for k, leaf in enumerate(leaves) if isinstance(leaf, TensorLike)]
    tensors = [convert(leaves[k]) for k in slots]
    others = [None if isinstance(leaf, TensorLike) else leaf for leaf in leaves]

    def call(*values: Tensor) -> Sequence[Tensor]:
        given = dict(zip(slots, values))
        return function(*tree.build(given.get(k, leaf) for k, leaf in enumerate(others)))

    return call(*tensors) if state.builder is None else Callback(label, call, results)(*tensors)


def new_object(label: str, make: Callable[..., Any], *operands: Any) -> Tensor:
    """A handle to what `make` returns."""
    return on_host(label, lambda *values: [Handle(make(*values), OBJECT)], [OBJECT], *operands)[0]
