"""Metric, and the metrics that are sums or means of a value for each sample."""

import functools
import inspect
from typing import Any

import tensorgraph as tf
from tensorgraph.keras import losses
from tensorgraph.keras.backend import automatic_name, floatx
from tensorgraph.keras.configs import Configurable, converted
from tensorgraph.keras.losses import class_numbers, paired
from tensorgraph.keras.weights import new_variable
from tensorgraph.training.replicas import share, unshared


def _of_all_replicas(result: Any) -> Any:
    """In the steps of `fit` and `evaluate`, a result is that for the global batches."""

    @functools.wraps(result)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        replica = tf.distribute.get_replica_context()
        if replica is not None and replica._role == "fit" and replica._all_get_here():
            counts = [v for v in self.variables if v.synchronization is tf.VariableSynchronization.ON_READ]
            replica.strategy._check_alike(counts, " of a metric")
            return replica.merge_call(lambda strategy: result(self, *args, **kwargs))
        return result(self, *args, **kwargs)

    return wrapped


class Metric(Configurable, tf.Module):
    """The base class. A subclass keeps its state with `add_variable`, and overrides `update_state` and `result`."""

    dtype: Any = None
    name: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(vars(cls).get("result")):
            cls.result = _of_all_replicas(cls.result)  # type: ignore[method-assign]

    def _setup(self) -> None:
        self.dtype = tf.as_dtype(self.dtype or floatx()).name
        self._name = self._scope_name = self.name = self.name or automatic_name(type(self).__name__)
        self._variables: list[Any] = []

    def add_variable(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, aggregation: str = "sum", name: Any = None
    ) -> Any:
        """A new part of the state."""
        options = {"trainable": False, "name": name, "aggregation": tf.VariableAggregation[aggregation.upper()]}
        if aggregation != "none":  # Under a strategy each replica counts by itself.
            options["synchronization"] = tf.VariableSynchronization.ON_READ
        with tf.init_scope():
            self._variables.append(new_variable(shape, initializer or "zeros", dtype or self.dtype, **options))
        return self._variables[-1]

    add_weight = add_variable

    def update_state(self, *args: Any, **kwargs: Any) -> Any:
        """Takes in one batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state.")

    def result(self) -> Any:
        """The value for all the batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset_state(self) -> None:
        """Forgets all batches."""
        for variable in self.variables:
            variable.assign(tf.zeros_like(variable))

    def reset_states(self) -> None:
        """The older name of `reset_state`."""
        self.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        converted(self.update_state)(*args, **kwargs)
        return converted(self.result)()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


class Sum(Metric):
    """The weighted sum of values."""

    name: Any = "sum"

    def _setup(self) -> None:
        super()._setup()
        self.total = self.add_variable(name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        values, weights = losses.weights_for(tf.cast(values, self.dtype), sample_weight, None)
        self.total.assign_add(tf.reduce_sum(values if weights is None else values * weights))

    def result(self) -> Any:
        return self.total.read_value()


class Mean(Sum):
    """The weighted mean of values. Each sample, which is a position along the first axis, counts the same."""

    name = "mean"

    def _setup(self) -> None:
        super()._setup()
        self.count = self.add_variable(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        self._add(values, sample_weight, None)

    def _add(self, values: Any, sample_weight: Any, mask: Any) -> None:
        values, weights = losses.weights_for(tf.cast(values, self.dtype), sample_weight, mask)
        once = share(self.dtype, 1) if weights is None else 1  # The scalars of all replicas are one value for a batch.
        samples = tf.cast(tf.shape(values)[0] if values.ndim else once, self.dtype)
        if weights is None:
            total, count = tf.reduce_mean(values), tf.ones_like(samples)
        else:
            total, count = tf.reduce_mean(values * weights), tf.reduce_mean(weights)
        self.total.assign_add(tf.where(samples > 0, total * samples, 0))
        self.count.assign_add(tf.where(samples > 0, count * samples, 0))

    def result(self) -> Any:
        return tf.math.divide_no_nan(self.total, self.count)


class _OfFunction(Mean):
    _function: Any

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:  # type: ignore[override]
        values = tf.convert_to_tensor(self._values(*losses.as_floats((y_true, y_pred), self.dtype)))
        self._add(values, sample_weight, losses.mask_for(values, y_pred))

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        return losses.call_with_options(type(self)._function, self, y_true, y_pred)


class MeanMetricWrapper(_OfFunction):
    """The mean of `fn(y_true, y_pred, **kwargs)`."""

    fn: Any

    def __init__(self, fn: Any, name: Any = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(fn, name or getattr(fn, "__name__", None) or getattr(fn, "name", None), dtype)
        self.fn, self._options = tf.keras.metrics.get(fn), kwargs

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        with unshared():
            return converted(self.fn)(y_true, y_pred, **self._options)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._options


@paired
def accuracy(y_true: Any, y_pred: Any) -> Any:
    """Whether the prediction equals the label."""
    return tf.cast(y_true == y_pred, y_pred.dtype)


@paired
def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Any:
    """Whether the prediction is above the threshold just if the label is 1."""
    return accuracy(y_true, y_pred > threshold)


@paired
def categorical_accuracy(y_true: Any, y_pred: Any) -> Any:
    """Whether the largest prediction is at the position of the one-hot label."""
    return sparse_categorical_accuracy(tf.argmax(y_true, -1), y_pred)


@paired
def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Any:
    """Whether the largest prediction is at the position that the label names."""
    return tf.cast(class_numbers(y_true, y_pred) == tf.argmax(y_pred, -1, tf.int32), y_pred.dtype)


@paired
def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Any:
    """Whether the class of the one-hot label is among the k largest predictions."""
    return sparse_top_k_categorical_accuracy(tf.argmax(y_true, -1), y_pred, k)


@paired
def sparse_top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Any:
    """Whether the class that the label names is among the k largest predictions."""
    labels = class_numbers(y_true, y_pred)
    found = tf.math.in_top_k(tf.reshape(labels, [-1]), tf.reshape(y_pred, [-1, tf.shape(y_pred)[-1]]), k)
    return tf.cast(tf.reshape(found, tf.shape(labels)), y_pred.dtype)


def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Any:
    """The cosine of the angle between the vectors."""
    return -losses.cosine_similarity(y_true, y_pred, axis)


_metric = functools.partial(losses.as_class, _OfFunction, first=["name", "dtype"])
Accuracy = _metric("Accuracy", accuracy)
BinaryAccuracy = _metric("BinaryAccuracy", binary_accuracy)
CategoricalAccuracy = _metric("CategoricalAccuracy", categorical_accuracy)
SparseCategoricalAccuracy = _metric("SparseCategoricalAccuracy", sparse_categorical_accuracy)
TopKCategoricalAccuracy = _metric("TopKCategoricalAccuracy", top_k_categorical_accuracy, first=[])
SparseTopKCategoricalAccuracy = _metric("SparseTopKCategoricalAccuracy", sparse_top_k_categorical_accuracy, first=[])
CosineSimilarity = _metric("CosineSimilarity", cosine_similarity)
MeanSquaredError = _metric("MeanSquaredError", losses.mean_squared_error)
MeanAbsoluteError = _metric("MeanAbsoluteError", losses.mean_absolute_error)
MeanAbsolutePercentageError = _metric("MeanAbsolutePercentageError", losses.mean_absolute_percentage_error)
MeanSquaredLogarithmicError = _metric("MeanSquaredLogarithmicError", losses.mean_squared_logarithmic_error)
LogCoshError = _metric("LogCoshError", losses.log_cosh, name="logcosh")
Poisson = _metric("Poisson", losses.poisson)
KLDivergence = _metric("KLDivergence", losses.kl_divergence)
Hinge = _metric("Hinge", losses.hinge)
SquaredHinge = _metric("SquaredHinge", losses.squared_hinge)
CategoricalHinge = _metric("CategoricalHinge", losses.categorical_hinge)
BinaryCrossentropy = _metric("BinaryCrossentropy", losses.binary_crossentropy)
CategoricalCrossentropy = _metric("CategoricalCrossentropy", losses.categorical_crossentropy)
SparseCategoricalCrossentropy = _metric("SparseCategoricalCrossentropy", losses.sparse_categorical_crossentropy)


class RootMeanSquaredError(_OfFunction):
    """The root of the mean squared error of all batches."""

    name = "root_mean_squared_error"
    _function = losses.mean_squared_error

    def result(self) -> Any:
        return tf.sqrt(super().result())
