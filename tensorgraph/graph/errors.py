"""TensorFlow's error classes, and the two that rejected operands raise in every mode."""

from typing import Any, ClassVar


class OpError(Exception):
    """An operation failed."""

    error_code: ClassVar[int] = 2

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        super().__init__(node_def, op, message, *args)
        self.node_def, self.op, self.message = node_def, op, message

    def __str__(self) -> str:
        return self.message


class CancelledError(OpError):
    """An operation was cancelled."""

    error_code = 1


class UnknownError(OpError):
    """A failure that fits no other class."""


class InvalidArgumentError(OpError):
    """An operation was given a value that it cannot take."""

    error_code = 3


class DeadlineExceededError(OpError):
    """Time ran out."""

    error_code = 4


class NotFoundError(OpError):
    """A file or an entry does not exist."""

    error_code = 5


class AlreadyExistsError(OpError):
    """A file or an entry exists already."""

    error_code = 6


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Memory or disk space ran out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """The system is not in the state that the operation needs."""

    error_code = 9


class AbortedError(OpError):
    """An operation was given up because of a concurrent one."""

    error_code = 10


class OutOfRangeError(OpError):
    """An iterator was read past its end."""

    error_code = 11


class UnimplementedError(OpError):
    """The operation does not exist for these arguments."""

    error_code = 12


class InternalError(OpError):
    """An invariant of the library is broken."""

    error_code = 13


class UnavailableError(OpError):
    """A service cannot be reached at present."""

    error_code = 14


class DataLossError(OpError):
    """Stored data is truncated or damaged."""

    error_code = 15


class UnauthenticatedError(OpError):
    """The caller has no valid credentials."""

    error_code = 16


class _OperandError(InvalidArgumentError):
    """TensorFlow raises a built-in class while tracing and an OpError later. These are both."""

    def __init__(self, message: str) -> None:
        super().__init__(None, None, message)
        self.args = (message,)


class OperandError(_OperandError, ValueError):
    """An operand has a shape or a value that the operation cannot take."""


class DTypeError(_OperandError, TypeError):
    """An operand has a dtype that the operation cannot take."""


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked a symbolic tensor for its value."""


class NotYetKnown(ValueError):
    """An op needs a rank or a value that the trace lacks. `primitives.deferred` catches it."""
