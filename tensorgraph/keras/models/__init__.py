"""Models, and saving and loading them."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras.models.files import load_model
from tensorgraph.keras.models.files import save as save_model
from tensorgraph.keras.models.model import Model, Sequential, clone_model, model_from_json

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]
__getattr__ = absent(__name__)
