"""The C interfaces of the driver, cuBLAS and cuDNN, as far as they are used. Tests hold them against the headers."""

import ctypes
import enum
from collections.abc import Callable
from ctypes import c_float, c_int, c_int64, c_uint, c_uint64, c_void_p
from typing import Any

from tensorgraph.graph.errors import InternalError, ResourceExhaustedError

OLDEST_DRIVER = 13000  # CUDA 13.0
OLDEST_CAPABILITY = 7, 5  # That driver runs older GPUs too, but its compiler has dropped them.
CTYPES = {"p": c_void_p, "i": c_int, "u": c_uint, "q": c_int64, "z": c_uint64}

# A letter for each parameter. The result is a status, unless a letter and a colon come first.
DRIVER = {
    "cuInit": "u",
    "cuDriverGetVersion": "p",
    "cuGetErrorString": "ip",
    "cuDeviceGetCount": "p",
    "cuDeviceGet": "pi",
    "cuDeviceGetName": "pii",
    "cuDeviceGetAttribute": "pii",
    "cuDevicePrimaryCtxRetain": "pi",
    "cuCtxSetCurrent": "p",
    "cuCtxPushCurrent_v2": "p",
    "cuCtxPopCurrent_v2": "p",
    "cuDeviceGetMemPool": "pi",
    "cuMemPoolSetAttribute": "pip",
    "cuMemPoolGetAttribute": "pip",
    "cuMemPoolTrimTo": "pz",
    "cuMemAllocAsync": "pzp",
    "cuMemFreeAsync": "zp",
    "cuMemcpyHtoD_v2": "zpz",
    "cuMemcpyHtoDAsync_v2": "zpzp",
    "cuMemcpyDtoH_v2": "pzz",
    "cuMemcpyDtoDAsync_v2": "zzzp",
    "cuMemsetD32Async": "zuzp",
    "cuPointerGetAttribute": "piz",
    "cuModuleLoadData": "pp",
    "cuModuleGetFunction": "ppp",
    "cuLaunchKernel": "puuuuuuuppp",
    "cuStreamCreate": "pu",
    "cuStreamSynchronize": "p",
    "cuStreamBeginCaptureToGraph": "ppppzi",
    "cuStreamGetCaptureInfo_v3": "ppppppp",
    "cuStreamUpdateCaptureDependencies_v2": "pppzu",
    "cuStreamEndCapture": "pp",
    "cuGraphCreate": "pu",
    "cuGraphDestroy": "p",
    "cuGraphConditionalHandleCreate": "pppuu",
    "cuGraphAddNode_v2": "ppppzp",
    "cuGraphInstantiateWithFlags": "ppz",
    "cuGraphLaunch": "pp",
    "cuGraphExecDestroy": "p",
}
CUBLAS = {
    "cublasGetStatusString": "p:i",
    "cublasCreate_v2": "p",
    "cublasSetMathMode": "pi",
    "cublasSetStream_v2": "pp",
    "cublasSetWorkspace_v2": "ppz",
    "cublasGemmEx": "piiiiippiipiippiiii",
    "cublasGemmStridedBatchedEx": "piiiiippiiqpiiqppiiqiii",
}
CUDNN = {
    "cudnnGetErrorString": "p:i",
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionGroupCount": "pi",
    "cudnnSetConvolutionMathType": "pi",
}
for _kind in ("Tensor", "Filter", "Convolution"):
    CUDNN |= {f"cudnnCreate{_kind}Descriptor": "p", f"cudnnDestroy{_kind}Descriptor": "p"}
for _way in ("Forward", "BackwardData", "BackwardFilter"):
    CUDNN[f"cudnnGetConvolution{_way}Algorithm_v7"] = "pppppipp"
    CUDNN[f"cudnnGetConvolution{_way}WorkspaceSize"] = "pppppip"
    CUDNN[f"cudnnConvolution{_way}"] = "pppppppipzppp"


class C(enum.IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7
    CU_MEMPOOL_ATTR_USED_MEM_HIGH = 8
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
    CU_STREAM_NON_BLOCKING = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1
    CU_GRAPH_NODE_TYPE_CONDITIONAL = 13
    CU_GRAPH_COND_TYPE_IF = 0
    CU_GRAPH_COND_TYPE_WHILE = 1
    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16F = 2
    CUDA_R_16BF = 14
    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_COMPUTE_64F = 70
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    CUDNN_DATA_FLOAT = 0
    CUDNN_DATA_DOUBLE = 1
    CUDNN_DATA_HALF = 2
    CUDNN_DATA_BFLOAT16 = 9
    CUDNN_TENSOR_NCHW = 0
    CUDNN_TENSOR_NHWC = 1
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_DEFAULT_MATH = 0
    CUDNN_TENSOR_OP_MATH = 1
    CUDNN_FMA_MATH = 3
    CUDNN_DETERMINISTIC = 1
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1
    CUDNN_CONVOLUTION_FWD_ALGO_GEMM = 2
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 = 0
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 = 1
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 = 0
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3 = 3


class ConditionalNode(ctypes.Structure):
    """CUgraphNodeParams, with `conditional` as the member of its union. The rest must be zero."""

    _fields_ = (
        ("node_type", c_int),
        ("reserved0", c_int * 3),
        ("handle", c_uint64),
        ("type", c_int),
        ("size", c_uint),
        ("phGraph_out", ctypes.POINTER(c_void_p)),
        ("ctx", c_void_p),
        ("rest", c_int64 * 26),
    )


class Algorithm(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t, and its two twins."""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_uint64),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


def prototype(letters: str) -> Any:
    result, _, parameters = letters.rpartition(":")
    return ctypes.CFUNCTYPE(CTYPES[result or "i"], *map(CTYPES.__getitem__, parameters))


def made(function: Callable[..., Any], *args: Any, kind: Any = c_void_p) -> Any:
    """What a function leaves in its first parameter."""
    function(ctypes.byref(result := kind()), *args)
    return result.value


class Library:
    """The functions of a shared library as attributes. They raise if they fail."""

    signatures: dict[str, str]
    no_memory: int

    def __init__(self, shared: Any) -> None:
        self.shared = shared

    def __getattr__(self, name: str) -> Any:
        function = ctypes.cast(getattr(self.shared, name), prototype(self.signatures[name]))

        def check(status: int, *call: Any) -> None:
            if status == self.no_memory:
                raise ResourceExhaustedError(None, None, f"The GPU is out of memory, in {name}.")
            if status:
                raise InternalError(None, None, f"{name} failed: {self.reason(status).decode()} (status {status}).")

        if not name.endswith("String"):
            function.errcheck = check
        setattr(self, name, function)
        return function

    def reason(self, status: int) -> bytes:
        raise NotImplementedError


class Driver(Library):
    signatures, no_memory = DRIVER, C.CUDA_ERROR_OUT_OF_MEMORY

    def reason(self, status: int) -> bytes:
        self.cuGetErrorString(status, ctypes.byref(text := ctypes.c_char_p()))
        forked = b", as happens in a forked process" * (status == C.CUDA_ERROR_NOT_INITIALIZED)
        return (text.value or b"unknown error") + forked


class Cublas(Library):
    signatures, no_memory = CUBLAS, C.CUBLAS_STATUS_ALLOC_FAILED

    def reason(self, status: int) -> bytes:
        return ctypes.string_at(self.cublasGetStatusString(status))


class Cudnn(Library):
    signatures, no_memory = CUDNN, C.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED

    def reason(self, status: int) -> bytes:
        return ctypes.string_at(self.cudnnGetErrorString(status))
