"""Activation functions."""

from typing import Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import family, serialize

__all__ = [
    "celu", "deserialize", "elu", "exponential", "gelu", "get", "hard_sigmoid", "hard_silu", "hard_swish", "leaky_relu",
    "linear", "log_sigmoid", "log_softmax", "mish", "relu", "relu6", "selu", "serialize", "sigmoid", "silu", "softmax",
    "softplus", "softsign", "swish", "tanh",
]  # fmt: skip
__getattr__ = absent(__name__)
_get, deserialize = family(__name__)


def get(identifier: Any) -> Any:
    """The function for a name. None is `linear`, and a function or a layer stands for itself."""
    return linear if identifier is None else _get(identifier)


def _from_logits(probabilities: Any, logits: Any, kind: str) -> Any:
    """Cross-entropies go back to the logits, which have lost no digits."""
    probabilities._keras_logits = kind, logits
    return probabilities


def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 over one axis or several."""
    x = tf.convert_to_tensor(x)
    if isinstance(axis, list | tuple):
        return tf.exp(x - tf.reduce_logsumexp(x, axis, keepdims=True))
    return _from_logits(tf.nn.softmax(x, axis), x, "softmax") if axis == -1 else tf.nn.softmax(x, axis)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    x = tf.convert_to_tensor(x)
    return _from_logits(tf.sigmoid(x), x, "sigmoid")


def relu(x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Any:
    """x above the threshold, up to `max_value`, and negative_slope * (x - threshold) below it."""
    x = tf.convert_to_tensor(x)
    y = tf.where(x > threshold, x, negative_slope * (x - threshold)) if negative_slope or threshold else tf.nn.relu(x)
    return y if max_value is None else tf.minimum(y, max_value)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Any:
    """x where it is positive, and negative_slope * x elsewhere."""
    return tf.nn.leaky_relu(x, negative_slope)


def elu(x: Any, alpha: float = 1.0) -> Any:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    y = tf.nn.elu(x)
    return y if alpha == 1 else tf.where(y > 0, y, alpha * y)


def celu(x: Any, alpha: float = 1.0) -> Any:
    """alpha * elu(x / alpha)."""
    return alpha * tf.nn.elu(tf.divide(x, alpha))


def gelu(x: Any, approximate: bool = False) -> Any:
    """x times the normal distribution function of x."""
    return tf.nn.gelu(x, approximate)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """The logarithm of softmax."""
    return tf.nn.log_softmax(x, axis)


def linear(x: Any) -> Any:
    """x itself."""
    return x


def hard_sigmoid(x: Any) -> Any:
    """x / 6 + 1 / 2, held between 0 and 1."""
    return tf.nn.relu6(tf.add(x, 3)) / 6


def hard_silu(x: Any) -> Any:
    """x * hard_sigmoid(x)."""
    return hard_sigmoid(x) * x


def mish(x: Any) -> Any:
    """x * tanh(softplus(x))."""
    return tf.tanh(tf.nn.softplus(x)) * x


def _renamed(name: str, op: Any) -> Any:
    """An op as a function of this module, which is how configs name it."""

    def activation(x: Any) -> Any:
        return op(x)

    activation.__name__, activation.__qualname__, activation.__doc__ = name, name, op.__doc__
    return activation


exponential, log_sigmoid = _renamed("exponential", tf.exp), _renamed("log_sigmoid", tf.math.log_sigmoid)
relu6, selu, silu, softplus, softsign, tanh = (
    _renamed(name, getattr(tf.nn, name)) for name in "relu6 selu silu softplus softsign tanh".split()
)
swish, hard_swish = silu, hard_silu
