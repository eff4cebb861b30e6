"""The names that Keras has for saving and loading."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import custom_object_scope, get_custom_objects, register_keras_serializable
from tensorgraph.keras.configs import deserialize as deserialize_keras_object
from tensorgraph.keras.configs import serialize as serialize_keras_object
from tensorgraph.keras.models import load_model, save_model

__all__ = [
    "custom_object_scope", "deserialize_keras_object", "get_custom_objects", "load_model",
    "register_keras_serializable", "save_model", "serialize_keras_object",
]  # fmt: skip
__getattr__ = absent(__name__)
