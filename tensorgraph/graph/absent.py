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
    return f'To install it, run pip install ".[{extra}]" in a clone of tensorgraph.'


@contextlib.contextmanager
def needs(extra: str, who: str = "This") -> Iterator[None]:
    """A block that imports what an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        message = f"{who} needs {package}, from tensorgraph[{extra}]. {how_to_install(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from error
