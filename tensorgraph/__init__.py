"""TensorFlow 2's programming model, compiled to native code. Use it as `import tensorgraph as tf`."""

import importlib as _importlib
from typing import Any as _Any

# Importing these installs the hooks through which lower layers call higher ones.
from tensorgraph import api as _api
from tensorgraph import kernels, primitives  # noqa: F401
from tensorgraph.api import *  # noqa: F403
from tensorgraph.graph.absent import absent as _absent
from tensorgraph.ops import assignment as _assignment  # noqa: F401
from tensorgraph.version import VERSION as __version__  # noqa: F401

# Imported on first use, to keep `import tensorgraph` quick.
_NAMESPACES = (
    "autodiff", "autograph", "bitwise", "compat", "config", "data", "debugging", "dtypes", "errors", "experimental",
    "image", "io", "linalg", "lookup", "math", "nest", "nn", "random", "saved_model", "signal", "strings", "train",
    "version",
)  # fmt: skip
__all__ = [*_api.__all__, *_NAMESPACES]


def __getattr__(name: str) -> _Any:
    return _importlib.import_module(f"{__name__}.{name}") if name in _NAMESPACES else _absent(__name__)(name)


def __dir__() -> list[str]:
    return __all__
