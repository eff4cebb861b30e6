"""A kernel as Python source, and what the names in it mean in plain Python.

`intrinsics` gives the same names their meaning on a GPU. Each operation is cast to its type, so that NumPy's scalars
and Numba's types agree. No name or string of the user's ever gets into the source.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.dtypes import DType
from tensorgraph.primitives.native import EXTERNALS


class Source(NamedTuple):
    """A function called `kernel`. Each parameter takes 8 bytes: a pointer such as "f32*", or "i64"."""

    text: str
    parameters: tuple[str, ...]


class Geometry(NamedTuple):
    """How work is spread. The simulator's is tiny, so that small tensors reach every path."""

    block: int = 256  # Threads. With so few, a kernel can be launched whatever registers it needs.
    warp: int = 32
    blocks: int = 2**16  # The most in a grid. Threads loop over any more work.
    busy: int = 2**17  # Threads that fill a GPU.
    share: int = 4  # Elements of a row that are worth a thread. It takes four times as many if there are many rows.
    wide: int = 2**16  # Elements from which a thread takes several at once, which costs compile time.
    shared_bytes: int = 2**15  # For the rows of a block.


TYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)}
TYPES |= {"f32": np.float32, "f64": np.float64}


def type_name(dtype: DType) -> str:
    """Of an element in memory. Halves are bits, and a complex number is two reals."""
    dtype = dtype.real_dtype
    return ("u" if dtype.is_bool or (dtype.is_floating and dtype.size == 2) else dtype.kind) + str(8 * dtype.size)


def _from_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
    def call(x: Any) -> Any:
        try:
            return type(x)(function(x))
        except (ValueError, OverflowError):  # A pole of lgamma, or too large.
            return type(x)(math.inf)

    return call


# Functions of floats, by their names in C.
MATH: dict[str, Any] = {name: _from_math(getattr(math, name)) for name in ("erf", "erfc", "lgamma")}
MATH |= {
    name: getattr(np, name)
    for name in "sqrt exp expm1 log log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "pow hypot fabs fmod floor rint copysign".split()
}
MATH["fma"] = lambda a, b, c: type(a)(np.longdouble(a) * b + c)

PLAIN = TYPES | MATH
PLAIN |= {
    "times": np.multiply,  # A product that is rounded, and so never fused into a sum.
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,  # Toward zero, like `remainder`.
    "remainder": np.fmod,
    "select": lambda condition, a, b: a if condition else b,
    "truncate": lambda x, kind: np.asarray(x).astype(kind)[()],
    "bitcast": lambda x, kind: x.view(kind),
}


def user_name(symbol: str) -> str:
    """What the source calls a user's function."""
    return "user_" + symbol.replace(".", "_")


def users_in(text: str) -> dict[str, Any]:
    """The Externals that some source calls, by those names."""
    return {f"user_{name}": EXTERNALS[name.replace("_", ".")] for name in re.findall(r"\buser_(\w+)", text)}


def defined(text: str, names: dict[str, Any]) -> Any:
    namespace = {**names, "numpy": np, "__name__": __name__}
    exec(text, namespace)
    return namespace["kernel"]
