"""Classifier, and how a user's model is called on a batch."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorgraph as tf
from tensorgraph.training.reporter import report


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # A built-in.
        return {}


def call(function: Callable[..., Any], training: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, with AutoGraph, and tells it the mode if it takes `training` or NNabla's `test`."""
    names = _parameters(function)
    is_layer = callable(getattr(function, "call", None))  # It takes `training` among any keywords.
    own = _parameters(function.call) if is_layer else names  # type: ignore[attr-defined]
    if "training" in [name for name, p in own.items() if p.kind is p.POSITIONAL_OR_KEYWORD][: len(args)]:
        raise TypeError(
            f"{function!r} would take one of a batch's {len(args)} parts as its argument `training`. A target takes "
            "the inputs and the labels and gives a loss, as Classifier(model) does. Several inputs go in one tuple."
        )
    if "training" in names or (is_layer and any(p.kind is p.VAR_KEYWORD for p in names.values())):
        kwargs["training"] = training
    elif "test" in names:
        kwargs["test"] = not training
    return _converted(function)(*args, **kwargs)


def _converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if tf.executing_eagerly() else tf.autograph.to_graph(function)


def call_on_batch(function: Callable[..., Any], training: bool, batch: tuple[Any, ...]) -> Any:
    """A batch that is one dict gives the keyword arguments."""
    if len(batch) == 1 and isinstance(batch[0], Mapping):
        return call(function, training, **batch[0])
    return call(function, training, *batch)


def _classes(y: tf.Tensor, t: Any) -> tf.Tensor:
    """The labels without an axis of size one at their end."""
    t = tf.convert_to_tensor(t)
    if not t.dtype.is_integer:
        advice = "Cast them to int32, or for another kind of target give Classifier a lossfun and accfun=None."
        raise TypeError(f"Labels are the numbers of classes, but these are {t.dtype.name}. {advice}")
    return tf.squeeze(t, -1) if t.shape.rank == y.shape.rank and t.shape[-1] == 1 else t


def softmax_cross_entropy(y: tf.Tensor, t: Any) -> tf.Tensor:
    kind, logits = getattr(y, "_keras_logits", (None, y))  # Of a Keras model that ends in a softmax.
    return tf.nn.sparse_softmax_cross_entropy_with_logits(_classes(y, t), logits if kind == "softmax" else y)


def accuracy(y: tf.Tensor, t: Any) -> tf.Tensor:
    return tf.cast(tf.argmax(y, -1) == tf.cast(_classes(y, t), tf.int64), tf.float32)


def _mean(measure: Callable[..., Any], y: Any, t: Any) -> tf.Tensor:
    labels_first = next(iter(_parameters(measure)), None) in ("y_true", "labels")  # As in Keras and tf.nn.
    return tf.reduce_mean(_converted(measure)(t, y) if labels_first else _converted(measure)(y, t))


class Classifier(tf.Module):
    """Makes a loss of any callable that gives logits, and reports `loss` and `accuracy`.

    `lossfun` and `accfun` take the prediction and the labels, and their results are averaged. `label_key` is the
    position or the name of the labels in a batch. The rest of the batch goes to `predictor`.
    """

    def __init__(
        self,
        predictor: Callable[..., Any],
        lossfun: Callable[..., Any] = softmax_cross_entropy,
        accfun: Callable[..., Any] | None = accuracy,
        label_key: int | str = -1,
    ) -> None:
        super().__init__(name="classifier")
        if not callable(predictor):
            raise TypeError(f"Classifier needs a model or a function to call, but got {predictor!r}.")
        self.predictor, self.lossfun, self.accfun, self.label_key = predictor, lossfun, accfun, label_key
        self.compute_accuracy = accfun is not None

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """The predictor's own say comes first, since it may have frozen layers."""
        return tuple(getattr(self.predictor, "trainable_variables", super().trainable_variables))

    def __call__(self, *args: Any, training: bool = False, **kwargs: Any) -> tf.Tensor:
        inputs = list(args)
        try:
            t = kwargs.pop(self.label_key) if isinstance(self.label_key, str) else inputs.pop(self.label_key)
        except LookupError:
            found = f"the keys {list(kwargs)}" if kwargs else f"{len(args)} parts"
            raise ValueError(f"The label_key is {self.label_key!r}, but a batch has {found}.") from None
        if not (inputs or kwargs):
            raise ValueError("Classifier needs batches of inputs and labels, such as (x, y), but got one part.")
        y = call(self.predictor, training, *inputs, **kwargs)
        loss = sum(getattr(self.predictor, "losses", ()), _mean(self.lossfun, y, t))
        report({"loss": loss}, self)
        if self.compute_accuracy and self.accfun is not None:
            report({"accuracy": _mean(self.accfun, y, t)}, self)
        return loss
