"""A model as inference sees it: one vector of real numbers, and a log density over it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.distributions import Deterministic
from tensorgraph.probability.distributions.base import cast
from tensorgraph.probability.distributions.numerics import as_seed
from tensorgraph.probability.interceptors import check_names, interception
from tensorgraph.probability.model import Model, Values, sampler

TRIES, BLIND_TRIES = 60, 10  # For a start. The first ones are near zero, and the rest are draws from the prior.


class Posterior:
    """The free variables of a model, each taken to the real numbers by the inverse of its support's map.

    Without `jacobian`, the density stays that of the variables themselves, and so does its maximum.
    """

    def __init__(self, model: Model, jacobian: bool = True) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"Inference needs a Model, such as Model(function).observe(y=data), not {model!r}.")
        model = model.observe()  # Anew, since the data that its function reads may have changed.
        self.model, self.data, self._jacobian = model, list(model._observations.values()), jacobian
        self.free: dict[str, Any] = {}  # The TensorSpec of each one's real numbers.
        self.recorded: dict[str, Any] = {}  # That of each free or deterministic variable.

        def note(name: str, distribution: Any, shape: Any) -> Any:
            self.recorded[name] = tf.TensorSpec(shape, distribution.dtype)
            if (support := distribution.experimental_default_event_space_bijector()) is not None:
                self.free[name] = tf.TensorSpec(support.inverse_event_shape(shape), distribution.dtype)
            elif not isinstance(distribution, Deterministic):
                raise ValueError(
                    f"{name!r} is an unobserved {type(distribution).__name__}, but inference follows gradients, "
                    "which a discrete variable lacks. Observe it, or write the model with it summed out."
                )
            return distribution._typical(shape)

        model._run(model._observations, note)
        if not any(spec.shape.num_elements() for spec in self.free.values()):
            raise ValueError("The model has no unobserved random variable to infer.")
        self.dtype = tf.float64 if any(spec.dtype == tf.float64 for spec in self.free.values()) else tf.float32

    def _evaluate(self, parts: Sequence[Any], data: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        """Each variable's term of the log density, and the values of the recorded ones."""
        real = dict(zip(self.free, parts))

        def constrained(name: str, distribution: Any, shape: Any) -> Any:
            return distribution.support.forward(real[name]) if name in real else distribution._typical(shape)

        with interception(_unvalidated):
            found = self.model._run(dict(zip(self.model._observations, data)), constrained)
        terms = {}
        for name, rv in found.items():
            distribution = rv.distribution
            if name in real:
                term = _total(distribution._unconstrained_log_prob(real[name], rv.value))
                stretch = 0 if self._jacobian else _total(distribution.support.forward_log_det_jacobian(real[name]))
                terms[name] = term - stretch
            elif name not in self.recorded:
                terms[name] = _total(distribution.log_prob(rv.value))
        return terms, [found[name].value for name in self.recorded]

    def traced(self) -> "Density":
        def log_density(parts: Sequence[Any], data: Sequence[Any]) -> tuple[Any, list[Any]]:
            terms, values = self._evaluate(parts, data)
            return tf.add_n(list(terms.values())), values

        specs = list(self.free.values())
        return Density(tf.function(log_density).get_concrete_function(specs, self.data), specs)

    def start(self, random: np.random.Generator, init: Mapping[str, Any] | None) -> tuple[Any, Any, Any]:
        """A position where the log density and its gradient are finite, and those two. `init` fixes some variables."""
        check_names(init := dict(init or {}), self.free, "unobserved random variable")
        first = None
        for attempt in range(1 if len(init) == len(self.free) else TRIES):
            parts = self._candidate(random, init, attempt >= BLIND_TRIES)
            with tf.GradientTape() as tape:
                tape.watch(parts)
                terms = self._evaluate(parts, self.data)[0]
                total = tf.add_n(list(terms.values()))
            slopes = tape.gradient(total, parts, unconnected_gradients="zero")
            problems = [
                *_not_finite("its value is outside its support, or on the edge", zip(self.free, parts)),
                *_not_finite("its log density is {}", terms.items()),
                *_not_finite("its gradient is {}", zip(self.free, slopes)),
            ]
            if not problems:
                return flat(parts, self.dtype), total, flat(slopes, self.dtype)
            first = first or problems[0]
        raise ValueError(
            f"There is no finite starting point, because of {first}. Check its parameters and data, or give "
            "values that work as `init`."
        )

    def _candidate(self, random: np.random.Generator, init: Values, from_prior: bool) -> list[Any]:
        parts = {n: cast(random.uniform(-2, 2, s.shape), s.dtype) for n, s in self.free.items()}

        def choose(name: str, distribution: Any, shape: Any) -> Any:
            if name not in parts:
                return distribution._typical(shape)
            if name in init:
                if np.shape(init[name]) not in ((), tuple(shape)):
                    raise ValueError(f"{name!r} has shape {shape}, but its `init` has shape {np.shape(init[name])}.")
                parts[name] = distribution.support.inverse(tf.broadcast_to(cast(init[name], distribution.dtype), shape))
            elif from_prior:
                draw = sampler(as_seed(random.integers(2**62)))
                parts[name] = distribution.support.inverse(draw(name, distribution, shape))
            return distribution.support.forward(parts[name])

        if init or from_prior:
            self.model._run(self.model._observations, choose)
        return list(parts.values())

    def unpacked(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The recorded variables, from the last axis of an array that holds them end to end."""
        ends = np.cumsum([spec.shape.num_elements() for spec in self.recorded.values()])
        return {
            name: x.reshape((*rows.shape[:-1], *spec.shape)).astype(spec.dtype.as_numpy_dtype)
            for (name, spec), x in zip(self.recorded.items(), np.split(rows, ends, -1))
        }


class Density:
    """The traced log density. Two are equal if they compute the same, and can then share compiled programs.

    A model may read any Python state, so only a new trace can tell whether an old program still holds.
    """

    def __init__(self, traced: Any, specs: Sequence[Any]) -> None:
        for node in traced.graph.walk():
            if node.type == "ReadAndSkip":
                raise ValueError(f"The model draws random numbers at {node.source} that are not a named variable.")
        self._traced, self._specs = traced, specs
        self.size = sum(spec.shape.num_elements() for spec in specs)
        self.width = sum(x.shape.num_elements() for x in traced.outputs[1:])  # Of the recorded values.
        self._key = _outline(traced.graph), tuple(map(id, traced.captured_inputs))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and self._key == other._key

    def _parts(self, position: Any) -> list[Any]:
        pieces = tf.split(position, [spec.shape.num_elements() for spec in self._specs])
        return [tf.cast(tf.reshape(x, spec.shape), spec.dtype) for x, spec in zip(pieces, self._specs)]

    def with_gradient(self, position: Any, data: Sequence[Any]) -> tuple[Any, Any]:
        """The log density, in float64, and its gradient."""
        parts = self._parts(position)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(parts)
            total = self._traced(parts, data)[0]
        return total, flat(tape.gradient(total, parts, unconnected_gradients="zero"), position.dtype)

    def values(self, position: Any, data: Sequence[Any]) -> Any:
        """The recorded variables end to end, in float64."""
        return flat(self._traced(self._parts(position), data)[1], tf.float64)


def _outline(graph: Any) -> tuple[Any, ...]:
    """All that a graph computes, as a key."""
    numbers: dict[int, int] = {}

    def named(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            x if type(x) is int else (numbers.setdefault(id(x), len(numbers)), x.dtype, str(x.shape)) for x in values
        )

    def described(primitive: Any) -> Any:
        if primitive.name == "Constant":
            return hash(primitive.array.tobytes())
        return (primitive.name, *map(_outline, primitive.regions)) if primitive.regions else primitive

    nodes = [(described(node.primitive), named(node.args), named(node.outputs)) for node in graph.nodes]
    return *nodes, named(graph.inputs), named(graph.outputs)


def _unvalidated(constructor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Inference tries wild values, where a scale may round to 0. It turns those down, so they must not be errors."""
    return constructor(*args, **kwargs | ({"validate_args": False} if "validate_args" in kwargs else {}))


def _not_finite(message: str, named: Iterable[tuple[str, Any]]) -> list[str]:
    arrays = {name: np.asarray(x) for name, x in named}
    return [f"{name!r}: {message.format(bad)}" for name, x in arrays.items() for bad in x[~np.isfinite(x)][:1]]


def _total(x: Any) -> Any:
    """In float64, since samplers need small differences between large sums."""
    return tf.reduce_sum(tf.cast(x, tf.float64))


def flat(parts: Sequence[Any], dtype: Any) -> Any:
    return tf.concat([tf.reshape(tf.cast(x, dtype), [-1]) for x in parts], 0)


def generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(as_seed(seed).numpy().view(np.uint64))
