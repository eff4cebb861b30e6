"""What the real cuBLAS and cuDNN can say without a GPU."""

import ctypes
import importlib.util
import threading
from types import SimpleNamespace

import pytest

import tensorgraph as tf
from tensorgraph.kernels.cuda import cudnn
from tensorgraph.kernels.cuda.gpu import Platform
from tensorgraph.kernels.cuda.libraries import Cublas, Cudnn

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="It needs the cuda extra.")


@pytest.mark.parametrize("kind,name", [(Cublas, "cublas"), (Cudnn, "cudnn")])
def test_the_library_is_found_and_has_every_function(kind, name):
    library = kind(Platform().library(name))
    assert all(getattr(library, function) for function in kind.signatures)
    assert b"alloc" in library.reason(kind.no_memory).lower()


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
@pytest.mark.parametrize(
    "x,w,y,sliding",  # The last is the padding, the strides and the dilations.
    [
        ((2, 9, 4), (3, 2, 6), (2, 5, 6), (1, 2, 1)),
        ((2, 7, 9, 4), (3, 5, 4, 6), (2, 4, 5, 6), (1, 2, 2, 1, 1, 2)),
        ((1, 3, 4, 5, 2), (2, 1, 3, 2, 7), (1, 2, 2, 5, 7), (0, 0, 1, 1, 2, 1, 1, 1, 1)),
    ],
)
def test_cudnn_takes_our_descriptors_and_agrees_on_the_output(dtype, x, w, y, sliding, monkeypatch):
    library = Cudnn(Platform().library("cudnn"))
    monkeypatch.setattr(cudnn, "_opened", lambda gpu: (library, None))
    monkeypatch.setattr(cudnn.Convolution, "_choose", lambda self: (0, 0))
    plan = cudnn.Convolution(SimpleNamespace(lock=threading.Lock()), "Forward", dtype, (*x, *w, *y, *sliding), False)
    expected = [y[0], y[-1], *[1] * (len(y) == 3), *y[1:-1]]
    found, descriptors = (ctypes.c_int * len(expected))(), map(ctypes.c_void_p, [plan.sliding, *plan.described[:2]])
    assert library.shared.cudnnGetConvolutionNdForwardOutputDim(*descriptors, len(found), found) == 0
    assert list(found) == expected
