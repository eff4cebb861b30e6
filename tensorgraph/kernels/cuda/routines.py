"""The kernels that are not nests of the program: scans and sorting, which go in passes, and calls of libraries."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.kernels import loader, settings
from tensorgraph.kernels.cuda import cublas, cudnn
from tensorgraph.kernels.cuda.arrays import DeviceArray
from tensorgraph.kernels.cuda.nests import Launch, render
from tensorgraph.kernels.cuda.products import WAYS
from tensorgraph.kernels.cuda.source import Geometry, Source, type_name
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer, Part, Shape
from tensorgraph.loops.expr import Expr, as_index
from tensorgraph.loops.nest import Nest, Stage

RADIX = 8  # Each pass of a scan reaches back so many times as far as the one before.

# Merges sorted runs in pairs. Each element finds its place by bisecting the other run.
_MERGE = """\
def kernel(out, order, x, count, length, run, descending):
    at = i64(cuda.blockIdx.x) * i64(cuda.blockDim.x) + i64(cuda.threadIdx.x)
    while at < count:
        i = at % length
        start, within = at - i, i % (2 * run)
        left = within < run
        mine = i64(order[at]) if run > 1 else i
        key = x[start + mine]
        first = min(i - within + run, length) if left else i - within
        low, high = first, min(first + run, length)
        while low < high:
            middle = (low + high) >> 1
            other = x[start + (i64(order[start + middle]) if run > 1 else middle)]
            a, b = (other, key) if left != (descending != 0) else (key, other)
            if ((a < b) | ((b != b) & (a == a))) == left:
                low = middle + 1
            else:
                high = middle
        out[at - within + within % run + low - first] = i32(mine)
        at += i64(cuda.gridDim.x) * i64(cuda.blockDim.x)
"""


def _logaddexp(a: Expr, b: Expr) -> Expr:
    """Two infinities that are equal have no difference."""
    gap = scalar.select(scalar.eq(a, b), 0, scalar.neg(scalar.apply("abs", scalar.sub(a, b))))
    return scalar.add(scalar.apply("max", a, b), scalar.apply("log1p", scalar.apply("exp", gap)))


@functools.cache
def _scan_pass(op: str, dtype: DType, reverse: int, geometry: Geometry) -> tuple[Launch, list[Buffer]]:
    """Combines each element with those that lie multiples of a distance before it."""
    numbers = [Buffer(int64, (), order=k) for k in range(4)]
    *shape, distance = (as_index(Expr("size", int64, number[()])) for number in numbers)
    out, x = Buffer(dtype, shape, order=4), Buffer(dtype, shape, order=5)
    combine = _logaddexp if op == "logaddexp" else functools.partial(scalar.apply, op)

    def writes(index: Shape) -> list[tuple[Shape, Expr]]:
        total = x[index]
        for k in range(1, RADIX):
            there = index[1] + (k if reverse else -k) * distance
            total = scalar.when(scalar.inside(there, shape[1]), combine(x[index[0], there, index[2]], total), total)
        return [(index, total)]

    with loader.lock:
        [launch] = render(Nest([Stage.of(out, Part(tuple(shape), writes))]), geometry, numbers)
    return launch, [out, x, *numbers]


def _passes(run: Any, out: DeviceArray, first: int, length: int, radix: int) -> Iterator[tuple[int, int, int]]:
    """The target, the source and the reach of each pass, so that the last one fills `out`."""
    reaches = [1]
    while reaches[-1] * radix < length:
        reaches.append(reaches[-1] * radix)
    spare = run.empty(out.shape, out.dtype) if len(reaches) > 1 else out
    targets = [(out, spare)[k % 2].address for k in reversed(range(len(reaches)))]
    yield from zip(targets, [first, *targets], reaches)  # The spare array lives for as long as this does.


def scan(op: str, run: Any, out: DeviceArray, inputs: Sequence[DeviceArray], numbers: Sequence[int]) -> None:
    *shape, reverse = numbers
    launch, buffers = _scan_pass(op, out.dtype, reverse, run.gpu.geometry)
    for target, source, distance in _passes(run, out, inputs[0].address, shape[1], RADIX):
        given = dict(zip(buffers, [target, source, *shape, distance]))
        run.issue(run.gpu.launch(launch.source, [given[buffer] for buffer in launch.buffers], math.prod(shape)))


def argsort(run: Any, out: DeviceArray, inputs: Sequence[DeviceArray], numbers: Sequence[int]) -> None:
    (rows, length, descending), [x] = numbers, inputs
    merge = Source(_MERGE, ("i32*", "i32*", type_name(x.dtype) + "*", *["i64"] * 4))
    for target, source, reach in _passes(run, out, 0, length, 2):
        arguments = [target, source, x.address, rows * length, length, reach, descending]
        run.issue(run.gpu.launch(merge, arguments, rows * length))


def gemm(run: Any, out: DeviceArray, inputs: Sequence[DeviceArray], numbers: Sequence[int]) -> None:
    run.issue(cublas.gemm(run.gpu, out.dtype, out.address, inputs[0].address, inputs[1].address, numbers))


def convolve(way: str, run: Any, out: DeviceArray, inputs: Sequence[DeviceArray], numbers: Sequence[int]) -> None:
    if not all(map(math.prod, cudnn.shapes(numbers)[:3])):
        return run.issue(run.gpu.clear(out.address, out.nbytes))
    plan = cudnn.planned(run.gpu, way, out.dtype, tuple(numbers), settings.tensor_float_32_execution_enabled())
    workspace = run.empty([-(-plan.workspace_bytes // 8)], int64)
    run.issue(plan.command(out.address, inputs[0].address, inputs[1].address, workspace.address))


# Each takes the run, a result that is not empty, the inputs and the numbers.
ROUTINES: dict[str, Callable[..., None]] = {"argsort": argsort, "gemm": gemm}
ROUTINES |= {f"scan_{op}": functools.partial(scan, op) for op in ("add", "mul", "logaddexp")}
ROUTINES |= {way: functools.partial(convolve, way) for way, _ in WAYS.values()}
