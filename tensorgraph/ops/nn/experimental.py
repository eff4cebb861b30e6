"""`tf.nn.experimental`."""

from tensorgraph.graph.absent import absent
from tensorgraph.ops.nn.layers import general_dropout, stateless_dropout

__all__ = ["general_dropout", "stateless_dropout"]
__getattr__ = absent("tensorgraph.nn.experimental")
