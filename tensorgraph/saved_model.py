"""Whole models on disk, in TensorFlow's SavedModel format."""

from tensorgraph.graph.absent import absent
from tensorgraph.savedmodel.assets import Asset
from tensorgraph.savedmodel.load import LoadOptions, contains_saved_model, load
from tensorgraph.savedmodel.save import SaveOptions, save
from tensorgraph.savedmodel.serving import SERVING
from tensorgraph.savedmodel.signatures import DEFAULT_SERVING_SIGNATURE_DEF_KEY

__all__ = [
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY",
    "SERVING",
    "Asset",
    "LoadOptions",
    "SaveOptions",
    "contains_saved_model",
    "load",
    "save",
]
__getattr__ = absent(__name__)
