"""The commonly used part of `keras.ops`: NumPy's names, for tensors and for the placeholders of functional models."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.graph.absent import absent
from tensorgraph.keras import activations
from tensorgraph.keras.backend import automatic_name, floatx
from tensorgraph.keras.layers.layer import Layer
from tensorgraph.keras.symbols import KerasTensor, symbols_in


class Operation(Layer):
    """One of these functions as a step of a functional model. It is not among the model's layers."""

    function: Any

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _op(name: str, function: Callable[..., Any]) -> Any:
    def op(*args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return Operation(op, name=automatic_name(name), autocast=False)(*args, **kwargs)
        return function(*args, **kwargs)

    op.__name__, op.__qualname__, op.__doc__ = name, name, function.__doc__
    return op


def _promoting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Integers and booleans mix with floats, as in NumPy."""

    def promoted(x1: Any, x2: Any) -> Any:
        typed = [x.dtype for x in (x1, x2) if tf.is_tensor(x)] or [tf.convert_to_tensor(x).dtype for x in (x1, x2)]
        dtype = max(typed, key=lambda dtype: (dtype.is_floating, dtype.is_integer, dtype.size))
        floats = not dtype.is_floating and any(tf.convert_to_tensor(x).dtype.is_floating for x in (x1, x2))
        return function(*(tf.cast(x, floatx() if floats else dtype) for x in (x1, x2)))

    return functools.wraps(function)(promoted)


def _floating(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_floats(x: Any, *args: Any, **kwargs: Any) -> Any:
        x = tf.convert_to_tensor(x)
        return function(x if x.dtype.is_floating else tf.cast(x, floatx()), *args, **kwargs)

    return functools.wraps(function)(of_floats)


def _split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, int):
        return tf.split(x, indices_or_sections, axis)
    return tf.split(x, [*map(operator.sub, indices_or_sections, [0, *indices_or_sections]), -1], axis)


_BINARY = {
    **{name: getattr(tf, name) for name in "add subtract multiply matmul maximum minimum equal not_equal".split()},
    **{name: getattr(tf, name) for name in "less less_equal greater greater_equal".split()},
    "divide": lambda a, b: _floating(lambda x: x / tf.cast(b, x.dtype))(a),
    "floor_divide": tf.math.floordiv,
    "mod": tf.math.floormod,
    "power": tf.pow,
}
_OTHERS: dict[str, Any] = {
    **{name: _floating(getattr(tf.math, name)) for name in "exp log log1p sqrt rsqrt sin cos erf floor ceil".split()},
    **{name: getattr(tf, f"reduce_{name}") for name in "sum prod max min any all logsumexp".split()},
    **{name: _floating(getattr(tf.math, f"reduce_{name}")) for name in ("mean", "std")},
    **{name: getattr(activations, name) for name in "elu gelu leaky_relu log_softmax relu sigmoid silu".split()},
    **{name: getattr(activations, name) for name in "softmax softplus tanh".split()},
    **{name: getattr(tf, name) for name in "abs broadcast_to cast cond convert_to_tensor einsum expand_dims".split()},
    **{name: getattr(tf, name) for name in "logical_and logical_not logical_or negative ones_like repeat".split()},
    **{name: getattr(tf, name) for name in "sign square squeeze stack stop_gradient where zeros_like".split()},
    "var": _floating(tf.math.reduce_variance),
    "arange": lambda start, stop=None, step=1, dtype=None: tf.range(start, stop, step, dtype),
    "argmax": lambda x, axis=None: tf.argmax(tf.reshape(x, [-1]) if axis is None else x, axis, tf.int32),
    "array": lambda x, dtype=None: tf.cast(x, dtype) if dtype else tf.convert_to_tensor(x),
    "clip": lambda x, x_min, x_max: tf.clip_by_value(x, x_min, x_max),
    "concatenate": lambda xs, axis=0: tf.concat(xs, axis),
    "convert_to_numpy": lambda x: tf.convert_to_tensor(x).numpy(),
    "get_item": operator.getitem,
    "one_hot": lambda x, num_classes, axis=-1, dtype=None: tf.one_hot(
        x, num_classes, axis=axis, dtype=dtype or floatx()
    ),
    "ones": lambda shape, dtype=None: tf.ones(shape, dtype or floatx()),
    "reshape": lambda x, newshape: tf.reshape(x, newshape),
    "split": _split,
    "take": lambda x, indices, axis=None: tf.gather(tf.reshape(x, [-1]) if axis is None else x, indices, axis=axis),
    "tile": lambda x, repeats: tf.tile(x, repeats),
    "transpose": lambda x, axes=None: tf.transpose(x, axes),
    "zeros": lambda shape, dtype=None: tf.zeros(shape, dtype or floatx()),
}
_OPS = {name: _op(name, f) for name, f in ({name: _promoting(f) for name, f in _BINARY.items()} | _OTHERS).items()}


def shape(x: Any) -> tuple[Any, ...]:
    """An int for each size that is known, and a scalar tensor for each that is not."""
    return x.shape if isinstance(x, KerasTensor) else tuple(sizes(x))


def __getattr__(name: str) -> Any:
    """As globals, `max` and the like would hide Python's own from the code above."""
    return _OPS[name] if name in _OPS else absent(__name__)(name)


__all__ = [*_OPS, "shape"]
_UNLISTED = ["Operation"]

_OPERATORS = """add=add sub=subtract mul=multiply truediv=divide floordiv=floor_divide mod=mod pow=power matmul=matmul
and=logical_and or=logical_or lt=less le=less_equal gt=greater ge=greater_equal ne=not_equal getitem=get_item
neg=negative abs=abs invert=logical_not"""
for _position, (_method, _name) in enumerate(pair.split("=") for pair in _OPERATORS.split()):
    setattr(KerasTensor, f"__{_method}__", _OPS[_name])
    if _position < 10:
        setattr(KerasTensor, f"__r{_method}__", lambda a, b, op=_OPS[_name]: op(b, a))
