"""Name scopes, which prefix the names of variables."""

import contextvars
from typing import Any

_scopes = contextvars.ContextVar[tuple[str, ...]]("name_scopes", default=("",))


def scoped(name: str) -> str:
    """A name inside the current scope. One that ends in a slash is complete already."""
    return name[:-1] if name.endswith("/") else _scopes.get()[-1] + name


def get_current_name_scope() -> str:
    """The names of the scopes that are open, joined by slashes."""
    return _scopes.get()[-1].removesuffix("/")


class name_scope:
    """A block in which new variables are named "name/...". The empty name leaves every scope."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"The name of a name_scope must be a string, not {name!r}.")
        self.name = name

    def __enter__(self) -> str:
        prefix = self.name and scoped(self.name) + "/"
        _scopes.set((*_scopes.get(), prefix))
        return prefix

    def __exit__(self, *error: Any) -> None:
        _scopes.set(_scopes.get()[:-1])
