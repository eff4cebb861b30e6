"""Run as a script, since it caps its own memory: `fuzzing.py READER CASES FOLDER [SEED]`.

A reader gets changed copies of valid input. Most are changed beneath the checksums, which are then made to match.
It may succeed or raise its own kind of error, and it must do so in time.
"""

import collections
import gzip
import io
import os
import random
import resource
import signal
import struct
import sys
import warnings
from pathlib import Path

import numpy as np

import tensorgraph as tf
from tensorgraph.formats import bundles, messages, records, tables
from tensorgraph.formats.encoding import checksum, varints
from tensorgraph.primitives.files import read_records

MEMORY, SECONDS = 256 << 20, 2  # Beyond what the imports take; of processor time, for one case.
EXTREMES = [0, 1, 2, 3, 7, 20, 21, 127, 128, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**62, 2**63 - 1]
chance = random.Random()


def mutated(data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, number = chance.randrange(len(data) + 1), chance.choice(EXTREMES)
        start = chance.randrange(len(data) + 1)
        options = [
            chance.randbytes(1),
            varints(number),
            number.to_bytes(8, "little"),
            b"",
            data[start : start + 30] * 3,
        ]
        insert = chance.choice(options)
        data[at : at + chance.choice([0, 1, len(insert), len(insert), len(insert), 10**6])] = insert
    return bytes(data)


def sometimes(data, odds=0.3):
    return mutated(data) if chance.random() < odds else data


def block_of(entries):
    """With shared prefixes."""
    block, last = b"", b""
    for key, value in entries:
        shared = next((k for k, (a, b) in enumerate(zip(key, last)) if a != b), 0)
        block, last = block + varints(shared, len(key) - shared, len(value)) + key[shared:] + value, key
    return block + struct.pack("<II", 0, 1)


def compressed(block):
    """Snappy, in short literals."""
    pieces = [block[k : k + 40] for k in range(0, len(block), 40)]
    return varints(len(block)) + b"".join(bytes([len(piece) - 1 << 2]) + piece for piece in pieces)


def table_of(blocks, change=bytes, repeats=1):
    """From (block, type byte) pairs."""
    data = bytearray()

    def add(block, kind=b"\0"):
        handle = varints(len(data), len(block))
        data.extend(block + kind + struct.pack("<I", checksum(block, kind)))
        return handle

    index = [(b"%d" % k, change(add(*block))) for k, block in enumerate(blocks)] * repeats
    handles = add(block_of([])) + add(change(block_of(index)))
    return bytes(data) + change(handles).ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def fuzz_table(folder):
    plain = [sometimes(block_of([(b"layer/%d/%d" % (j, k), b"v" * k) for k in range(9)])) for j in range(2)]
    data = table_of([(plain[0], b"\0"), (sometimes(compressed(plain[1])), b"\1")], lambda x: sometimes(x, 0.1))
    tables.decode_table(sometimes(data, 0.1))


def fuzz_snappy(folder):
    valid = b"\x58\x04ab\x0d\x02\x0a\x09\x00\xf0\x02xyz\xff\x05\0\0\0\xf4\x08\0abcdefghi"
    tables._decompress(sometimes(valid, 0.95))


def fuzz_records(folder):
    length = sometimes(struct.pack("<Q", 5))[:8].ljust(8, b"\0")
    forged = length + struct.pack("<I", checksum(length)) + records.frame(b"first")[12:]
    data = sometimes(records.frame(b"") + forged + records.frame(b"x" * 300))
    if chance.random() < 0.8:
        list(records.read_records(io.BytesIO(data), "file"))
    else:
        (folder / "records").write_bytes(sometimes(gzip.compress(data)))
        list(read_records(str(folder / "records"), chance.choice(["GZIP", "GZIP", "ZLIB"])))


def change_field(message):
    """Gives one field, at any depth, another value."""
    field = chance.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if hasattr(value, "add"):
        if not value or chance.random() < 0.2:
            value.extend(list(value) * chance.choice([1, 40]) or [value.add()])
        elif chance.random() < 0.1:
            del value[0]
        else:
            change_field(chance.choice(value))
    elif field.message_type:
        change_field(value)
    elif isinstance(value, str):
        setattr(
            message, field.name, chance.choice(["", "0", "w", "rows", "VARIABLE_VALUE", "w/.ATTRIBUTES/VARIABLE_VALUE"])
        )
    elif isinstance(value, int):
        number = chance.choice([*EXTREMES, value + 1, value - 1, -1, -(2**62)])
        setattr(message, field.name, number if field.type == field.TYPE_INT64 else number % 2**31)


def objects():
    rows = iter(tf.data.Dataset.from_tensor_slices(np.ones((6, 2))).batch(2).take(5).shuffle(3, seed=1))
    next(rows)
    names = [tf.Variable([b"ab", b"", b"c"]), tf.Variable(np.zeros((0, 2)))]
    return tf.train.Checkpoint(w=tf.Variable(np.ones((6, 50), "float32")), names=names, rows=rows)


def fuzz_checkpoint(folder):
    valid, prefix = str(folder / "valid"), str(folder / "changed")
    if not bundles.index_path(valid).exists():
        objects().write(valid)
    bundle = bundles.Bundle.open(valid)
    arrays = {name: bundle.read(name) for name in bundle.names()}
    target = chance.choice(["entry", "entry", "graph", "iterator", "data"])
    if target == "graph":
        graph = messages.TrackableObjectGraph.FromString(arrays["_CHECKPOINTABLE_OBJECT_GRAPH"].item())
        change_field(graph)
        arrays["_CHECKPOINTABLE_OBJECT_GRAPH"][()] = sometimes(graph.SerializeToString(), 0.1)
    elif target == "iterator":
        flat = arrays[
            chance.choice([name for name in arrays if name.startswith("rows") and arrays[name].size])
        ].reshape(-1)
        flat[0] = mutated(flat[0]) if chance.random() < 0.5 else flat[0].replace(*chance.sample(JSON, 2), 1)
    bundles.write_bundle(prefix, arrays, 700)
    if target == "entry":
        table = tables.decode_table(bundles.index_path(prefix).read_bytes())
        key = chance.choice(list(table))
        entry = (messages.BundleEntryProto if key else messages.BundleHeaderProto).FromString(table[key])
        change_field(entry)
        bundles.index_path(prefix).write_bytes(tables.encode_table(table | {key: entry.SerializeToString()}))
    elif target == "data":
        path = chance.choice(sorted(folder.glob("changed.data*")))
        path.write_bytes(mutated(path.read_bytes()))
    live = objects()
    live.w.assign(np.zeros((6, 50), "float32"))
    try:
        tf.train.list_variables(prefix)
        live.read(prefix).expect_partial()
    except Exception:
        assert not live.w.numpy().any(), "a restore that failed has assigned"
        raise


JSON = [b"0", b"1", b"99", b"null", b'"tensor"', b'"state"', b'"task"', b'"at"', b'"seeds"', b"[" * 5000, b"[]", b"{}"]
CLEAN = {
    "table": ValueError,
    "snappy": ValueError,
    "records": tf.errors.DataLossError,
    "checkpoint": (tf.errors.OpError, ValueError),
}


def out_of_time(*_):
    raise SystemExit(f"A case took more than {SECONDS} seconds.")


def main(reader, cases, folder, seed=0):
    warnings.simplefilter("error")
    os.fsync = lambda descriptor: None  # Only the readers are on trial, and the disk is slow.
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY,) * 2)
    signal.signal(signal.SIGPROF, out_of_time)
    outcomes = collections.Counter()
    for case in range(int(seed), int(seed) + int(cases)):
        chance.seed(case)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            globals()[f"fuzz_{reader}"](Path(folder))
            outcomes["read"] += 1
        except BaseException as error:
            ours = type(error) is ValueError or isinstance(error, tf.errors.OpError)
            if not ours or not isinstance(error, CLEAN[reader]) or isinstance(error, tf.errors.ResourceExhaustedError):
                error.add_note(f"In case {case}.")
                raise
            outcomes[type(error).__name__] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(dict(outcomes))
    assert 0.02 < outcomes["read"] / int(cases) < 0.9, "the changes miss the reader, or it refuses everything"


if __name__ == "__main__":
    main(*sys.argv[1:])
