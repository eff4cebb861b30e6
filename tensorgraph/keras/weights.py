"""What layers, metrics and optimizers all do with their variables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras import initializers


def new_variable(shape: Any, initializer: Any, dtype: Any, **options: Any) -> Any:
    shape = tf.TensorShape(shape)
    if not shape.is_fully_defined():
        raise ValueError(f"Every size of a weight must be known, but {options.get('name')} has the shape {shape}.")
    with tf.init_scope():
        value = tf.cast(initializers.get(initializer)(tuple(shape), dtype=tf.as_dtype(dtype).name), dtype)
    variable = tf.Variable(value, shape=shape, **options)
    variable._name = options["name"] or variable.name  # Keras has no ":0", and no scope.
    return variable


def distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())


def assign_all(variables: Sequence[Any], values: Sequence[Any], owner: str) -> None:
    """Assigns every value, or raises and assigns none."""
    if len(values) != len(variables):
        raise ValueError(f"{owner} has {len(variables)} weights, but got {len(values)}. Has it been built?")
    for k, (variable, value) in enumerate(zip(variables, values)):
        if variable.shape != np.shape(value):
            name = getattr(variable, "path", variable.name)
            raise ValueError(f"Weight {k} of {owner}, {name}, has shape {variable.shape}, not {np.shape(value)}.")
    for variable, value in zip(variables, [tf.cast(value, v.dtype) for v, value in zip(variables, values)]):
        variable.assign(value)
