"""What TensorFlow keeps under `experimental`."""

from tensorgraph.data.iterator import Optional
from tensorgraph.experimental import dlpack
from tensorgraph.graph.absent import absent

__all__ = ["Optional", "dlpack"]
__getattr__ = absent(__name__)
