"""cuBLAS's functions. Matrices are column-major."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.kernels.cuda.libraries import C
from tensorgraph.kernels.cuda.simulator.driver import ALIGNMENT, FakeDriver, need

INVALID_VALUE, NOT_SUPPORTED = 7, 15
# For each type of element, the types of computation that go with it.
_TYPES: dict[int, tuple[str, list[int]]] = {
    C.CUDA_R_16F: ("float16", [C.CUBLAS_COMPUTE_32F]),
    C.CUDA_R_16BF: ("bfloat16", [C.CUBLAS_COMPUTE_32F]),
    C.CUDA_R_32F: ("float32", [C.CUBLAS_COMPUTE_32F, C.CUBLAS_COMPUTE_32F_FAST_TF32]),
    C.CUDA_R_64F: ("float64", [C.CUBLAS_COMPUTE_64F]),
}


def scaled(alpha: int, beta: int, is_double: bool) -> Any:
    """A function that does `out = alpha * result + beta * out`, with the factors as they are now."""
    a, b = ((ctypes.c_double if is_double else ctypes.c_float).from_address(at).value for at in (alpha, beta))

    def assign(out: np.ndarray, result: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            out[...] = (a * result + (b * out.astype(np.float64) if b else 0)).astype("f8" if is_double else "f4")

    return assign


@dataclass
class Handle:
    stream: int | None = None
    workspace: tuple[int, int] | None = None


class FakeCublas:
    """It takes TF32 as leave to lose digits, and loses none."""

    def __init__(self, driver: FakeDriver) -> None:
        self.driver = driver

    def cublasGetStatusString(self, status: int) -> int:
        return ctypes.addressof(self.driver.reason)

    def cublasCreate_v2(self, out: int) -> None:
        self.driver.need_context()
        self.driver.new(out, Handle())

    def cublasSetMathMode(self, handle: int, mode: int) -> None:
        self.driver.get(handle, Handle)

    def cublasSetStream_v2(self, handle: int, stream: int | None) -> None:
        found = self.driver.get(handle, Handle)
        found.stream, found.workspace = stream, None

    def cublasSetWorkspace_v2(self, handle: int, address: int, size: int) -> None:
        need(address % ALIGNMENT == 0, "the workspace is misaligned", INVALID_VALUE)
        self.driver.get(handle, Handle).workspace = address, size

    def cublasGemmEx(self, *args: Any) -> None:
        self.cublasGemmStridedBatchedEx(*args[:10], 0, *args[10:13], 0, *args[13:17], 0, 1, *args[17:])

    def cublasGemmStridedBatchedEx(
        self, handle: int, turn_a: int, turn_b: int, m: int, n: int, k: int, *rest: Any
    ) -> None:
        alpha, a, b, beta, c, (batch, compute, _) = rest[0], rest[1:5], rest[5:9], rest[9], rest[10:14], rest[14:]
        driver, (name, computations) = self.driver, _TYPES[c[1]]
        state = driver.get(handle, Handle)
        need(a[1] == b[1] == c[1] and compute in computations, "these types do not go together", NOT_SUPPORTED)
        need(state.workspace or state.stream is None, "without a workspace, a graph would allocate one")
        need(batch == 1 or c[3] >= c[2] * n, "the results overlap", INVALID_VALUE)
        for operand, rows in (a, k if turn_a else m), (b, n if turn_b else k), (c, m):
            need(operand[2] >= max(1, rows), "a leading dimension is too small", INVALID_VALUE)
        assign, workspace = scaled(alpha, beta, name == "float64"), state.workspace or (0, 0)

        def matrices(operand: Any, turn: int, shape: tuple[int, int]) -> np.ndarray:
            address, _, leading, between = operand
            strides = (between, leading, 1) if turn == C.CUBLAS_OP_T else (between, 1, leading)
            return driver.elements(address, as_dtype(name).numpy, (batch, *shape), strides)

        def run() -> None:
            driver.memory(*workspace)
            left, right, out = matrices(a, turn_a, (m, k)), matrices(b, turn_b, (k, n)), matrices(c, 0, (m, n))
            need(not np.may_share_memory(out, left) and not np.may_share_memory(out, right), "the result is an operand")
            with np.errstate(all="ignore"):
                assign(out, left.astype(np.float64) @ right.astype(np.float64))

        driver.enqueue(state.stream, run)
