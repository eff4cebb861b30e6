"""What a file declares is checked before it is believed."""

import io
import os
import struct
import subprocess
import sys
import tracemalloc

import fuzzing
import numpy as np
import pytest
from fuzzing import block_of, table_of

from tensorgraph.formats import bundles, messages, records, tables, tensors
from tensorgraph.formats.encoding import checksum, varints
from tensorgraph.graph.errors import DataLossError

CASES = {"table": 3000, "snappy": 3000, "records": 3000, "checkpoint": 100}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize("reader", CASES)
def test_fuzzing_gives_only_clean_errors(reader, tmp_path):
    cases = CASES[reader] * (10 if os.environ.get("TENSORGRAPH_FULL_SWEEP") else 1)
    done = subprocess.run(
        [sys.executable, fuzzing.__file__, reader, str(cases), tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 << 20


def growing_keys(count, size):
    entries = [varints(size + k, 1, 0) + b"k" for k in range(count)]
    return varints(0, size, 0) + b"k" * size + b"".join(entries) + struct.pack("<II", 0, 1)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (table_of([(varints(2**32 - 1) + b"\0a" + b"\xfe\1\0" * 1000, b"\1")]), "limit"),
        (table_of([(varints(10) + b"\0a" + b"\xfe\1\0" * 1000, b"\1")]), "wrong size"),
        (table_of([(growing_keys(20_000, 100_000), b"\0")]), "limit"),
        (table_of([(bytes(100_000) + struct.pack("<I", 25_000), b"\0")], repeats=10_000), "limit"),
        (table_of([(block_of([(b"a", b"")]), b"\0")], repeats=2), "twice"),
    ],
    ids=["declared size", "copies", "shared prefixes", "one block many times", "one key twice"],
)
def test_a_small_table_cannot_unpack_to_a_large_one(little_memory, data, reason):
    with pytest.raises(ValueError, match=reason):
        tables.decode_table(data)


def entry(*sizes, **fields):
    return {"dtype": 1, "shape": {"dim": [{"size": size} for size in sizes]}, **fields}


def spans(*pairs):
    return [{"extent": [{"start": start, "length": length}]} for start, length in pairs]


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"x": entry(2**38, size=2**40)}, "data-00000-of-00001 is damaged: it ends before x"),
        ({"x": entry(2**38, size=16)}, "contradicts"),
        ({"x": entry(2**38, size=16, dtype=7)}, "contradicts"),
        ({"x": entry(0, 2**62, 2**62)}, "shape"),
        ({"x": entry(-2, -2, size=16)}, "shape"),
        ({"x": entry(*[1] * 65, size=4)}, "shape"),
        ({"x": entry(4, size=16, shard_id=1)}, "outside"),
        ({"x": entry(4, size=16), "y": entry(2, size=8, offset=8)}, "overlap"),
        ({"x": entry(2**38, slices=spans((0, 2**38)))}, "slice of x is missing"),
        ({"x": entry(4, slices=spans((0, 2), (0, 2)))}, "covered once"),
        ({"x": entry(4, slices=spans((0, 2)))}, "covered once"),
        ({"x": entry(4, slices=spans((-1, 4)))}, "outside"),
        ({"x": entry(10_001, slices=spans(*[(k, 1) for k in range(10_001)]))}, "limit of 10000"),
        ({"": {"num_shards": 2**31 - 1}}, "from 1 to 4096"),
    ],
)
def test_an_entry_that_lies(little_memory, tmp_path, entries, reason):
    kinds = {name: messages.BundleEntryProto if name else messages.BundleHeaderProto for name in ["", *entries]}
    fields = {"": {"num_shards": 1}, **entries}
    table = {name.encode(): kind(**fields[name]).SerializeToString() for name, kind in kinds.items()}
    bundles.index_path(prefix := str(tmp_path / "c")).write_bytes(tables.encode_table(table))
    bundles.data_path(prefix).write_bytes(bytes(16))
    with pytest.raises(DataLossError, match=reason):
        bundles.Bundle.open(prefix).read("x")


def test_an_index_that_is_huge_or_a_pipe_is_not_read(little_memory, tmp_path):
    os.mkfifo(tmp_path / "pipe.index")
    (tmp_path / "huge.index").touch()
    os.truncate(tmp_path / "huge.index", tables.MAX_BYTES + 1)
    for name, reason in [("pipe", "regular"), ("huge", "limit")]:
        with pytest.raises(DataLossError, match=f"{name}.index.*{reason}"):
            bundles.Bundle.open(str(tmp_path / name))


@pytest.mark.parametrize(("size", "reason"), [(2**31, "truncated"), (2**31 + 1, "limit")])
def test_a_record_with_a_false_length(little_memory, size, reason):
    length = struct.pack("<Q", size)
    stream = io.BufferedReader(io.BytesIO(length + struct.pack("<I", checksum(length)) + b"short"))
    with pytest.raises(DataLossError, match=reason):
        list(records.read_records(stream, "file"))


def test_a_constant_that_repeats_its_last_value_too_often(little_memory):
    proto = tensors.to_proto(np.zeros(0, "float32"))
    proto.tensor_shape.dim[0].size = 2**29 + 1
    proto.float_val[:] = [1, 2]
    with pytest.raises(ValueError, match="limit"):
        tensors.from_proto(proto)
