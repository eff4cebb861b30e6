"""What a public module says of a name that it lacks."""

from collections.abc import Callable
from typing import NoReturn


def absent(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` for a module, given the name by which users know it."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(
            f"`{module}.{name}` does not exist. tensorgraph has only a part of TensorFlow's API: "
            "see its compatibility page, docs/compatibility.md."
        )

    return missing
