"""Variables and random state."""

from typing import Any

from tensorgraph.graph.dtypes import DType, int32, int64, uint32, uint64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import random, variables, views
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import number, op, ops, saves, vector
from tensorgraph.savedmodel.importing import loads, size_of, sizes_of, unsupported

PHILOX = 1  # TensorFlow's number for the algorithm.


@saves(variables.ReadVariable)
def save_read(primitive: variables.ReadVariable, handle: Tensor) -> Tensor:
    return op("ReadVariableOp", handle, _output_shapes=[handle.spec.element.shape])


@saves(variables.AssignVariable)
def save_assign(primitive: variables.AssignVariable, handle: Tensor, value: Tensor) -> list[Tensor]:
    declared = handle.spec.element
    return ops(
        "AssignVariableOp", handle, value if declared.covers(value.spec) else views.ensure_shape(value, declared.dims)
    )


loads("ReadVariableOp", pure=False)(lambda handle: variables.read(handle))
loads("AssignVariableOp", pure=False)(lambda handle, value: variables.assign(handle, value))
loads("AssignAddVariableOp", pure=False)(lambda handle, x: variables.assign(handle, variables.read(handle) + x))
loads("AssignSubVariableOp", pure=False)(lambda handle, x: variables.assign(handle, variables.read(handle) - x))


@saves(random.ReadAndSkip)
def save_skip(primitive: random.ReadAndSkip, handle: Tensor, count: Any) -> Tensor:
    return op("RngReadAndSkip", handle, number(PHILOX, int32), number(count, uint64))


@saves(random.Philox)
def save_philox(primitive: random.Philox, state: Tensor, blocks: Any) -> Tensor:
    words = ew.Bitcast(uint64)(state)
    key, counter = views.slice_axis(words, 0, 2, 1), views.slice_axis(words, 0, 0, 2)
    return op("StatelessRandomUniformFullIntV2", vector([blocks, 4]), key, counter, number(PHILOX, int32))


def _check_philox(algorithm: Tensor) -> None:
    if static(algorithm) != PHILOX:
        raise unsupported("a random generator other than Philox")


@loads("RngReadAndSkip", pure=False)
def skip(handle: Tensor, algorithm: Tensor, count: Tensor) -> Tensor:
    _check_philox(algorithm)
    return random.ReadAndSkip()(handle, size_of(count))


@loads("StatelessRandomUniformFullIntV2")
def random_words(shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, *, dtype: DType = uint64) -> Tensor:
    _check_philox(algorithm)
    sizes = sizes_of(shape)
    if dtype is not uint32 or len(sizes) != 2 or static(sizes[1]) != 4:
        raise unsupported(f"StatelessRandomUniformFullIntV2 of {dtype.name}")
    state = views.Concat(0)(views.slice_axis(counter, 0, 0, 2), views.slice_axis(key, 0, 0, 1))
    return random.Philox()(ew.Bitcast(int64)(state), sizes[0])
