"""Export to ONNX, for other runtimes to run. TensorFlow has no such module."""

from tensorgraph.graph.absent import absent
from tensorgraph.savedmodel.onnx.export import export

__all__ = ["export"]
__getattr__ = absent(__name__)
