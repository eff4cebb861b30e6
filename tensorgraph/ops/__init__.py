"""The public ops, written as compositions of primitives."""

# These install the operators and the indexing of tensors, and the methods of variables that are made of ops.
from tensorgraph import primitives  # noqa: F401
from tensorgraph.eager import devices  # noqa: F401  (It chooses the default device.)
from tensorgraph.ops import assignment, indexing  # noqa: F401
