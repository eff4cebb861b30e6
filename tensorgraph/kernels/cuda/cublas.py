"""Matrix products by cuBLAS."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, float32, float64
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.kernels import settings
from tensorgraph.kernels.cuda.gpu import Command, Gpu, Memory
from tensorgraph.kernels.cuda.libraries import C, Cublas, made

WORKSPACE_BYTES = 2**25  # What NVIDIA recommends for an H100. Without one, cuBLAS allocates inside a graph.
_TYPES = {"float16": C.CUDA_R_16F, "bfloat16": C.CUDA_R_16BF, "float32": C.CUDA_R_32F, "float64": C.CUDA_R_64F}


def one_and_zero(dtype: DType) -> list[Any]:
    """The scale factors of both libraries, which are float32 for halves too."""
    return [ctypes.pointer((ctypes.c_double if dtype is float64 else ctypes.c_float)(n)) for n in (1, 0)]


def require_int32(what: str, *sizes: int) -> None:
    if max(sizes) >= 2**31:
        raise UnimplementedError(None, None, f"On a GPU, {what} must be below 2**31, but one is {max(sizes):,}.")


@functools.cache
def _opened(gpu: Gpu) -> tuple[Cublas, int, Memory]:
    library = Cublas(gpu.platform.library("cublas"))
    handle = made(library.cublasCreate_v2)
    library.cublasSetMathMode(handle, C.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)  # Halves add up in float32.
    return library, handle, Memory(gpu, WORKSPACE_BYTES)


def gemm(gpu: Gpu, dtype: DType, c: int, a: int, b: int, numbers: Sequence[int]) -> Command:
    """cuBLAS is column-major, so it is asked for the transpose of the result: that of `b` times that of `a`."""
    m, n, k, batch, start_a, turn_a, leading_a, between_a, start_b, turn_b, leading_b, between_b = numbers
    if k == 0:
        return gpu.clear(c, batch * m * n * dtype.size)
    if between_b == 0 and not turn_a and between_a == m * leading_a:  # One tall product.
        m, batch = m * batch, 1
    require_int32("the sizes of a matrix product", m, n, k, batch, leading_a, leading_b)
    (library, handle, workspace), kind, (one, zero) = _opened(gpu), _TYPES[dtype.name], one_and_zero(dtype)
    compute = C.CUBLAS_COMPUTE_64F if dtype is float64 else C.CUBLAS_COMPUTE_32F
    if dtype is float32 and settings.tensor_float_32_execution_enabled():
        compute = C.CUBLAS_COMPUTE_32F_FAST_TF32
    turns = [C.CUBLAS_OP_T if turn else C.CUBLAS_OP_N for turn in (turn_b, turn_a)]
    left, right = (b + start_b * dtype.size, kind, leading_b), (a + start_a * dtype.size, kind, leading_a)
    if batch == 1:
        function, operands = library.cublasGemmEx, [*left, *right, zero, c, kind, n]
    else:
        function = library.cublasGemmStridedBatchedEx
        operands = [*left, between_b, *right, between_a, zero, c, kind, n, m * n, batch]

    def command(stream: Any) -> None:
        with gpu.lock:
            library.cublasSetStream_v2(handle, stream)  # This forgets the workspace.
            library.cublasSetWorkspace_v2(handle, workspace.address, WORKSPACE_BYTES)
            function(handle, *turns, n, m, k, one, *operands, compute, C.CUBLAS_GEMM_DEFAULT)

    return command
