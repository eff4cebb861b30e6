"""What TensorFlow keeps under `experimental`."""

from tensorgraph.experimental import dlpack

__all__ = ["dlpack"]
