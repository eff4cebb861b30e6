"""Module: a named container of variables and other modules."""


class Module:
    """A base class for objects that hold variables."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name
