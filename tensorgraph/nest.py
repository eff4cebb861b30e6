"""`tf.nest`: nested lists, tuples and dicts."""

from tensorgraph.graph.absent import absent
from tensorgraph.graph.nest import assert_same_structure, flatten, is_nested, map_structure, pack_sequence_as

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]
__getattr__ = absent(__name__)
