"""What we say of a name that a public module lacks, and of an extra that is not installed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NoReturn


def absent(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` for a module, given the name by which users know it."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(
            f"`{module}.{name}` does not exist. tensorgraph has only a part of TensorFlow's API: "
            "see its compatibility page, docs/compatibility.md."
        )

    return missing


def how_to_install(extra: str) -> str:
    # By path, since the name on PyPI belongs to another project.
    return f'Install tensorgraph[{extra}]: run pip install ".[{extra}]" in a clone of its repository.'


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """A block that imports what an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}, from the `{extra}` extra. {how_to_install(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from error
