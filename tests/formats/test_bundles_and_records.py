"""Records, tables and bundles: known bytes, damage, and writers that die."""

import io
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from tensorgraph.formats import bundles, encoding, records, tables
from tensorgraph.graph.errors import DataLossError, NotFoundError

ARRAYS = {
    "matrix": np.arange(6, dtype="float32").reshape(2, 3).T,
    "scalar": np.array(7, "int64"),
    "empty": np.zeros((0, 2), "float16"),
    "words": np.array([[b"caf\xc3\xa9", b""], [b"\0" * 200, b"x"]], object),
}


def read_all(prefix):
    bundle = bundles.Bundle.open(prefix)
    return {name: bundle.read(name) for name in bundle.names()}


def test_checksum_of_the_standard_vector():
    assert encoding.checksum(b"1234", b"56789") == (0xE3069283 >> 15 | 0xE3069283 << 17) + 0xA282EAD8 & 0xFFFFFFFF


def test_records_round_trip_and_every_damage_is_found():
    items = [b"first", b"", b"\xff" * 20]
    data = b"".join(map(records.frame, items))
    assert data[:8] == b"\5\0\0\0\0\0\0\0" and data[12:17] == b"first"
    assert list(records.read_records(io.BytesIO(data), "file")) == items
    flipped = [data[:k] + bytes([data[k] ^ 4]) + data[k + 1 :] for k in range(len(data))]
    for damaged in flipped + [data[:k] for k in range(1, len(data)) if k not in (21, 37)]:
        with pytest.raises(DataLossError, match="file"):
            list(records.read_records(io.BytesIO(damaged), "file"))


def test_table_of_many_blocks():
    table = {b"key %d" % k: b"v" * (k % 200) for k in range(3000)}
    decoded = tables.decode_table(tables.encode_table(table))
    assert decoded == table and list(decoded) == sorted(table)


def test_snappy_literals_and_overlapping_copies():
    assert tables._decompress(b"\x0c\x04ab\x0d\x02\x0a\x09\x00") == b"ababababaaba"
    with pytest.raises(ValueError, match="outside"):
        tables._decompress(b"\x05\x00a\x01\x02")


def test_bundle_round_trip(tmp_path):
    prefix = str(tmp_path / "new folder" / "größe")
    bundles.write_bundle(prefix, ARRAYS)
    assert sorted(os.listdir(tmp_path / "new folder")) == ["größe.data-00000-of-00001", "größe.index"]
    np.testing.assert_equal(read_all(prefix), ARRAYS)


@pytest.mark.parametrize("part", [bundles.data_path, bundles.index_path])
def test_damage_is_an_error_that_names_the_file(tmp_path, part):
    prefix = str(tmp_path / "c")
    bundles.write_bundle(prefix, ARRAYS)
    data = part(prefix).read_bytes()
    flipped = [data[:k] + bytes([data[k] ^ 1]) + data[k + 1 :] for k in range(len(data))]
    for damaged in flipped + [data[:k] for k in range(0, len(data), 7)]:
        part(prefix).write_bytes(damaged)
        with pytest.raises(DataLossError, match=part(prefix).name):
            read_all(prefix)
    part(prefix).unlink()
    with pytest.raises(NotFoundError, match=part(prefix).name):
        read_all(prefix)


def test_a_crash_at_any_step_leaves_one_whole_bundle(tmp_path, monkeypatch):
    """Copies the folder before each rename and sync, which is what a killed writer would leave."""
    live, left = tmp_path / "live", []
    bundles.write_bundle(str(live / "c"), {"x": np.zeros(3)})

    def recording(function):
        def step(*args):
            left.append(shutil.copytree(live, tmp_path / str(len(left))))
            return function(*args)

        return step

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", recording(os.fsync))
        patch.setattr(Path, "replace", recording(Path.replace))
        bundles.write_bundle(str(live / "c"), {"x": np.ones(5)})
    seen = [read_all(str(folder / "c"))["x"].tolist() for folder in left]
    assert seen == sorted(seen) and {tuple(x) for x in seen} == {(0,) * 3, (1,) * 5}
    for folder, before in zip(left, seen):
        with pytest.raises(TypeError):
            bundles.write_bundle(str(folder / "c"), {"a": np.ones(9), "b": np.zeros(1, "M8[s]")})
        assert read_all(str(folder / "c"))["x"].tolist() == before
        assert len(os.listdir(folder)) == 2


def test_writers_and_readers_at_once(tmp_path):
    prefix, sizes = str(tmp_path / "c"), set()
    bundles.write_bundle(prefix, {"x": np.full(1, 1)})

    def write(size):
        for _ in range(10):
            bundles.write_bundle(prefix, {"x": np.full(size, size)})

    writers = [threading.Thread(target=write, args=[size]) for size in (100, 2000)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers) or not sizes - {1}:
        x = read_all(prefix)["x"]
        assert (x == len(x)).all()
        sizes.add(len(x))
