"""A model: a function that makes named random variables, and the data that some of them are known to equal."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.distributions import Deterministic
from tensorgraph.probability.distributions.base import cast
from tensorgraph.probability.distributions.numerics import as_seed
from tensorgraph.probability.interceptors import VariableDescription, changing, check_names, run

Values = dict[str, Any]


def make_log_joint_fn(model: Callable[..., Any]) -> Callable[..., Any]:
    """A function for the log density of all of a model's random variables, summed to a scalar.

    It takes the model's own arguments, and the value of each random variable by its name.
    """
    parameters = inspect.signature(model).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def log_joint_fn(*args: Any, **kwargs: Any) -> Any:
        own = {key: x for key, x in kwargs.items() if takes_any or key in parameters}
        variables = run(lambda: _converted(model)(*args, **own), kwargs, _missing)
        check_names([key for key in kwargs if key not in own], variables)
        return _log_joint(variables.values())

    return log_joint_fn


def _converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if tf.executing_eagerly() else tf.autograph.to_graph(function)


def _typical(name: str, distribution: Any, shape: Any) -> Any:
    return distribution._typical(shape)


def _missing(name: str, distribution: Any, shape: Any) -> Any:
    if not isinstance(distribution, Deterministic):
        raise ValueError(f"The log density needs a value for the random variable {name!r}.")
    return distribution._typical(shape)


def _log_joint(variables: Iterable[Any]) -> Any:
    terms = [tf.reduce_sum(rv.distribution.log_prob(rv.value)) for rv in variables]
    dtype = max((term.dtype for term in terms), key=lambda dtype: dtype.size, default=tf.float32)
    stacked = tf.stack([tf.zeros([], dtype), *(tf.cast(term, dtype) for term in terms)])
    # An impossible value, such as a negative scale, also makes NaN of the variables that depend on it.
    return tf.where(tf.reduce_any(stacked == -np.inf), -np.inf, tf.reduce_sum(stacked))


class Model:
    """The random variables that `function(*args, **kwargs)` makes.

    `variables` maps their names, in order, to their distribution classes and shapes, and `observed` maps some to data.
    A model keeps the interceptors under which it was made.
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not callable(function):
            raise TypeError(f"A Model needs a function that makes random variables, not a {type(function).__name__}.")
        self._function = lambda: _converted(function)(*args, **kwargs)
        self._interceptors = changing()
        self._survey({})

    def _run(self, values: Values, default: Callable[..., Any]) -> Values:
        return run(self._function, values, default, self._interceptors)

    def _survey(self, observations: Values) -> None:
        latent: set[str] = set()

        def typical(name: str, distribution: Any, shape: Any) -> Any:
            latent.add(name)
            return distribution._typical(shape)

        found = self._run(observations, typical)
        check_names(observations, found)
        self.variables = {name: VariableDescription(type(rv.distribution), rv.shape) for name, rv in found.items()}
        self.observed = {name: rv.value for name, rv in found.items() if name not in latent}
        self._observations = {name: self.observed[name] for name in observations}
        for name, rv in found.items():
            if name in observations and np.ndim(observations[name]) < rv.shape.rank:
                raise ValueError(f"{name!r} has shape {rv.shape}, so its observation cannot be a scalar.")
            if name not in latent and tf.executing_eagerly():
                self._check_support(name, rv)

    def _check_support(self, name: str, rv: Any) -> None:
        support = rv.distribution.support
        inside = support.contains(cast(rv.value, rv.distribution._float)).numpy()
        if inside.all():
            return
        for seed in range(20) if support.bounds and np.isfinite(rv.numpy()).all() else ():
            other = self._run(self._observations, sampler(as_seed(seed)))[name].distribution.support
            if not all(map(np.array_equal, support.bounds, other.bounds)):
                return  # The bounds move with other variables, so the data only rule some of their values out.
        index = tuple(np.argwhere(~inside)[0].tolist())
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        kind = type(rv.distribution).__name__
        raise ValueError(
            f"The data for {name!r} are outside the support of its {kind}: {where} is {rv.numpy()[index]}."
        )

    @property
    def unobserved(self) -> dict[str, VariableDescription]:
        """The part of `variables` that has no data."""
        return {name: info for name, info in self.variables.items() if name not in self.observed}

    def _free(self) -> list[str]:
        return [name for name, info in self.unobserved.items() if info.Dist is not Deterministic]

    def observe(self, /, **observations: Any) -> "Model":
        """A copy of the model in which the random variables of these names equal these data."""
        for name, data in observations.items():
            if data is None or np.ma.is_masked(data):
                raise ValueError(f"The data for {name!r} have missing values. Leave those out of the model.")
        model = copy.copy(self)
        model._survey(self._observations | observations)
        return model

    def test_point(self) -> dict[str, np.ndarray]:
        """A plain value for each unobserved variable: about its prior mean, given those before it."""
        found = self._run(self._observations, _typical)
        return {name: np.asarray(found[name]) for name in self._free()}

    def log_prob(self, /, **values: Any) -> Any:
        """The joint log density of the data and of a value for each unobserved variable."""
        check_names(values, self.variables)
        values = {name: x for name, x in values.items() if self.variables[name].Dist is not Deterministic}
        for name in values.keys() - self.observed.keys():
            shape = cast(values[name], tf.float64).shape
            if shape.rank and not shape.is_compatible_with(self.variables[name].shape):
                raise ValueError(f"{name!r} has shape {self.variables[name].shape}, not {shape}.")
        return _log_joint(self._run(self._observations | values, _missing).values())

    def sample_prior_predictive(self, draws: int = 500, seed: Any = None) -> dict[str, np.ndarray]:
        """Draws of all variables that ignore the data, each of shape `(draws, ...)`."""
        return self._simulate({}, whole_number("draws", draws), seed)

    def sample_posterior_predictive(self, draws: Mapping[str, Any], seed: Any = None) -> dict[str, np.ndarray]:
        """For each of the draws of `sample`, new data and any other variables that the draws lack.

        Each has the shape `(chains, draws, ...)`.
        """
        given = {name: np.asarray(draws[name]) for name in self._free() if name in draws}
        if not given:
            raise ValueError(f"The draws have none of the model's unobserved variables: {', '.join(self.unobserved)}.")
        leading = next(iter(given.values())).shape[:2]
        for name, x in given.items():
            if len(leading) < 2 or x.shape != (*leading, *self.variables[name].shape):
                shape = ", ".join(map(str, ["chains", "draws", *self.variables[name].shape]))
                raise ValueError(f"The draws of {name!r} must have the shape ({shape}), not {x.shape}.")
        rows = {name: x.reshape(math.prod(leading), *x.shape[2:]) for name, x in given.items()}
        found = self._simulate(rows, math.prod(leading), seed)
        return {name: x.reshape(*leading, *x.shape[1:]) for name, x in found.items()}

    def _simulate(self, given: Values, count: int, seed: Any) -> dict[str, np.ndarray]:
        """Draws, in one compiled loop, the variables that are not given."""
        names = [name for name in self.variables if name not in given]
        current = self._run(self._observations, _typical)  # What the function reads may have changed its shape.

        def once(seed: Any, values: Values) -> list[Any]:
            draw = sampler(seed)
            # In the shapes of the data, which may have more axes than a draw.
            drawn = {name: lambda d, _, name=name: draw(name, d, current[name].shape) for name in names}
            found = self._run(drawn | values, draw)
            return [found[name].value for name in names]

        return dict(zip(names, each_row(once, tf.random.split(as_seed(seed), count), given)))

    def __repr__(self) -> str:
        parts = [
            f"{n} ~ {i.Dist.__name__}{list(i.shape) or ''}{' observed' * (n in self.observed)}"
            for n, i in self.variables.items()
        ]
        return f"<Model: {', '.join(parts)}>"


def sampler(seed: Any) -> Callable[..., Any]:
    """A default for `run` that draws each variable from its distribution."""
    numbers = itertools.count()
    return lambda name, d, shape: d._draw(cast(list(shape), tf.int32), tf.random.fold_in(seed, np.int64(next(numbers))))


def each_row(function: Callable[..., list[Any]], *columns: Any) -> list[np.ndarray]:
    """The stacked results of a function for each row of some structures of arrays."""

    @tf.function
    def rows(columns: Any) -> list[Any]:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), columns)
        one = tf.function(function).get_concrete_function(*specs)
        return tf.map_fn(lambda row: one(*row), columns, fn_output_signature=one.output_dtypes)

    return [x.numpy() for x in rows(columns)]


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)
