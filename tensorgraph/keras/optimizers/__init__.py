"""Optimizers, which are also `tf.optimizers`."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import family, serialize
from tensorgraph.keras.optimizers import schedules
from tensorgraph.keras.optimizers.ftrl import Ftrl
from tensorgraph.keras.optimizers.optimizer import Optimizer
from tensorgraph.keras.optimizers.rules import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop

__all__ = [
    "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Ftrl", "Optimizer", "RMSprop", "deserialize", "get",
    "schedules", "serialize",
]  # fmt: skip
__getattr__ = absent(__name__)
get, deserialize = family(__name__)
