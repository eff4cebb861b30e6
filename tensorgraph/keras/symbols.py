"""The placeholders of the functional API, and the record of each call of a layer on them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import tensorgraph as tf
from tensorgraph.keras.backend import automatic_name


class KerasTensor:
    """Stands for a tensor while a functional model is put together. `keras.ops` gives it operators."""

    __array_ufunc__ = None  # NumPy then leaves `array + x` to us.

    def __init__(self, shape: Any, dtype: Any = "float32", name: str | None = None) -> None:
        self.shape: Any = None if tf.TensorShape(shape).rank is None else tuple(tf.TensorShape(shape))
        self.dtype, self.name = tf.as_dtype(dtype).name, name or automatic_name("KerasTensor")
        self.origin: Any = None  # The Call that made it.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self!r} has no value, so only layers, operators and keras.ops take it. "
            "Put other code in a Lambda layer, or in the call method of a layer of your own."
        )

    __array__ = __bool__ = __iter__ = _no_value

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


def symbols_in(structure: Any) -> list[KerasTensor]:
    return [leaf for leaf in tf.nest.flatten(structure) if isinstance(leaf, KerasTensor)]


def substituted(structure: Any, values: dict[KerasTensor, Any]) -> Any:
    """The structure with, for each placeholder, its value."""
    return tf.nest.map_structure(lambda x: values[x] if isinstance(x, KerasTensor) else x, structure)


def infer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Placeholders for what a function would return. It is traced, and nothing is computed."""
    symbols, results = symbols_in((args, kwargs)), []

    def run(*tensors: Any) -> None:
        given, named = substituted((args, kwargs), dict(zip(symbols, tensors)))
        results.append(function(*given, **named))

    with tf.init_scope():
        tf.function(run).get_concrete_function(*[tf.TensorSpec(x.shape, x.dtype) for x in symbols])
    return tf.nest.map_structure(lambda y: KerasTensor(y.shape, y.dtype) if tf.is_tensor(y) else y, results[-1])


@dataclasses.dataclass(eq=False)
class Call:
    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: Any

    def __post_init__(self) -> None:
        self.inputs = symbols_in((self.args, self.kwargs))
        for output in symbols_in(self.outputs):
            output.origin = self
