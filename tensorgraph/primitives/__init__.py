"""The closed set of ops: a file for each family, and each op with all of its rules."""

# These install the operators and the hooks that the rules of the others are written with.
from tensorgraph.primitives import operators, stacking  # noqa: F401
