"""Where parameters live: a tree of directories, and the scope that says which one a call uses by default."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf


class ParameterDirectory(tf.Module):
    """A module that holds variables by path. `params["a/b"]` is a variable, or else a directory, made if need be."""

    def __init__(self) -> None:
        super().__init__()
        self._path = ""

    def _entries(self) -> dict[str, Any]:
        return {name: entry for name, entry in vars(self).items() if not name.startswith("_")}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, path: str) -> bool:
        return any(f"{known}/".startswith(f"{path}/") for known in self.get_parameters(grad_only=False))

    def __getitem__(self, path: str | int) -> Any:
        found: Any = self
        for name in filter(None, str(path).split("/")):
            if not isinstance(found, ParameterDirectory):
                raise ValueError(f"{self._path}{path} leads through a parameter, as if that were a directory.")
            if name not in found._entries():
                made = ParameterDirectory()
                made._path = f"{found._path}{name}/"
                found._add(name, made)
            found = vars(found)[name]
        return found

    def _add(self, name: str, entry: Any) -> None:
        if name.startswith("_") or hasattr(type(self), name):
            raise ValueError(f"{self._path}{name} cannot be a path: {name!r} is reserved. Choose another name.")
        setattr(self, name, entry)  # As an attribute, it is saved under its name, and a waiting restore fills it.

    def get_parameters(self, grad_only: bool = True) -> dict[str, tf.Variable]:
        """The variables by their paths from here. Running statistics are left out, unless `grad_only` is false."""
        found: dict[str, tf.Variable] = {}
        for name, entry in self._entries().items():
            if isinstance(entry, ParameterDirectory):
                found |= {f"{name}/{path}": variable for path, variable in entry.get_parameters(grad_only).items()}
            elif entry.trainable or not grad_only:
                found[name] = entry
        return found

    def get_parameter_or_create(
        self, name: str, shape: Sequence[int], initializer: Any = None, need_grad: bool = True, dtype: Any = None
    ) -> tf.Variable:
        """The variable at this path. `initializer` is an array, a number or a function of the shape; by default 0."""
        folder, _, name = name.rpartition("/")
        here, wanted = self[folder], tf.TensorShape(shape)
        path = here._path + name
        if not wanted.is_fully_defined():
            raise ValueError(f"The parameter {path} would have the shape {wanted}. Its input needs known sizes.")
        if name not in here._entries():
            with tf.init_scope():
                value = initializer(tuple(wanted)) if callable(initializer) else initializer
                value = np.asarray(0 if value is None else value, tf.as_dtype(dtype or tf.float32).as_numpy_dtype)
                if value.ndim and value.shape != tuple(wanted):
                    raise ValueError(f"The parameter {path} has the shape {wanted}, but its initializer {value.shape}.")
                here._add(name, tf.Variable(np.broadcast_to(value, tuple(wanted)), need_grad, name=path))
        found = vars(here)[name]
        if isinstance(found, ParameterDirectory):
            raise ValueError(f"{path} is a directory, so it cannot be a parameter too.")
        if found.shape != wanted:
            raise ValueError(
                f"The parameter {path} has the shape {found.shape}, but this call needs {wanted}. "
                "Calls with one path share their parameters: give each layer a path of its own."
            )
        return found


_ROOT = ParameterDirectory()
_current = contextvars.ContextVar("parameter_scope", default=_ROOT)
Place = ParameterDirectory | str | None


def directory(params: Place, name: str | None = None) -> ParameterDirectory:
    """`name` in `params`, which is a directory, a path from the current scope, or None for that scope."""
    found = _current.get()[params or ""] if params is None or isinstance(params, str) else params
    if not isinstance(found, ParameterDirectory):
        raise TypeError(f'Expected a directory for the parameters, such as params["conv1"], but got {found!r}.')
    return directory(found[name]) if name else found


@contextlib.contextmanager
def parameter_scope(name: Place, scope: ParameterDirectory | None = None) -> Iterator[ParameterDirectory]:
    """A block whose calls keep their parameters in a directory, or under a path from `scope` or the current one."""
    token = _current.set(directory(scope, name) if isinstance(name, str) else directory(name))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def get_parameters(grad_only: bool = True) -> dict[str, tf.Variable]:
    """The parameters of the current scope."""
    return _current.get().get_parameters(grad_only)


def get_parameter_or_create(
    name: str, shape: Sequence[int], initializer: Any = None, need_grad: bool = True
) -> tf.Variable:
    """A parameter of the current scope, for a layer of your own."""
    return _current.get().get_parameter_or_create(name, shape, initializer, need_grad)


def clear_parameters() -> None:
    """Forgets the parameters of the current scope."""
    for name in (scope := _current.get()):
        delattr(scope, name)


class Parameters:
    """Those of one call. They have the dtype of its input, and no gradient if they are fixed."""

    def __init__(self, params: Place, name: str | None, dtype: tf.DType, fixed: bool) -> None:
        self.directory, self._dtype, self._fixed = directory(params, name), dtype, fixed
        if not dtype.is_floating:
            raise TypeError(f"The layer {self.directory._path[:-1]!r} takes floats, but its input is {dtype.name}.")

    def __call__(self, name: str, shape: Sequence[Any], initializer: Any, need_grad: bool = True) -> Any:
        variable = self.directory.get_parameter_or_create(name, shape, initializer, need_grad, self._dtype)
        return tf.stop_gradient(variable) if self._fixed and need_grad else variable
