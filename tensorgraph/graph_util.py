"""Running a GraphDef, such as a frozen graph."""

from tensorgraph.graph.absent import absent
from tensorgraph.savedmodel.graphdefs import import_graph_def

__all__ = ["import_graph_def"]
__getattr__ = absent(__name__)
