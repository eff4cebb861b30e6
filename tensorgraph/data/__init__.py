"""Input pipelines. `dataset` is what users see; it builds the stages that the other files define."""

from tensorgraph.data import experimental
from tensorgraph.data.arguments import AUTOTUNE
from tensorgraph.data.dataset import Dataset, DatasetSpec
from tensorgraph.data.iterator import Iterator, IteratorSpec, NumpyIterator
from tensorgraph.data.options import Options, ThreadingOptions
from tensorgraph.data.readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from tensorgraph.data.stages import INFINITE as INFINITE_CARDINALITY
from tensorgraph.data.stages import UNKNOWN as UNKNOWN_CARDINALITY
from tensorgraph.graph.absent import absent

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "IteratorSpec",
    "NumpyIterator",
    "Options",
    "TFRecordDataset",
    "TextLineDataset",
    "ThreadingOptions",
    "experimental",
]
__getattr__ = absent(__name__)
