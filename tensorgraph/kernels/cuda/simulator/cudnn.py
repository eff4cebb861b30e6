"""cuDNN's functions. Sizes are listed as [batch, channels, *space] and [outputs, inputs, *window] in any layout."""

import ctypes
import functools
import math
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.kernels.cuda.libraries import Algorithm, C
from tensorgraph.kernels.cuda.simulator.cublas import Handle, scaled
from tensorgraph.kernels.cuda.simulator.driver import FakeDriver, need, put

BAD_PARAM, NOT_SUPPORTED = 2000, 3000
WORKSPACE_BYTES = 40
_TYPES: dict[int, str] = {C.CUDNN_DATA_HALF: "float16", C.CUDNN_DATA_BFLOAT16: "bfloat16"}
_TYPES |= {C.CUDNN_DATA_FLOAT: "float32", C.CUDNN_DATA_DOUBLE: "float64"}
_ORDERS = {"Forward": "xwy", "BackwardData": "wyx", "BackwardFilter": "xyw"}


class Descriptor(dict[str, Any]):
    pass


def _ints(address: int, count: int) -> list[int]:
    return list((ctypes.c_int * count).from_address(address))


def _packed(sizes: list[int], channels_last: bool) -> list[int]:
    order = [0, *range(2, len(sizes)), 1] if channels_last else list(range(len(sizes)))
    return [math.prod(sizes[k] for k in order[order.index(axis) + 1 :]) for axis in range(len(sizes))]


class FakeCudnn:
    """Of its algorithms only 1 works. It comes last in the ranking, and needs a workspace."""

    def __init__(self, driver: FakeDriver) -> None:
        self.driver = driver
        for kind in ("Tensor", "Filter", "Convolution"):
            setattr(self, f"cudnnCreate{kind}Descriptor", lambda out, kind=kind: driver.new(out, Descriptor(kind=kind)))
            setattr(self, f"cudnnDestroy{kind}Descriptor", lambda handle: driver.destroy(handle, Descriptor))
        for way in _ORDERS:
            setattr(self, f"cudnnGetConvolution{way}Algorithm_v7", functools.partial(self._rank, way))
            setattr(self, f"cudnnGetConvolution{way}WorkspaceSize", functools.partial(self._measure, way))
            setattr(self, f"cudnnConvolution{way}", functools.partial(self._convolve, way))

    def _descriptor(self, handle: int, kind: str) -> Descriptor:
        need((found := self.driver.get(handle, Descriptor))["kind"] == kind, f"this is no {kind}", BAD_PARAM)
        return found

    def cudnnGetErrorString(self, status: int) -> int:
        return ctypes.addressof(self.driver.reason)

    def cudnnCreate(self, out: int) -> None:
        self.driver.need_context()
        self.driver.new(out, Handle())

    def cudnnSetStream(self, handle: int, stream: int | None) -> None:
        self.driver.get(handle, Handle).stream = stream

    def cudnnSetTensorNdDescriptor(self, handle: int, kind: int, rank: int, sizes: int, strides: int) -> None:
        need(rank >= 4 and min(_ints(sizes, rank) + _ints(strides, rank)) > 0, "bad sizes or strides", BAD_PARAM)
        self._descriptor(handle, "Tensor").update(type=kind, sizes=_ints(sizes, rank), strides=_ints(strides, rank))

    def cudnnSetFilterNdDescriptor(self, handle: int, kind: int, layout: int, rank: int, sizes: int) -> None:
        need(rank >= 4 and min(shape := _ints(sizes, rank)) > 0, "bad sizes", BAD_PARAM)
        last = layout == C.CUDNN_TENSOR_NHWC
        self._descriptor(handle, "Filter").update(type=kind, sizes=shape, strides=_packed(shape, last), last=last)

    def cudnnSetConvolutionNdDescriptor(self, handle: int, rank: int, *rest: int) -> None:
        (padding, strides, dilations), (mode, kind) = (_ints(at, rank) for at in rest[:3]), rest[3:]
        need(rank in (2, 3) and min(padding) >= 0 and min(strides + dilations) > 0, "bad sliding", BAD_PARAM)
        flips = mode != C.CUDNN_CROSS_CORRELATION
        settings = {"padding": padding, "strides": strides, "dilations": dilations, "flips": flips, "groups": 1}
        self._descriptor(handle, "Convolution").update(settings, type=kind)

    def cudnnSetConvolutionGroupCount(self, handle: int, count: int) -> None:
        self._descriptor(handle, "Convolution")["groups"] = count

    def cudnnSetConvolutionMathType(self, handle: int, kind: int) -> None:
        self._descriptor(handle, "Convolution")["math"] = kind

    def _problem(self, way: str, handle: int, a: int, b: int, sliding: int, c: int) -> list[Descriptor]:
        self.driver.get(handle, Handle)
        given, how = dict(zip(_ORDERS[way], [a, b, c])), self._descriptor(sliding, "Convolution")
        x, w, y = (self._descriptor(given[name], "Filter" if name == "w" else "Tensor") for name in "xwy")
        (batch, channels, *space), (outputs, inputs, *window) = x["sizes"], w["sizes"]
        axes = zip(space, window, how["padding"], how["strides"], how["dilations"], strict=True)
        expected = [batch, outputs, *[1 + (n + 2 * pad - (k - 1) * d - 1) // s for n, k, pad, s, d in axes]]
        fits = y["sizes"] == expected and channels == inputs * how["groups"] and outputs % how["groups"] == 0
        need(fits and x["type"] == w["type"] == y["type"], "the descriptors do not fit each other", BAD_PARAM)
        computed = C.CUDNN_DATA_DOUBLE if x["type"] == C.CUDNN_DATA_DOUBLE else C.CUDNN_DATA_FLOAT
        alike = all(image["strides"] == _packed(image["sizes"], w["last"]) for image in (x, y))
        need(alike and how["type"] == computed, "mixed layouts or types", NOT_SUPPORTED)
        return [x, w, y, how]

    def _rank(self, way: str, *args: Any) -> None:
        self._problem(way, *args[:5])
        wanted, count, out = args[5:]
        ranking = [Algorithm(2, NOT_SUPPORTED, determinism=1), Algorithm(4), Algorithm(0), Algorithm(1, determinism=1)]
        (Algorithm * min(wanted, len(ranking))).from_address(out)[:] = ranking[:wanted]
        put(count, min(wanted, len(ranking)), ctypes.c_int)

    def _measure(self, way: str, *args: Any) -> None:
        self._problem(way, *args[:5])
        need(args[5] == 1, "not with this algorithm", NOT_SUPPORTED)
        put(args[6], WORKSPACE_BYTES, ctypes.c_uint64)

    def _convolve(self, way: str, handle: int, alpha: int, *args: Any) -> None:
        first, a, second, b, sliding, algorithm, workspace, size, beta, third, c = args
        *tensors, how = self._problem(way, handle, first, second, sliding, third)
        need(algorithm == 1 and size >= WORKSPACE_BYTES, "a bad algorithm or workspace", BAD_PARAM)
        need(a % 16 == b % 16 == c % 16 == 0, "a tensor is misaligned", BAD_PARAM)
        dtype, addresses = as_dtype(_TYPES[tensors[0]["type"]]), dict(zip(_ORDERS[way], [a, b, c]))
        assign, made = scaled(alpha, beta, dtype.size == 8), _ORDERS[way][2]

        def run() -> None:
            self.driver.memory(workspace, size).fill(0xFF)
            view = self.driver.elements
            arrays = {
                name: view(addresses[name], dtype.numpy, t["sizes"], t["strides"]) for name, t in zip("xwy", tensors)
            }
            with np.errstate(all="ignore"):
                operands = [np.zeros(x.shape) if name == made else x.astype(np.float64) for name, x in arrays.items()]
                assign(arrays[made], _solved(made, how, *operands))

        self.driver.enqueue(self.driver.get(handle, Handle).stream, run)


def _solved(made: str, how: Descriptor, x: Any, w: Any, y: Any) -> np.ndarray:
    """The one of the three that is `made`, which comes in as zeros."""
    shapes, groups, padding = {"x": x.shape, "w": w.shape, "y": y.shape}, how["groups"], how["padding"]
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)])
    x, y = (image.reshape(len(image), groups, -1, *image.shape[2:]) for image in (x, y))
    w, space = w.reshape(groups, -1, *w.shape[1:]), "def"[: len(padding)]
    for tap in np.ndindex(*w.shape[3:]):
        axes = zip(tap, how["dilations"], how["strides"], y.shape[3:])
        inputs = x[(..., *[slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes])]
        parts = {"x": inputs, "w": w[(..., *[-1 - k if how["flips"] else k for k in tap])], "y": y}
        letters = {"x": "ngc" + space, "w": "gkc", "y": "ngk" + space}
        a, b = (name for name in "xwy" if name != made)
        parts[made] += np.einsum(f"{letters[a]},{letters[b]}->{letters[made]}", parts[a], parts[b])
    x = x[(..., *[slice(pad, pad + n) for pad, n in zip(padding, shapes["x"][2:])])]
    return {"x": x, "w": w, "y": y}[made].reshape(shapes[made])
