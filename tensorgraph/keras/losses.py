"""Losses, which are also `tf.losses`. A function gives a loss for each sample; a class weights and reduces those."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import with_rank
from tensorgraph.graph.absent import absent
from tensorgraph.keras.backend import epsilon, floatx
from tensorgraph.keras.configs import Configurable, converted, family, one_of, serialize, snake_case
from tensorgraph.training import replicas

__all__ = [
    "KLD", "MAE", "MAPE", "MSE", "MSLE", "BinaryCrossentropy", "BinaryFocalCrossentropy", "CategoricalCrossentropy",
    "CategoricalHinge", "CosineSimilarity", "Hinge", "Huber", "KLDivergence", "LogCosh", "Loss", "MeanAbsoluteError",
    "MeanAbsolutePercentageError", "MeanSquaredError", "MeanSquaredLogarithmicError", "Poisson", "Reduction",
    "SparseCategoricalCrossentropy", "SquaredHinge", "binary_crossentropy", "binary_focal_crossentropy",
    "categorical_crossentropy", "categorical_hinge", "cosine_similarity", "deserialize", "get", "hinge", "huber",
    "kl_divergence", "kld", "log_cosh", "mae", "mape", "mean_absolute_error", "mean_absolute_percentage_error",
    "mean_squared_error", "mean_squared_logarithmic_error", "mse", "msle", "poisson", "serialize",
    "sparse_categorical_crossentropy", "squared_hinge",
]  # fmt: skip
__getattr__ = absent(__name__)
_UNLISTED = ["bce", "logcosh"]
get, deserialize = family(__name__)


def as_float(x: Any, dtype: Any = None) -> Any:
    """A tensor of `dtype`, or else of any float type. It keeps its mask and its logits."""
    if not tf.is_tensor(x):
        x = tf.cast(x, dtype) if dtype else tf.convert_to_tensor(x)
    if isinstance(x, tf.Tensor) and x.dtype.is_floating and x.dtype == (dtype or x.dtype):
        return x
    cast = tf.cast(x, dtype or (x.dtype if x.dtype.is_floating else floatx()))
    cast._keras_mask = getattr(x, "_keras_mask", None)
    return cast


def same_rank(a: Any, b: Any) -> tuple[Any, Any]:
    """Makes [n] and [n, 1] alike, which would otherwise broadcast to [n, n]."""
    if a.ndim is None or b.ndim is None or abs(a.ndim - b.ndim) != 1:
        return a, b
    if a.ndim > b.ndim:
        return same_rank(b, a)[::-1]
    return (a[..., None] if b.shape[-1] == 1 else a), b


def paired(function: Callable[..., Any]) -> Any:
    """Gives a function its first two arguments as tensors of one float type, and if possible of one rank."""

    @functools.wraps(function)
    def wrapped(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        y_pred = as_float(y_pred)
        return function(*same_rank(tf.cast(y_true, y_pred.dtype), y_pred), *args, **kwargs)

    return wrapped


def weights_for(values: Any, sample_weight: Any, mask: Any) -> tuple[Any, Any]:
    """The values, and the product of the weights and the mask in a shape that broadcasts against them, or None."""
    weights = None
    for factor in (tf.cast(x, values.dtype) for x in (sample_weight, mask) if x is not None):
        values = with_rank(values, factor.ndim) if factor.ndim > values.ndim else values
        factor = with_rank(factor, values.ndim)
        weights = factor if weights is None else with_rank(weights, values.ndim) * factor
    return values, weights


class Reduction:
    """The names of the reductions."""

    AUTO = SUM_OVER_BATCH_SIZE = "sum_over_batch_size"
    NONE, SUM = "none", "sum"


class Loss(Configurable):
    """The base class. A subclass overrides `call(y_true, y_pred)`, which gives the loss of each sample.

    In a replica of a strategy, a mean divides by the size of the global batch.
    """

    name: Any = None
    reduction: str | None = "sum_over_batch_size"
    dtype: Any = None

    def _setup(self) -> None:
        one_of(
            "reduction", self.reduction, "sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None
        )
        self.name, self.dtype = self.name or snake_case(type(self).__name__), tf.as_dtype(self.dtype or floatx()).name

    def call(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        with replicas.unshared():
            values = tf.convert_to_tensor(converted(self.call)(*as_floats((y_true, y_pred), self.dtype)))
        mask = mask_for(values, y_pred)
        weighted, weights = weights_for(values, sample_weight, mask)
        weighted = weighted if weights is None else weighted * weights
        if self.reduction in ("none", None):
            return tf.reshape(weighted, tf.shape(values)) if weighted.ndim > values.ndim > 0 else weighted
        if self.reduction == "sum":
            return tf.reduce_sum(weighted)
        count = tf.cast(tf.size(weighted), weighted.dtype)
        if self.reduction == "mean_with_sample_weight" and sample_weight is not None:
            count = tf.reduce_sum(weights)
        elif mask is not None:
            count *= tf.reduce_mean(tf.cast(mask, weighted.dtype))
        if replicas.is_shared():
            if weighted.ndim == 0:  # It is a mean over this replica's rows already.
                return replicas.weighted(tf.math.divide_no_nan(weighted, count))
            count = replicas.total(tf.where(tf.size(weighted) > 0, count, 0))
        return tf.math.divide_no_nan(tf.reduce_sum(weighted), count)


def as_floats(pair: Any, dtype: Any) -> list[Any]:
    """Each may be a list of numbers, or a structure of tensors."""

    def convert(y: Any) -> Any:
        several = tf.nest.is_nested(y) and all(hasattr(leaf, "shape") and leaf.shape for leaf in tf.nest.flatten(y))
        return tf.nest.map_structure(convert, y) if several else None if y is None else as_float(y, dtype)

    return [convert(y) for y in pair]


def mask_for(values: Any, y_pred: Any) -> Any:
    """The mask of the predictions, and that which the values bring."""
    masks = [mask for x in (values, y_pred) if (mask := getattr(x, "_keras_mask", None)) is not None]
    return functools.reduce(tf.logical_and, masks) if masks else None


def call_with_options(function: Any, owner: Any, y_true: Any, y_pred: Any) -> Any:
    """The options of the function are the owner's attributes of the same names."""
    names = list(inspect.signature(function).parameters)[2:]
    return function(y_true, y_pred, **{name: getattr(owner, name) for name in names if hasattr(owner, name)})


class _OfFunction(Loss):
    reduction: str | None
    _function: Any

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return call_with_options(type(self)._function, self, y_true, y_pred)


class FunctionLoss(Loss):
    """A user's function, as `compile` takes it."""

    fn: Any

    def call(self, y_true: Any, y_pred: Any) -> Any:
        both = tf.is_tensor(y_true) and tf.is_tensor(y_pred)
        return converted(self.fn)(*(same_rank(y_true, y_pred) if both else (y_true, y_pred)))


@paired
def mean_squared_error(y_true: Any, y_pred: Any) -> Any:
    """The mean of (y_true - y_pred) ** 2 over the last axis."""
    return tf.reduce_mean(tf.square(y_true - y_pred), -1)


@paired
def mean_absolute_error(y_true: Any, y_pred: Any) -> Any:
    """The mean of |y_true - y_pred| over the last axis."""
    return tf.reduce_mean(tf.abs(y_true - y_pred), -1)


@paired
def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Any:
    """The mean of 100 * |y_true - y_pred| / |y_true| over the last axis."""
    return 100 * tf.reduce_mean(tf.abs(y_true - y_pred) / tf.maximum(tf.abs(y_true), epsilon()), -1)


@paired
def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Any:
    """The mean squared error of log(1 + y)."""
    return mean_squared_error(*(tf.math.log1p(tf.maximum(y, epsilon())) for y in (y_true, y_pred)))


@paired
def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and linear from there."""
    error = tf.abs(y_true - y_pred)
    return tf.reduce_mean(tf.where(error <= delta, 0.5 * tf.square(error), delta * (error - delta / 2)), -1)


@paired
def log_cosh(y_true: Any, y_pred: Any) -> Any:
    """The mean of log(cosh(y_pred - y_true))."""
    error = y_pred - y_true
    return tf.reduce_mean(error + tf.nn.softplus(-2 * error) - math.log(2), -1)


@paired
def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Any:
    """Minus the cosine of the angle between the vectors."""
    return -tf.reduce_sum(tf.math.l2_normalize(y_true, axis) * tf.math.l2_normalize(y_pred, axis), axis)


@paired
def poisson(y_true: Any, y_pred: Any) -> Any:
    """The mean of y_pred - y_true * log(y_pred)."""
    return tf.reduce_mean(y_pred - y_true * tf.math.log(y_pred + epsilon()), -1)


@paired
def kl_divergence(y_true: Any, y_pred: Any) -> Any:
    """The sum of y_true * log(y_true / y_pred)."""
    p, q = (tf.clip_by_value(y, epsilon(), 1) for y in (y_true, y_pred))
    return tf.reduce_sum(p * tf.math.log(p / q), -1)


def _margins(y_true: Any, y_pred: Any) -> Any:
    signs = tf.where(tf.reduce_all((y_true == 0) | (y_true == 1)), 2 * y_true - 1, y_true)
    return tf.nn.relu(1 - signs * y_pred)


@paired
def hinge(y_true: Any, y_pred: Any) -> Any:
    """The mean of max(1 - y_true * y_pred, 0). Labels are -1 and 1, or 0 and 1."""
    return tf.reduce_mean(_margins(y_true, y_pred), -1)


@paired
def squared_hinge(y_true: Any, y_pred: Any) -> Any:
    """`hinge` with its terms squared."""
    return tf.reduce_mean(tf.square(_margins(y_true, y_pred)), -1)


@paired
def categorical_hinge(y_true: Any, y_pred: Any) -> Any:
    """By how much the true class fails to lead the best other one by 1."""
    return tf.nn.relu(tf.reduce_max((1 - y_true) * y_pred, -1) - tf.reduce_sum(y_true * y_pred, -1) + 1)


def _logits(y_pred: Any, from_logits: bool, activation: str) -> Any:
    """If the predictions come straight from the activation, its inputs."""
    kind, logits = getattr(y_pred, "_keras_logits", (None, None))
    return logits if kind == activation else y_pred if from_logits else None


def _clipped(probabilities: Any) -> Any:
    return tf.clip_by_value(probabilities, epsilon(), 1 - epsilon())


def _check_shapes(y_true: Any, y_pred: Any, advice: str) -> None:
    if not y_true.shape.is_compatible_with(y_pred.shape):
        raise ValueError(f"Labels of shape {y_true.shape} do not fit predictions of shape {y_pred.shape}. {advice}")


def _binary_terms(y_true: Any, y_pred: Any, from_logits: bool) -> Any:
    _check_shapes(y_true, y_pred, "A binary cross-entropy needs one label for each output.")
    if (logits := _logits(y_pred, from_logits, "sigmoid")) is not None:
        return tf.nn.sigmoid_cross_entropy_with_logits(y_true, logits)
    p = _clipped(y_pred)
    return -(y_true * tf.math.log(p) + (1 - y_true) * tf.math.log(1 - p))


def _smoothed(y_true: Any, amount: float, classes: Any) -> Any:
    return y_true * (1 - amount) + amount / tf.cast(classes, y_true.dtype) if amount else y_true


@paired
def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Any:
    """The mean cross-entropy of independent yes-or-no labels."""
    return tf.reduce_mean(_binary_terms(_smoothed(y_true, label_smoothing, 2), y_pred, from_logits), axis)


@paired
def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """`binary_crossentropy`, with each term scaled by the probability of being wrong to the power `gamma`."""
    y_true, p = _smoothed(y_true, label_smoothing, 2), tf.sigmoid(y_pred) if from_logits else y_pred
    terms = (y_true + p - 2 * y_true * p) ** gamma * _binary_terms(y_true, y_pred, from_logits)
    return tf.reduce_mean(terms * (y_true * alpha + (1 - y_true) * (1 - alpha) if apply_class_balancing else 1), axis)


@paired
def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Any:
    """The cross-entropy with labels that are one-hot, or any distribution."""
    _check_shapes(y_true, y_pred, "For labels that are class numbers, use sparse_categorical_crossentropy.")
    y_true = _smoothed(y_true, label_smoothing, tf.shape(y_true)[axis])
    if (logits := _logits(y_pred, from_logits, "softmax")) is not None:
        return tf.nn.softmax_cross_entropy_with_logits(y_true, logits, axis)
    return -tf.reduce_sum(y_true * tf.math.log(_clipped(y_pred / tf.reduce_sum(y_pred, axis, keepdims=True))), axis)


def class_numbers(y_true: Any, y_pred: Any) -> Any:
    """Labels as integers, with one axis less than the predictions."""
    labels = tf.cast(y_true, tf.int32)
    if labels.ndim == y_pred.ndim and labels.shape[-1] not in (1, None):
        raise ValueError(
            f"Labels of shape {labels.shape} are not class numbers for predictions of shape {y_pred.shape}. "
            "For one-hot labels, use the loss or the metric without `sparse` in its name."
        )
    return tf.squeeze(labels, -1) if labels.ndim == y_pred.ndim else labels


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, ignore_class: int | None = None, axis: int = -1
) -> Any:
    """The cross-entropy with labels that are class numbers. Those that equal `ignore_class` do not count."""
    y_pred = as_float(y_pred)
    logits = _logits(y_pred, from_logits, "softmax")
    logits = tf.math.log(_clipped(y_pred)) if logits is None else logits
    if axis not in (-1, logits.ndim - 1):
        logits = tf.transpose(logits, sorted(range(logits.ndim), key=lambda k: k == axis % logits.ndim))
    labels = class_numbers(y_true, logits)
    if ignore_class is None:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    counts = labels != ignore_class
    values = tf.where(counts, tf.nn.sparse_softmax_cross_entropy_with_logits(tf.where(counts, labels, 0), logits), 0)
    values._keras_mask = counts
    return values


def as_class(base: type, title: str, function: Any, first: Any = (), **defaults: Any) -> Any:
    """A subclass that computes `function`, and whose own arguments are that function's options."""
    options = {p.name: p.default for p in list(inspect.signature(function).parameters.values())[2:]}
    members = {"__module__": base.__module__, "__doc__": function.__doc__, "_function": function}
    members["__annotations__"] = dict.fromkeys([*first, *options], Any)
    return type(title, (base,), members | options | {"name": function.__name__} | defaults)


_loss = functools.partial(as_class, _OfFunction)
MeanSquaredError = _loss("MeanSquaredError", mean_squared_error)
MeanAbsoluteError = _loss("MeanAbsoluteError", mean_absolute_error)
MeanAbsolutePercentageError = _loss("MeanAbsolutePercentageError", mean_absolute_percentage_error)
MeanSquaredLogarithmicError = _loss("MeanSquaredLogarithmicError", mean_squared_logarithmic_error)
Huber = _loss("Huber", huber, name="huber_loss")
LogCosh = _loss("LogCosh", log_cosh)
CosineSimilarity = _loss("CosineSimilarity", cosine_similarity)
Poisson = _loss("Poisson", poisson)
KLDivergence = _loss("KLDivergence", kl_divergence)
Hinge = _loss("Hinge", hinge)
SquaredHinge = _loss("SquaredHinge", squared_hinge)
CategoricalHinge = _loss("CategoricalHinge", categorical_hinge)
BinaryCrossentropy = _loss("BinaryCrossentropy", binary_crossentropy)
BinaryFocalCrossentropy = _loss("BinaryFocalCrossentropy", binary_focal_crossentropy)
CategoricalCrossentropy = _loss("CategoricalCrossentropy", categorical_crossentropy)
SparseCategoricalCrossentropy = _loss(
    "SparseCategoricalCrossentropy", sparse_categorical_crossentropy, first=["from_logits", "ignore_class", "reduction"]
)

mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
msle = MSLE = mean_squared_logarithmic_error
kld = KLD = kl_divergence
bce, logcosh = binary_crossentropy, log_cosh
