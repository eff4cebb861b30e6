"""What TensorFlow keeps under `experimental`."""

from tensorgraph.data.iterator import Optional
from tensorgraph.experimental import dlpack

__all__ = ["Optional", "dlpack"]
