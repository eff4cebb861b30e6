"""Tensors: the base class, and the concrete kind that holds a NumPy array."""

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec

CPU_NAME = "/job:localhost/replica:0/task:0/device:CPU:0"


class TensorLike:
    """Whatever converts to a tensor and has its operators, which higher layers install."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 100  # NumPy then leaves `array + tensor` to us.
    __pandas_priority__ = 5000  # And pandas `series + tensor`. A DataFrame's is 4000.
    dtype: DType
    weak = False  # Stands for what is a Python number when the same code runs eagerly: see `as_number`.

    def _as_tensor(self) -> "Tensor":
        raise NotImplementedError

    def ref(self) -> "Reference":
        """A hashable stand-in, for use as a key."""
        return Reference(self)

    if TYPE_CHECKING:

        def _binary(self, other: Any) -> Any: ...
        def _unary(self) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __matmul__ = __rmatmul__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __getitem__ = _binary
        __neg__ = __abs__ = __invert__ = _unary


class Reference:
    """Compares and hashes by the identity of a tensor or a variable."""

    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        self._target = target

    def deref(self) -> Any:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._target is other._target

    def __hash__(self) -> int:
        return id(self._target)

    def __lt__(self, other: "Reference") -> bool:
        """So that a dict with such keys is a structure."""
        return id(self._target) < id(other._target)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._target!r}>"


class Tensor(TensorLike):
    """An immutable array: concrete when ops run eagerly, symbolic while a function is traced."""

    __slots__ = ("_keras_logits", "_keras_mask", "assign", "dtype")
    _keras_logits: Any  # These two are only on the outputs of some Keras layers.
    _keras_mask: Any
    assign: Any  # Only on a slice of a variable.
    spec: Spec
    dims: Any  # As in Spec. `primitives.dims` gives sizes that can be computed with.
    known: Any  # The elements, as far as they are known without running the graph.
    _array: Any
    numpy: Callable[[], Any]  # Only on an eager tensor.

    def _as_tensor(self) -> "Tensor":
        return self

    @property
    def shape(self) -> TensorShape:
        return self.spec.shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self.shape.assert_is_compatible_with(shape)

    @property
    def ndim(self) -> Any:
        return None if self.dims is None else len(self.dims)

    @property
    def device(self) -> str:
        return CPU_NAME

    def __len__(self) -> int:
        if self.dims == ():
            raise TypeError("A scalar tensor has no length, and cannot be iterated over.")
        if self.dims is None or not isinstance(self.dims[0], int):
            raise TypeError(f"The length of a tensor of shape {self.shape} is not known; use tf.shape.")
        return self.dims[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __copy__(self) -> "Tensor":
        return self


class EagerTensor(Tensor):
    """A tensor that has its value. The array, of any strides, is never written to."""

    __slots__ = ("_array",)
    __hash__: Any = None

    def __init__(self, array: Any, dtype: DType) -> None:
        self._array = array
        self.dtype = dtype

    dims: Any = property(operator.attrgetter("_array.shape"))
    known: Any = property(operator.attrgetter("_array"))
    spec: Any = property(lambda self: Spec(self.dtype, self._array.shape))

    def _alias(self) -> "EagerTensor":
        """The same value as a tensor that a tape can tell apart."""
        return concrete(self._array, self.spec)

    def numpy(self) -> Any:
        """A copy of the value: a NumPy array, or a scalar for rank 0."""
        return self._array.copy() if self._array.ndim else self._array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            view = self._array.view()
            view.flags.writeable = False
            return np.asarray(view, dtype, copy=False)
        return np.array(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares the memory, unless its strides or its being read-only could trip the consumer."""
        array = self._array
        plain = min((1, *array.strides)) > 0 and (array.flags.writeable or options.get("max_version"))
        if not plain and options.get("copy") is not False:
            array = array.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._array)

    def __int__(self) -> int:
        return int(self._array.item())

    def __float__(self) -> float:
        return float(self._array.item())

    def __complex__(self) -> complex:
        return complex(self._array.item())

    def __index__(self) -> int:
        return operator.index(self._array)

    def __format__(self, format_spec: str) -> str:
        return format(self._array[()], format_spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (EagerTensor, self._array, self.dtype)

    def __str__(self) -> str:
        value = repr(self._array[()]) if self.dtype.kind == "s" and not self.dims else str(self._array)
        gap = "\n" if "\n" in value else ""
        return f"tf.Tensor({gap}{value}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={show(self._array)}>"


class Handle(EagerTensor):
    """A concrete scalar whose `_array` is a variable's storage, a tuple of list items, or any object."""

    __slots__ = ("spec",)
    dims = ()
    known = None

    def __init__(self, target: Any, spec: Spec) -> None:
        super().__init__(target, spec.dtype)
        self.spec = spec

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (Handle, self._array, self.spec)

    def __repr__(self) -> str:
        return f"<tf.Tensor: {self.spec}>"

    __str__ = __repr__


def _unpickled(kind: type, *args: Any) -> Any:
    """This may be the first that a new process does with the package."""
    hooks.import_ops()
    return kind(*args)


def concrete(value: Any, spec: Spec) -> EagerTensor:
    """Wraps what a reference or a compiled program returned."""
    if spec.dtype.kind == "h":
        return Handle(value, spec)
    if spec.dtype.size == 2:  # References compute halves in float32, and rounding that may overflow.
        value = state.quietly(np.asarray, value, spec.dtype.numpy)
    return EagerTensor(np.asarray(value, spec.dtype.numpy), spec.dtype)


def show(array: np.ndarray) -> str:
    """An array as it appears in a repr."""
    text = repr(array) if array.ndim else repr(array[()]) if array.dtype == object else str(array)
    return "\n" + text if "\n" in text else text
