"""Keeping the elements of the first whole pass, in memory or in a file."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorgraph.data.combining import Counted
from tensorgraph.data.grouping import Chunks, batch
from tensorgraph.data.mapping import Map
from tensorgraph.data.sources import Column, Generated, Rows
from tensorgraph.data.stages import Element, Listed, OneToOne, Stage, State
from tensorgraph.graph.spec import Spec
from tensorgraph.ops.parsing import parse_tensor, serialize_tensor
from tensorgraph.primitives.files import open_file, read_records
from tensorgraph.primitives.views import ensure_shape

_TABLE_BYTES = 1 << 30  # The largest cache that is computed in one call.


@dataclass(eq=False)
class Cache(OneToOne):
    source: Stage
    whole: list[Element] | None = None

    def start(self) -> State:
        if self.whole is None:
            return State(source=self.source.start(), items=[], index=0)
        return State(source=None, items=self.whole, index=0)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        if at.source is not None:
            at.items += (more := self.source.read(at.source, limit))
            # A reader that knows the length may never ask for the element after the last.
            if not more or len(at.items) == self.source.cardinality():
                self.whole = at.items
        return Listed(at.items).read(at, limit)


def in_memory(source: Stage, element_bytes: int) -> Stage:
    """Rows that are computed from rows become a table of their own, which shuffles and batches by index."""
    if isinstance(source, Rows) and isinstance(source.source, Listed):
        return source
    count = source.cardinality()
    if not (isinstance(source, Map) and source.is_table() and 0 < count * element_bytes <= _TABLE_BYTES):
        return Cache(source)
    [columns] = batch(source, lambda stage: Chunks(stage, count, False)).elements()
    return Rows.first(count, list(map(Column, columns)))


def in_file(source: Stage, prefix: str, specs: Sequence[Spec]) -> Stage:
    """A record for each tensor. The file gets its name only once it is whole."""
    from tensorgraph.formats.records import frame

    path = f"{prefix}.records"

    def elements() -> Iterator[Element]:
        if os.path.exists(path):
            for records in zip(*[read_records(path, "")] * len(specs), strict=True):
                yield [ensure_shape(parse_tensor(r, s.dtype), s.dims) for r, s in zip(records, specs)]
            return
        partial, writer = f"{path}.{uuid.uuid4().hex}", os.getpid()
        try:
            with open_file(partial, "wb") as file:
                for element in source.elements():
                    file.writelines(frame(serialize_tensor(x)._array.item()) for x in element)
                    file.flush()  # Or a forked child would write what is buffered a second time.
                    yield element
            os.replace(partial, path)
        finally:
            if os.getpid() == writer and os.path.exists(partial):
                os.remove(partial)

    stage = Generated(elements, lambda element: element, reads_file=True)
    return stage if source.cardinality() < 0 else Counted(stage, source.cardinality())
