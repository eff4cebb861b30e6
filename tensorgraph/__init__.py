"""TensorFlow 2's programming model, compiled to native code. Use it as `import tensorgraph as tf`."""

import importlib as _importlib
from typing import Any as _Any

from tensorgraph import kernels, primitives  # noqa: F401
from tensorgraph.api.arrays import *  # noqa: F403
from tensorgraph.api.numerics import *  # noqa: F403
from tensorgraph.api.saving import *  # noqa: F403
from tensorgraph.api.state import *  # noqa: F403
from tensorgraph.api.text import *  # noqa: F403
from tensorgraph.api.tracing import *  # noqa: F403
from tensorgraph.graph.dtypes import (  # noqa: F401
    DType, as_dtype, bfloat16, complex64, complex128, float16, float32, float64, int8, int16, int32, int64,
    resource, string, uint8, uint16, uint32, uint64, variant,
)  # fmt: skip
from tensorgraph.graph.dtypes import bool_ as bool  # noqa: F401
from tensorgraph.graph.dtypes import float16 as half  # noqa: F401
from tensorgraph.graph.dtypes import float64 as double  # noqa: F401
from tensorgraph.graph.ir import Graph  # noqa: F401
from tensorgraph.graph.shapes import TensorShape, TensorSpec  # noqa: F401
from tensorgraph.graph.tensor import Tensor  # noqa: F401
from tensorgraph.version import VERSION as __version__  # noqa: F401

# Imported on first use, to keep `import tensorgraph` quick.
_NAMESPACES = (
    "autodiff autograph bitwise compat config data debugging dtypes errors experimental image io linalg lookup "
    "math nest nn random saved_model signal strings train"
).split()


def __getattr__(name: str) -> _Any:
    if name in _NAMESPACES:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(
        f"tensorgraph has no `{name}`. docs/compatibility.md lists what it has of TensorFlow."
    )
