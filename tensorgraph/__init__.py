"""TensorFlow 2's programming model, compiled to native code. Use it as `import tensorgraph as tf`.

A public name is imported when it is first used, so that a program pays only for the parts that it needs.
"""

import ast as _ast
import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

from tensorgraph import kernels  # noqa: F401  (It installs its hooks, and imports the rest when they are called.)
from tensorgraph.graph.absent import absent as _absent
from tensorgraph.graph.context import eagerly as _eagerly
from tensorgraph.graph.context import hooks as _hooks
from tensorgraph.version import VERSION as __version__  # noqa: F401

_hooks.import_ops = lambda: _importlib.import_module(f"{__name__}.ops")
_hooks.graph_def = lambda *args: _importlib.import_module(f"{__name__}.savedmodel.graphdefs").as_graph_def(*args)

if _typing.TYPE_CHECKING:
    from tensorgraph.api import *  # noqa: F403
else:
    _importlib.import_module(f"{__name__}.function")
    del globals()["function"]  # Importing the folder has bound its name, which is the decorator's.

# For each name, the module that has it and what it is called there.
_ORIGINS = {
    alias.asname or alias.name: (statement.module or "", alias.name)
    for statement in _ast.parse(_pkgutil.get_data(__name__, "api.py") or "").body
    if isinstance(statement, _ast.ImportFrom)
    for alias in statement.names
}
__all__ = list(_ORIGINS)


def __getattr__(name: str) -> _typing.Any:
    if name not in _ORIGINS:
        _absent(__name__)(name)
    module, original = _ORIGINS[name]
    with _eagerly():  # The first use may be inside a trace.
        _hooks.import_ops()
        if module == __name__:
            return _importlib.import_module(f"{module}.{name}")
        return globals().setdefault(name, getattr(_importlib.import_module(module), original))


def __dir__() -> list[str]:
    return __all__
