"""A value together with the distribution that it comes from, and the constructors that make one."""

import inspect
import operator
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.graph.tensor import TensorLike
from tensorgraph.probability.distributions.base import Distribution, cast
from tensorgraph.probability.interceptors import Constructor, in_model, interceptable


def _of_value(function: Any) -> Any:
    return lambda self: function(self.value)


class RandomVariable(TensorLike):
    """Acts as the tensor `value`, which by default is a draw of `sample_shape` from `distribution`.

    A given value may have more leading axes than a draw, for independent observations, and a scalar is repeated.
    It may be a function of the distribution and the shape of a draw. The distribution's methods work here too.
    """

    def __init__(self, distribution: Distribution, sample_shape: Any = (), value: Any = None) -> None:
        if in_model():
            raise ValueError(
                f"A model cannot see {distribution.name!r}, which RandomVariable makes directly. Use a constructor "
                "such as Normal, or an `interceptable` function of yours that takes `name` and `value`."
            )
        self.distribution, self.name, self.dtype = distribution, distribution.name, distribution.dtype
        known = tf.get_static_value(sample_shape)
        self.sample_shape = tf.TensorShape(known if known is None or np.ndim(known) else [int(known)])
        shape = self.sample_shape + distribution.batch_shape + distribution.event_shape
        if value is None:
            self.value = distribution.sample(sample_shape)
            return
        self.value = self._converted(value(distribution, shape) if callable(value) else value)
        if self.value.shape.rank == 0 and shape.rank != 0:
            self.value = tf.broadcast_to(self.value, distribution._full_shape(sample_shape))
        if not _fits(self.value.shape, shape):
            raise ValueError(f"{self.name!r} has shape {shape}, so it cannot take a value of shape {self.value.shape}.")

    def _converted(self, value: Any) -> Any:
        try:
            converted = cast(value, self.dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The value of {self.name!r} must be numbers. {error}") from None
        if not self.dtype.is_floating and converted is not value:
            whole = tf.reduce_all(tf.cast(converted, tf.float64) == cast(value, tf.float64))
            problem = f"A value of {self.name!r} is outside its support: it must be a whole number."
            if tf.executing_eagerly() and not whole:
                raise ValueError(problem)
            tf.Assert(whole, [problem])
        return converted

    def _as_tensor(self) -> Any:
        return self.value

    shape = property(operator.attrgetter("value.shape"))
    ndim = property(operator.attrgetter("value.ndim"))
    numpy, get_shape = _of_value(operator.methodcaller("numpy")), _of_value(operator.attrgetter("shape"))
    __bool__, __int__, __float__ = map(_of_value, (bool, int, float))
    __index__, __len__, __iter__ = map(_of_value, (operator.index, len, iter))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.value.__array__(dtype, copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Without this, `np.mean` would find the distribution's `mean`."""
        args, kwargs = tf.nest.map_structure(
            lambda x: x.numpy() if isinstance(x, RandomVariable) else x, (args, kwargs)
        )
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "distribution" or not hasattr(self.distribution, name):
            raise AttributeError(f"A RandomVariable has no attribute {name!r}, and nor does its distribution.")
        return getattr(self.distribution, name)

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec) if format_spec else repr(self)

    def __repr__(self) -> str:
        value = "" if tf.is_symbolic_tensor(self.value) else f" numpy={self.value.numpy()}"
        kind = type(self.distribution).__name__
        return f"<RandomVariable {self.name!r}: {kind} shape={self.shape} dtype={self.dtype.name}{value}>"


def _fits(given: Any, shape: Any) -> bool:
    """Whether a draw's shape broadcasts to that of a value, as far as they are known."""
    if given.rank is None or shape.rank is None:
        return True
    pairs = zip(reversed(given.as_list()), reversed(shape.as_list()))
    return given.rank >= shape.rank and all(a is None or b in (a, 1, None) for a, b in pairs)


def constructor_of(kind: type[Distribution]) -> Constructor:
    """A function that takes the distribution's parameters, `sample_shape` and `value`."""

    def make(*args: Any, sample_shape: Any = (), value: Any = None, **kwargs: Any) -> RandomVariable:
        return RandomVariable(kind(*args, **kwargs), sample_shape, value)

    own = [p for p in inspect.signature(make).parameters.values() if p.kind is p.KEYWORD_ONLY]
    make.__signature__ = inspect.Signature([*inspect.signature(kind).parameters.values(), *own])  # type: ignore[attr-defined]
    make.__name__ = make.__qualname__ = kind.__name__
    make.__doc__, make.__module__ = kind.__doc__, __package__
    return interceptable(make)
