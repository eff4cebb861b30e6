"""What a client is told when something goes wrong. The log gets the rest."""

import logging
import re
from pathlib import Path
from typing import Any

from tensorgraph.formats import messages
from tensorgraph.graph import errors

log = logging.getLogger("tensorgraph.serve")
CODES = {code.number: code.name for code in messages.serving("StatusProto").DESCRIPTOR.fields[0].enum_type.values}
_SOURCE_LINE = re.compile(r'\n\s*File ".*')
_FOLDERS = re.compile(r"""(?<![\w./])/(?:[^\s/'"]+/)+""")


class TooLarge(errors.ResourceExhaustedError):
    """HTTP has a status of its own for it."""


def too_large(what: str, limit: int) -> errors.OpError:
    return TooLarge(None, None, f"{what} is over the limit of {limit} bytes.")


def invalid(message: str) -> errors.OpError:
    return errors.InvalidArgumentError(None, None, message)


def brief(value: Any) -> str:
    """Something that a client has sent, for a message."""
    text = f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def without_paths(error: errors.OpError, folder: Path) -> errors.OpError:
    """An error that came from the model in a folder, as clients may see it."""
    message = _SOURCE_LINE.sub("", error.message)
    for path in sorted({str(folder), str(folder.resolve())}, key=len, reverse=True):
        message = message.replace(path, folder.name)
    public = errors.OpError(None, None, _FOLDERS.sub("", message))
    vars(public)["error_code"] = error.error_code
    return public


def for_client(error: BaseException) -> errors.OpError:
    """Only an OpError is worded for clients."""
    if isinstance(error, errors.OpError):
        return error
    if isinstance(error, TimeoutError):
        return errors.DeadlineExceededError(None, None, "The request has passed its time limit.")
    if isinstance(error, MemoryError):
        return errors.ResourceExhaustedError(None, None, "The server has too little memory for the request.")
    log.error("Something unforeseen has happened.", exc_info=error)
    return errors.InternalError(None, None, "The server has failed. Its log says why.")
