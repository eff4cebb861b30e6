"""Top-level names: products and norms."""

from tensorgraph.ops.linalg.norms import norm
from tensorgraph.ops.linalg.products import einsum, matmul, tensordot

__all__ = ["einsum", "matmul", "norm", "tensordot"]
