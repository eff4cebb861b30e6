"""Convolutions by cuDNN."""

import contextlib
import ctypes
import functools
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, float32, float64
from tensorgraph.graph.errors import InternalError, UnimplementedError
from tensorgraph.kernels.cuda.cublas import one_and_zero, require_int32
from tensorgraph.kernels.cuda.gpu import Command, Gpu
from tensorgraph.kernels.cuda.libraries import Algorithm, C, Cudnn, made
from tensorgraph.kernels.cuda.products import channels_last

MOST_WORKSPACE = 2**30  # Bytes, unless no algorithm does with less.
_TYPES = {"float16": C.CUDNN_DATA_HALF, "bfloat16": C.CUDNN_DATA_BFLOAT16}
_TYPES |= {"float32": C.CUDNN_DATA_FLOAT, "float64": C.CUDNN_DATA_DOUBLE}
# The order of each direction's operands and result, and its algorithms but for FFT and Winograd, which lose digits.
_WAYS = {
    "Forward": ("xwy", "FWD_ALGO_"),
    "BackwardData": ("wyx", "BWD_DATA_ALGO_"),
    "BackwardFilter": ("xyw", "BWD_FILTER_ALGO_"),
}


@functools.cache
def _opened(gpu: Gpu) -> tuple[Cudnn, int]:
    library = Cudnn(gpu.platform.library("cudnn"))
    return library, made(library.cudnnCreate)


def _ints(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int * len(numbers))(*numbers)


def shapes(numbers: Sequence[int]) -> list[Sequence[int]]:
    """Of the input, the filter and the output, and then the padding, the strides and the dilations."""
    rank = len(numbers) // 6 + 1
    ends = [0, rank, 2 * rank, *range(3 * rank, len(numbers) + 1, rank - 2)]
    return [numbers[start:end] for start, end in itertools.pairwise(ends)]


class Convolution:
    """The descriptors and the algorithm for one direction and shape."""

    def __init__(self, gpu: Gpu, way: str, dtype: DType, numbers: tuple[int, ...], tensor_float_32: bool) -> None:
        self.gpu, self.way, self.dtype, self.numbers = gpu, way, dtype, numbers
        self.library, self.handle = library, _ = _opened(gpu)
        x, w, y, padding, strides, dilations = shapes(numbers)
        require_int32("the number of elements in a convolution's tensors", *map(math.prod, (x, w, y)))
        last, extra = channels_last(dtype, len(x)), [1] * (len(x) == 3)  # cuDNN wants at least two axes of space.
        described = {
            name: self._image(shape[0], [*extra, *shape[1:-1]], shape[-1], last) for name, shape in [("x", x), ("y", y)]
        }
        described["w"], sizes = self._descriptor("Filter"), [w[-1], w[-2], *extra, *w[:-2]]
        layout = C.CUDNN_TENSOR_NHWC if last else C.CUDNN_TENSOR_NCHW
        library.cudnnSetFilterNdDescriptor(described["w"], _TYPES[dtype.name], layout, len(sizes), _ints(sizes))
        self.sliding = sliding = self._descriptor("Convolution")
        arrays = map(_ints, [[*[0] * len(extra), *padding], [*extra, *strides], [*extra, *dilations]])
        compute = C.CUDNN_DATA_DOUBLE if dtype is float64 else C.CUDNN_DATA_FLOAT
        library.cudnnSetConvolutionNdDescriptor(sliding, len(sizes) - 2, *arrays, C.CUDNN_CROSS_CORRELATION, compute)
        library.cudnnSetConvolutionGroupCount(sliding, x[-1] // w[-2])
        exact = C.CUDNN_FMA_MATH if dtype is float32 and not tensor_float_32 else C.CUDNN_DEFAULT_MATH
        library.cudnnSetConvolutionMathType(sliding, C.CUDNN_TENSOR_OP_MATH if dtype.size == 2 else exact)
        self.described = [described[name] for name in _WAYS[way][0]]
        with gpu.lock:
            self.algorithm, self.workspace_bytes = self._choose()

    def _descriptor(self, kind: str) -> int:
        descriptor = made(getattr(self.library, f"cudnnCreate{kind}Descriptor"))
        weakref.finalize(self, getattr(self.library, f"cudnnDestroy{kind}Descriptor"), descriptor).atexit = False
        return descriptor

    def _image(self, batch: int, space: list[int], channels: int, last: bool) -> int:
        """cuDNN lists the channels second, wherever the strides put them."""
        stored = [batch, *space, channels] if last else [batch, channels, *space]
        strides = [math.prod(stored[axis + 1 :]) for axis in range(len(stored))]
        strides = [strides[0], strides[-1], *strides[1:-1]] if last else strides
        descriptor, sizes = self._descriptor("Tensor"), _ints([batch, channels, *space])
        self.library.cudnnSetTensorNdDescriptor(descriptor, _TYPES[self.dtype.name], len(sizes), sizes, _ints(strides))
        return descriptor

    def _choose(self) -> tuple[int, int]:
        """The first in cuDNN's ranking that works, and if there is one, that gives the same bits in every run."""
        self.library.cudnnSetStream(self.handle, None)
        problem = (self.handle, *self.described[:2], self.sliding, self.described[2])
        ranked, count, size = (Algorithm * 16)(), ctypes.c_int(), ctypes.c_uint64()
        rank = getattr(self.library, f"cudnnGetConvolution{self.way}Algorithm_v7")
        rank(*problem, len(ranked), ctypes.byref(count), ranked)
        direct = [value for name, value in C.__members__.items() if _WAYS[self.way][1] in name]
        usable: list[tuple[Any, int, int, int]] = []
        for found in ranked[: count.value]:
            if not found.status and found.algo in direct:
                with contextlib.suppress(InternalError):  # Not with this type of math.
                    measure = getattr(self.library, f"cudnnGetConvolution{self.way}WorkspaceSize")
                    measure(*problem, found.algo, ctypes.byref(size))
                    drawbacks = found.determinism != C.CUDNN_DETERMINISTIC, size.value > MOST_WORKSPACE
                    usable.append((drawbacks, len(usable), found.algo, size.value))
        if not usable:
            x, w, *_ = map(list, shapes(self.numbers))
            message = f"cuDNN cannot convolve {self.dtype.name}{x} with {w} on this GPU. Run the op on the CPU."
            raise UnimplementedError(None, None, message)
        return min(usable)[2:]

    def command(self, result: int, a: int, b: int, workspace: int) -> Command:
        (first, second, third), (one, zero) = self.described, one_and_zero(self.dtype)
        a, b = (b, a) if self.way == "BackwardData" else (a, b)
        how = self.sliding, self.algorithm, workspace, self.workspace_bytes

        def command(stream: Any) -> None:
            with self.gpu.lock:
                self.library.cudnnSetStream(self.handle, stream)
                convolve = getattr(self.library, f"cudnnConvolution{self.way}")
                convolve(self.handle, one, first, a, second, b, *how, zero, third, result)

        return command


planned = functools.lru_cache(1024)(Convolution)
