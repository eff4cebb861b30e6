"""The TensorFlow form of each primitive and the meaning of each TensorFlow op, side by side by family.

What `saves` writes is stored data: a later release may write something else, but must go on loading it.
An attribute that starts with an underscore is ours alone, and TensorFlow passes over it.
"""

from tensorgraph.savedmodel.forms import (  # noqa: F401
    arrays,
    composed,
    control,
    custom,
    elementwise,
    gradients,
    images,
    indexing,
    linalg,
    lists,
    parsing,
    random,
    reductions,
    shapes,
    sparse,
    state,
    strings,
    tables,
    text,
    windows,
)
