"""Custom ops. A file holds only their names, and the program that loads it must define them."""

from collections.abc import Sequence

from tensorgraph.extend.ops import Custom, get_op
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import InvalidArgumentError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.savedmodel.exporting import Unsaveable, library, ops, saves
from tensorgraph.savedmodel.importing import loads

KIND = "TensorgraphCustomOp"


@saves(Custom)
def save_custom(primitive: Custom, *args: Tensor) -> list[Tensor]:
    if (name := primitive.name) == "<lambda>":  # Any other lambda would be taken for it.
        raise Unsaveable("a custom op is saved by its name, and a lambda has none. Give it a `name`")
    if get_op(name) is not primitive.op:
        raise Unsaveable(
            f"its custom op is not the latest one called {name!r}, which is the one that would be loaded. "
            "Give each op its own `name`, or trace the function again"
        )
    library().custom_ops.add(name)
    return ops(KIND, *args, custom_op=name)


@loads(KIND, pure=False)
def load_custom(*args: Tensor, custom_op: str, Tout: Sequence[DType]) -> Sequence[Tensor]:
    results = get_op(custom_op)(*args)
    results = results if isinstance(results, tuple) else [results]
    if (found := [y.dtype for y in results]) != Tout:
        problem = f"The custom op {custom_op!r} gives {found} here, but it gave {Tout} when the model was saved."
        raise InvalidArgumentError(None, None, problem)
    return results
