"""Datasets of the records in files."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorgraph.data.arguments import tuned
from tensorgraph.data.dataset import Dataset, scalars
from tensorgraph.data.mapping import Interleave
from tensorgraph.data.sources import Generated
from tensorgraph.data.stages import Element, Stage, positive
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.ops.files import as_path
from tensorgraph.primitives import views
from tensorgraph.primitives.files import compression_of, open_file, read_lines, read_records


class FileDataset(Dataset):
    """The records that `read(path, compression)` finds in each file, from `parallel` files in turn."""

    def __init__(
        self, filenames: Any, read: Callable[[str, str], Iterator[bytes]], compression: Any, parallel: Any
    ) -> None:
        if not isinstance(filenames, Dataset):
            filenames = Dataset.from_tensor_slices(views.reshape(as_path(filenames), [-1]))
        if getattr(filenames.element_spec, "dtype", None) is not string or filenames._structure.specs[0].dims:
            raise TypeError(f"File names must be scalar strings, not {filenames.element_spec}.")

        def make(names: Stage, compression: Any, parallel: Any) -> Stage:
            kind = compression_of(compression)

            def records(name: Element) -> Stage:
                return Generated(functools.partial(read, os.fsdecode(name[0].numpy()), kind), _element, True)

            return Interleave(names, records, 1 if parallel is None else tuned(parallel, "num_parallel_reads"))

        vars(self).update(vars(filenames._then(make, compression, parallel, gives=scalars(string))))


def _element(record: bytes) -> Element:
    return [EagerTensor(np.array(record, object), string)]


class TextLineDataset(FileDataset):
    """The lines of text files, without their line ends."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__(filenames, read_lines, compression_type, num_parallel_reads)


class TFRecordDataset(FileDataset):
    """The records of TFRecord files."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__(filenames, read_records, compression_type, num_parallel_reads)


class FixedLengthRecordDataset(FileDataset):
    """Records of one size, between a header and a footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: Any = None,
    ) -> None:
        size, header, footer = (positive(record_bytes, "record_bytes"), int(header_bytes or 0), int(footer_bytes or 0))

        def read(path: str, compression: str) -> Iterator[bytes]:
            with open_file(path, "rb", compression) as file:
                ahead = file.read(header + footer)[header:]
                while len(ahead := ahead + file.read(size)) == size + footer:
                    yield ahead[:size]
                    ahead = ahead[size:]
            if len(ahead) != footer:
                raise OperandError(f"{path} does not hold a whole number of records of {size} bytes.")

        super().__init__(filenames, read, compression_type, num_parallel_reads)
