"""How far rounding alone can move the results of a program.

Most primitives give the same bits in every mode. The program is interpreted again with the results of the others
shaken by a little more than their error, and how far each element then moves is its tolerance. So what depends on
exact ops alone must be equal to the bit, and what comes after a cancellation or a near tie gets the room that it needs.
"""

import contextlib
from unittest import mock

import ml_dtypes
import numpy as np

import tensorgraph as tf
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.primitives import convolution, factorizations, fft, pooling, reductions, slicing, special, views
from tensorgraph.primitives.elementwise import Elementwise
from tensorgraph.primitives.indexing import Scatter
from tensorgraph.primitives.matmul import MatMul

SHAKES = 40  # The most runs that a difference gets to be explained in. Each repeats a near tie about every other time.
GENTLE_SHAKES = 20
MARGIN = 4
SIGN = 1e-300  # The distance from 0.0 to -0.0.
FUNCTIONS = {"exp", "log", "pow", *(op.name for op in vars(special).values() if isinstance(op, Elementwise))}
FUNCTIONS -= {"floor", "sqrt"}
EXACT_IF_REAL = {"multiply", "multiply_no_nan", "divide", "abs", "sqrt"}
SUMS = views.Unbroadcast, MatMul, convolution.Convolution, pooling.Averaging


def error_rule(op, dtype, reordered):
    """None for an exact op. Else its error in epsilons, from its result's size and the sum of its terms' sizes."""
    combine = op.op if isinstance(op, reductions.Reduce | reductions.Scan) else None
    scatters = op.op if isinstance(op, Scatter) else None
    if op.name in FUNCTIONS:
        return lambda size, terms, many: 4 * (size + (dtype.is_complex or op is special.lgamma))
    if dtype.is_complex and (op.name in EXACT_IF_REAL or scatters == "mul"):
        return lambda size, terms, many: 4 * size
    if isinstance(op, (*SUMS, pooling.MaxPoolGrad)) or combine == "add":
        return lambda size, terms, many: many * terms()
    if combine in ("mul", "logaddexp"):
        return lambda size, terms, many: many * (size + (combine == "logaddexp"))
    if combine or isinstance(op, pooling.MaxPool):  # Of 0.0 and -0.0, either may come out as the larger.
        return lambda size, terms, many: 0 * size
    if isinstance(op, factorizations.Factorization | fft.Fourier):
        return lambda size, terms, many: many * size.max(initial=1)
    if reordered and (op.name == "add" or scatters == "add" or op == slicing.Update(adds=True)):
        coarser = epsilon(dtype) / epsilon(tf.float32) if dtype.size == 2 else 1
        return lambda size, terms, many: 2 * coarser * terms()
    return None


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def widened(array):
    return (
        array if array.dtype.kind in "biu" else array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    )


@contextlib.contextmanager
def shaking(rng, reordered, gently):
    """Shakes each inexact primitive. If cotangents may be added in another order, then so is every sum of two.

    Later roundings may undo a shake and yet not the last bit alone. So some shakes go `gently`, all the same way.
    """
    plain = Primitive.apply

    def shaken(x, scale, dtype):
        if dtype.is_complex:
            return shaken(x.real, scale, dtype.real_dtype) + 1j * shaken(x.imag, scale, dtype.real_dtype)
        limits, noise = np.finfo(dtype.numpy if dtype.size > 2 else np.float32), rng.uniform(-0.5, 0.5, x.shape)
        share = rng.uniform(-0.3, 0.3) if gently else noise + np.copysign(0.5, noise)
        moved = x + share * (scale * float(limits.eps) + 4 * float(limits.smallest_subnormal) * (scale > 0))
        return np.where(np.isfinite(x), np.where(moved == 0, np.copysign(0, noise), moved), x)

    def apply(op, *args):
        results, tensors = plain(op, *args), args[: op.operands]
        if not (tensors and tensors[0].dtype.kind in "fc" and (rule := error_rule(op, tensors[0].dtype, reordered))):
            return results
        arrays, sizes = [widened(x._array) for x in tensors], list(map(int, args[len(tensors) :]))
        many = np.clip(np.sqrt(max(x.size for x in arrays)), 4, 64)

        def terms():
            fixed = 2 * isinstance(op, pooling.MaxPoolGrad)  # Its first operands only choose.
            return op.reference(*arrays[:fixed], *map(np.abs, arrays[fixed:]), *sizes)

        def result(y, exact):
            moved = shaken(np.asarray(exact), rule(np.abs(exact), terms, many), y.dtype)
            return EagerTensor(np.asarray(moved).astype(y.dtype.numpy), y.dtype)

        exact = op.reference(*arrays, *sizes)
        if isinstance(op, convolution.Convolution):  # Padding and the gaps of a dilation may be multiplied as zeros.
            meets_zeros = arrays if max(op.geometry.dilations) > 1 else arrays[1:]
            exact = exact if all(np.isfinite(x).all() for x in meets_zeros) else exact * np.nan
        if op is special.lgamma:  # No shake lands on a pole, but another rounding may.
            [x], pole = arrays, np.rint(arrays[0])
            near = (pole < 0) & (abs(x - pole) <= 4 * epsilon(tensors[0].dtype) * -pole)
            exact = np.where(near, np.inf, exact)
        pairs = zip(results, exact if op.multiple else [exact])
        return [result(y, value) if y.dtype.kind in "fc" else y for y, value in pairs]

    no_shortcuts = mock.patch.object(Elementwise, "__call__", Primitive.__call__)
    with mock.patch.object(Primitive, "apply", apply), no_shortcuts, np.errstate(all="ignore"):
        yield


class Tolerance:
    """`run` gives the results of a program. It is shaken only as often as it takes to explain a difference."""

    def __init__(self, run, expected, reordered=False):
        self.run, self.expected, self.reordered = run, expected, reordered
        self.rng, self.shakes = np.random.default_rng(0), 0
        self.spreads = [np.zeros(x.shape) for x in expected]

    def unexplained(self, k, got):
        """Which elements of result k are further from what is expected than rounding can take them."""
        want = self.expected[k]
        if got.tobytes() == want.tobytes():
            return np.zeros(want.shape, bool)
        error = distance(got, want)
        while (wrong := error > self.allowed(k)).any() and self.shakes < SHAKES + GENTLE_SHAKES:
            self.shake()
        return wrong

    def allowed(self, k):
        spread, want = self.spreads[k], self.expected[k]
        if want.dtype.kind in "biu" or not (spread > SIGN).any():
            return MARGIN * spread
        last_bit = ml_dtypes.finfo(want.dtype).eps  # The last rounding hides most shakes, but not every error.
        return MARGIN * spread + float(last_bit) * np.nan_to_num(np.abs(widened(want)), posinf=0)

    def shake(self):
        with shaking(self.rng, self.reordered, gently=self.shakes >= SHAKES):
            results = self.run()
        self.spreads = [np.maximum(s, distance(y, x)) for s, y, x in zip(self.spreads, results, self.expected)]
        self.shakes += 1


def distance(a, b):
    """It is infinite between unequal integers, and between a number and what is not one."""
    if a.dtype.kind in "biu":
        return np.where(a == b, 0, np.inf)
    a, b = widened(a), widened(b)
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    if a.dtype.kind == "c":  # NumPy has more kinds of complex infinity than we do.
        return np.where(np.isfinite(a) | np.isfinite(b), apart, 0)
    return np.where(a == b, SIGN * (np.signbit(a) != np.signbit(b)), np.where((a != a) & (b != b), 0, apart))
