"""Settings, and the numbering of automatic names."""

import collections
import itertools
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import one_of, snake_case

__all__ = [
    "backend", "clear_session", "epsilon", "floatx", "get_value", "image_data_format", "set_floatx", "set_value",
]  # fmt: skip
__getattr__ = absent(__name__)

_counters: dict[str, Any] = collections.defaultdict(itertools.count)
_floatx = "float32"


def automatic_name(kind: str) -> str:
    """For "Dense", first "dense" and then "dense_1"."""
    name = snake_case(kind)
    return f"{name}_{number}" if (number := next(_counters[name])) else name


def clear_session(free_memory: bool = True) -> None:
    """Starts the numbers in automatic names again. There is no other global state."""
    _counters.clear()


def backend() -> str:
    """The API that layers can be written in."""
    return "tensorflow"


def epsilon() -> float:
    """The small number that keeps losses from dividing by zero."""
    return 1e-7


def floatx() -> str:
    """The dtype of new layers, losses and metrics."""
    return _floatx


def set_floatx(value: str) -> None:
    """Changes `floatx`."""
    global _floatx
    _floatx = one_of("floatx", value, "bfloat16", "float16", "float32", "float64")


def image_data_format() -> str:
    """The layout of images, unless a layer is given another."""
    return "channels_last"


def get_value(x: Any) -> Any:
    """The value of a variable, in NumPy."""
    return x.numpy() if tf.is_tensor(x) else x


def set_value(x: Any, value: Any) -> None:
    """Assigns to a variable."""
    x.assign(np.asarray(value))
