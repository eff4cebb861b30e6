"""What TensorFlow 2 kept of TensorFlow 1 for variables."""

from tensorgraph.compat import v1
from tensorgraph.graph.absent import absent

__all__ = ["v1"]
__getattr__ = absent(__name__)
