"""The version of this package."""

from tensorgraph.graph.absent import absent

VERSION = "0.3.0"

__all__ = ["VERSION"]
__getattr__ = absent(__name__)
