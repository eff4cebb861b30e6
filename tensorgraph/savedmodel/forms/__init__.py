"""The TensorFlow form of each primitive and the meaning of each TensorFlow op, side by side by family.

What `saves` writes is stored data: a later release may write something else, but must go on loading it.
An attribute that starts with an underscore is ours alone, and TensorFlow passes over it.
"""

from tensorgraph.savedmodel.forms import (  # noqa: F401
    composed,
    control,
    elementwise,
    indexing,
    linalg,
    lists,
    parsing,
    reductions,
    shapes,
    state,
    strings,
    tables,
    windows,
)
