"""What all distributions share: their parameters, dtypes and shapes, and the edges of their densities.

A subclass lists its parameters as annotations, and states its formulas for valid parameters and values inside the
support. Parameters of one name have one range in every distribution.
"""

import copy
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.distributions import numerics, supports

_POSITIVE = "positive", lambda x: x > 0
_NOT_NEGATIVE = "at least 0", lambda x: x >= 0
_RANGES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(["scale", "df", "concentration", "concentration0", "concentration1"], _POSITIVE),
    **dict.fromkeys(["rate", "total_count"], _NOT_NEGATIVE),
    "probs": ("between 0 and 1", lambda x: (x >= 0) & (x <= 1)),
}
_OPTIONS = ("validate_args", "allow_nan_stats", "name", "dtype")


@dataclass_transform(eq_default=False)
class _Declared:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)


class Distribution(_Declared):
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    Parameters broadcast. Tensors among them decide the dtype, or else NumPy floats, or else it is float32.
    """

    _: dataclasses.KW_ONLY
    validate_args: bool = False
    allow_nan_stats: bool = True
    name: str | None = None

    _event_ranks: ClassVar[dict[str, int]] = {}  # Of the parameters that are vectors or matrices.
    _either: ClassVar[tuple[str, ...]] = ()  # Parameters of which exactly one is given.
    _wide: ClassVar[bool] = False  # The density is a difference of large terms, so it needs float64.

    def __post_init__(self) -> None:
        self.name = self.name or type(self).__name__
        self.parameters = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if self._either and sum(self.parameters[key] is not None for key in self._either) != 1:
            raise ValueError(f"{self.name!r} needs exactly one of {' and '.join(self._either)}.")
        given = {key: x for key, x in self.parameters.items() if key not in _OPTIONS and x is not None}
        self._given = {key: x if isinstance(x, tf.Variable) else _as_data(x) for key, x in given.items()}
        self._own_dtype = self._float_dtype()
        self._convert(self._own_dtype or tf.float32)
        self.dtype = tf.as_dtype(self.parameters.get("dtype", self._float))
        shapes = {key: getattr(self, key).shape for key in self._given}
        try:
            self.batch_shape, self.event_shape = self._shapes(shapes, tf.broadcast_static_shape, tf.TensorShape([]))
        except ValueError:
            listed = ", ".join(f"{key} has shape {shape}" for key, shape in shapes.items())
            raise ValueError(f"The parameters of {self.name!r} do not fit together: {listed}.") from None
        for rule, holds in self._rules().items() if self.validate_args else ():
            tf.Assert(tf.reduce_all(holds), [f"In {self.name!r}, {rule}."])

    def _float_dtype(self) -> Any:
        """None if only Python numbers and integers were given."""
        tensors = {x.dtype for x in self._given.values() if tf.is_tensor(x) and x.dtype.is_floating}
        if len(tensors) > 1:
            listed = ", ".join(f"{key} is {x.dtype.name}" for key, x in self._given.items() if tf.is_tensor(x))
            raise TypeError(f"The parameters of {self.name!r} must have one dtype, but {listed}. Use tf.cast.")
        arrays = [x for x in self._given.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
        return tensors.pop() if tensors else tf.as_dtype(np.result_type(*arrays)) if arrays else None

    def _convert(self, dtype: Any) -> None:
        """A tf.Variable stays one, so that the distribution follows its updates."""
        self._float = dtype
        for key, x in self._given.items():
            setattr(self, key, x if tf.is_tensor(x) and x.dtype == dtype else cast(x, dtype))

    def _as(self, dtype: Any) -> Self:
        """The same distribution, with parameters of another dtype."""
        if dtype == self._float:
            return self
        other = copy.copy(self)
        other._convert(dtype)
        return other

    def _shapes(self, shapes: dict[str, Any], broadcast: Any, empty: Any) -> tuple[Any, Any]:
        batch = event = empty
        for key, shape in shapes.items():
            if rank := self._event_ranks.get(key, 0):
                getattr(self, key).shape.with_rank_at_least(rank)
                shape, event = shape[:-rank], broadcast(event, shape[-1:])
            batch = broadcast(batch, shape)
        return batch, event

    def _shape_tensors(self) -> tuple[Any, Any]:
        if self.batch_shape.is_fully_defined() and self.event_shape.is_fully_defined():
            return cast(list(self.batch_shape), tf.int32), cast(list(self.event_shape), tf.int32)
        shapes = {key: tf.shape(getattr(self, key)) for key in self._given}
        return self._shapes(shapes, tf.broadcast_dynamic_shape, tf.zeros([0], tf.int32))

    def batch_shape_tensor(self) -> Any:
        """`batch_shape`, with the sizes that only the run knows."""
        return self._shape_tensors()[0]

    def event_shape_tensor(self) -> Any:
        """`event_shape`, likewise."""
        return self._shape_tensors()[1]

    def _full_shape(self, sample_shape: Any = ()) -> Any:
        leading = list(sample_shape) if isinstance(sample_shape, tf.TensorShape) else sample_shape
        return tf.concat([tf.reshape(cast(leading, tf.int32), [-1]), *self._shape_tensors()], 0)

    def _rules(self) -> dict[str, Any]:
        """What the parameters must be, and for each member of the batch whether they are."""
        rules = {}
        for key in filter(_RANGES.__contains__, self._given):
            holds = _RANGES[key][1](getattr(self, key))
            rules[f"{key} must be {_RANGES[key][0]}"] = tf.reduce_all(holds, -1) if key in self._event_ranks else holds
        return rules

    def _if_valid(self, log_prob: Any) -> Any:
        rules = self._rules().values()
        return tf.where(functools.reduce(operator.and_, rules), log_prob, math.nan) if rules else log_prob

    @property
    def support(self) -> Any:
        """Has `contains`, and if it is continuous `forward`, `inverse` and `forward_log_det_jacobian`."""
        return supports.Real()

    def experimental_default_event_space_bijector(self) -> Any:
        """The support as a map from all real numbers, or None for a discrete distribution."""
        return self.support if isinstance(self.support, supports.Real) else None

    def _dtype_for(self, value: Any) -> Any:
        wider = self._own_dtype is None and tf.is_tensor(value) and value.dtype == tf.float64
        return tf.float64 if wider else self._float

    def log_prob(self, value: Any) -> Any:
        """The log density or mass of each event: minus infinity outside the support, NaN for invalid parameters."""
        dtype = self._dtype_for(value)
        own = self._as(tf.float64 if self._wide else dtype)
        x = cast(value, own._float)
        if self.event_shape.rank and not x.shape[-1:].is_compatible_with(self.event_shape):
            raise ValueError(f"An event of {self.name!r} has shape {self.event_shape}, but the value has {x.shape}.")
        if self.validate_args:
            tf.Assert(tf.reduce_all(own.support.contains(x)), [f"A value is outside the support of {self.name!r}."])
        result = own._log_prob(x)
        if type(own.support) is not supports.Real:
            missing = x != x if self.event_shape.rank == 0 else tf.reduce_any(x != x, -1)
            result = tf.where(own.support.contains(x), result, tf.where(missing, cast(math.nan, x.dtype), -math.inf))
        return tf.cast(own._if_valid(result), dtype)

    def prob(self, value: Any) -> Any:
        """The density or mass of each event."""
        return tf.exp(self.log_prob(value))

    def cdf(self, value: Any) -> Any:
        """The probability of a number that is at most `value`."""
        own, x = self._as(tf.float64), cast(value, tf.float64)
        low, high = own.support.ends
        inside = own._cdf(tf.floor(x) if isinstance(own.support, supports.Counts) else x)
        result = tf.where(x >= high, 1, tf.where(x < low, 0, tf.where(x == x, inside, x)))
        return tf.cast(own._if_valid(result), self._dtype_for(value))

    def _cdf(self, x: Any) -> Any:
        """In float64, like `_entropy`."""
        raise NotImplementedError(f"{type(self).__name__} has no formula for its cdf.")

    def _log_prob(self, x: Any) -> Any:
        raise NotImplementedError

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        """The log density of `u`, where `x` is `support.forward(u)`. A subclass avoids `x` if that rounds badly."""
        result = self.log_prob(x)
        return result if type(self.support) is supports.Real else result + self.support.forward_log_det_jacobian(u)

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Any:
        """Independent draws. Continuous ones are differentiable in the parameters.

        The same `seed`, an integer or a pair, gives the same draws. Without one they follow `tf.random.set_seed`.
        """
        return self._draw(self._full_shape(sample_shape), numerics.as_seed(seed))

    def _draw(self, shape: Any, seed: Any) -> Any:
        """A sample of any shape that the parameters broadcast to."""
        return tf.cast(self._sample(shape, seed), self.dtype)

    def _sample(self, shape: Any, seed: Any) -> Any:
        raise NotImplementedError

    def _moments(self) -> tuple[Any, Any]:
        """The mean and the variance, in any shapes that broadcast."""
        raise NotImplementedError

    def _statistic(self, what: str, x: Any, dtype: Any = None) -> Any:
        x = tf.broadcast_to(cast(x, dtype or self._float), self._full_shape())
        if not self.allow_nan_stats:
            tf.Assert(tf.reduce_all(x == x), [f"The {what} of {self.name!r} is undefined."])
        return x

    def mean(self) -> Any:
        """The mean, or NaN where there is none."""
        return self._statistic("mean", self._moments()[0])

    def variance(self) -> Any:
        """The variance of each element, or NaN where there is none."""
        return self._statistic("variance", self._moments()[1])

    def stddev(self) -> Any:
        """The square root of the variance."""
        return tf.sqrt(self.variance())

    def mode(self) -> Any:
        """The most likely value, or NaN where the density has no peak."""
        return self._statistic("mode", self._mode(), self.dtype)

    def _mode(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no formula for its mode.")

    def entropy(self) -> Any:
        """The mean of minus `log_prob`, in nats."""
        result = self._if_valid(cast(self._as(tf.float64)._entropy(), self._float))
        return tf.broadcast_to(result, self.batch_shape_tensor())

    def _entropy(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no formula for its entropy.")

    def _typical(self, shape: Any) -> Any:
        """A fixed value that has a positive density."""
        mean, support = cast(self._moments()[0], self._float), self.support
        if not isinstance(support, supports.Real):
            return tf.broadcast_to(tf.floor(mean + 0.5), shape)
        middle = support.forward(tf.zeros(support.inverse_event_shape(shape), self._float))
        return tf.where(tf.math.is_finite(mean), mean, middle)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape} event_shape={self.event_shape}"
        return f"<{type(self).__name__} {self.name!r} {shapes} dtype={self.dtype.name}>"


def _as_data(x: Any) -> Any:
    """A tensor, an array, or Python numbers, which have no dtype of their own."""
    if any(map(tf.is_tensor, tf.nest.flatten(x))):
        return tf.convert_to_tensor(x)
    return np.array(x) if any(hasattr(leaf, "__array__") for leaf in tf.nest.flatten(x)) else x


def cast(x: Any, dtype: Any) -> Any:
    """Unlike `tf.cast`, it does not take Python floats through float32."""
    x = _as_data(x) if isinstance(x, list | tuple) else x
    return tf.cast(x, dtype) if tf.is_tensor(x) else tf.constant(np.asarray(x), dtype)
