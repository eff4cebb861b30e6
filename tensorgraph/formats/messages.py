"""The message classes of `protos/`, each an attribute of this module: `messages.Example`.

They live in a pool of their own, so that real TensorFlow can be imported beside them.
"""

import functools
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tensorgraph.formats.files import damaged

DESCRIPTORS = resources.files(__package__).joinpath("descriptors.pb").read_bytes()

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS).file:
    _pool.Add(_file)


def __getattr__(name: str) -> Any:
    try:
        kind = message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))
    except KeyError:
        raise AttributeError(f"There is no message called {name}.") from None
    kind.__module__ = __name__  # Where pickle looks for it.
    return globals().setdefault(name, kind)


@functools.cache
def serving(name: str) -> Any:
    """The class of one of TF Serving's messages."""
    return __getattr__(f"serving.{name}")


def parse(kind: Any, data: bytes, origin: object) -> Any:
    """A message read from a file, which the error names if the bytes are damaged."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise damaged(origin, f"it holds no valid {kind.__name__}") from None
