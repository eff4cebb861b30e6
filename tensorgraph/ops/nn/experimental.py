"""`tf.nn.experimental`."""

from tensorgraph.ops.nn.layers import general_dropout, stateless_dropout

__all__ = ["general_dropout", "stateless_dropout"]
