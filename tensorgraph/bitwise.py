"""`tf.bitwise`: ops on the bits of integers."""

from tensorgraph.graph.absent import absent
from tensorgraph.ops.elementwise import bitwise_and, bitwise_or, bitwise_xor, invert, left_shift, right_shift

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]
__getattr__ = absent(__name__)
