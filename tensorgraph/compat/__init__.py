"""What TensorFlow 2 kept of TensorFlow 1 for variables."""

from tensorgraph.compat import v1

__all__ = ["v1"]
