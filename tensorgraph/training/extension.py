"""What a trainer expects of an extension. Any callable will do: each attribute here is optional."""

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tensorgraph.training.serialization import Serializer

if TYPE_CHECKING:
    from tensorgraph.training.trainer import Trainer

# Extensions that add to the observation run first, then those that change it, then those that only read it.
PRIORITY_WRITER, PRIORITY_EDITOR, PRIORITY_READER = 300, 200, 100


class Extension:
    """A base class for extensions. `trigger` and `priority` are the defaults for `Trainer.extend`."""

    trigger: Any = (1, "iteration")
    priority = PRIORITY_READER
    name: str | None = None  # The trainer sets it, to `default_name` unless it is told another.

    @property
    def default_name(self) -> str:
        return type(self).__name__

    def __call__(self, trainer: "Trainer") -> Any:
        """Does the work, after each update at which the trigger fires."""
        raise NotImplementedError(f"The extension {type(self).__name__} must define __call__(self, trainer).")

    def initialize(self, trainer: "Trainer") -> None:
        """Called before the first update, once any snapshot is loaded."""

    def finalize(self) -> None:
        """Called at the end of the run, however it ends."""

    def on_error(self, trainer: "Trainer", exc: Exception, tb: TracebackType | None) -> None:
        """Called before `finalize` if the updater or an extension has raised."""

    def serialize(self, serializer: Serializer) -> None:
        """Saves or loads what a resumed run needs, as in `self.count = serializer("count", self.count)`."""


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    finalizer: Callable[[], Any] | None = None,
    initializer: Callable[["Trainer"], Any] | None = None,
    on_error: Callable[..., Any] | None = None,
) -> Callable[[Any], Any]:
    """A decorator that gives a function of the trainer the attributes of an `Extension`."""

    def decorate(function: Any) -> Any:
        if not callable(function):  # It is the trainer, then.
            raise TypeError("make_extension needs its parentheses: write @make_extension().")
        function.trigger = Extension.trigger if trigger is None else trigger
        function.priority = Extension.priority if priority is None else priority
        function.default_name = default_name or getattr(function, "__name__", None)
        function.initialize, function.finalize, function.on_error = initializer, finalizer, on_error
        return function

    return decorate
