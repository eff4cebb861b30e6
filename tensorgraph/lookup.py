"""Tables from keys to values."""

import types

from tensorgraph.graph.absent import absent
from tensorgraph.ops.lookup import (
    KeyValueTensorInitializer,
    StaticHashTable,
    StaticVocabularyTable,
    TextFileIndex,
    TextFileInitializer,
)
from tensorgraph.ops.lookup import MutableHashTable as _MutableHashTable

experimental = types.SimpleNamespace(MutableHashTable=_MutableHashTable)

__all__ = [
    "KeyValueTensorInitializer",
    "StaticHashTable",
    "StaticVocabularyTable",
    "TextFileIndex",
    "TextFileInitializer",
    "experimental",
]
__getattr__ = absent(__name__)
