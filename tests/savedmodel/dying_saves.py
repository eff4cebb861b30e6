"""Run as a script, since it forks: `dying_saves.py TRIAL KIND FOLDER SCRATCH` makes saves of one kind fail in one way.

Each save is of a numbered generation, and each trial starts from what the last one left. After each, the folder
must load as one whole generation: the last whose save returned, or the next.
"""

import contextlib
import errno
import itertools
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

import tensorgraph as tf

KILLS = 200 if os.environ.get("TENSORGRAPH_FULL_SWEEP") else 30


def state(generation, size=20_000):
    made = tf.Module()
    made.generation = tf.Variable(generation)
    made.weights = [tf.Variable(np.full(size + generation % 5, generation + k), shape=[None]) for k in range(3)]
    return made


def generation_of(found):
    generation = int(found.generation)
    for k, weight in enumerate(found.weights):
        np.testing.assert_array_equal(weight.numpy(), np.full(20_000 + generation % 5, generation + k))
    return generation


def restored(prefix):
    tf.train.Checkpoint(model=(found := state(0))).read(prefix).assert_consumed()
    return generation_of(found)


class Prefix:
    files = 4  # At most, after a save that ends.

    def save(self, folder, generation):
        policy = tf.train.experimental.MaxShardSizePolicy(200_000) if generation % 3 else None
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        tf.train.Checkpoint(model=state(generation)).write(folder / "c", options)

    def load(self, folder):
        return restored(folder / "c")


class Manager:
    files = None  # One that dies just before it deletes an old checkpoint leaves that, whole.

    def save(self, folder, generation):
        tf.train.CheckpointManager(tf.train.Checkpoint(model=state(generation)), folder, 1).save(generation)

    def load(self, folder):
        reader = tf.train.load_checkpoint(folder)
        found = tf.Module()
        value = "model/{}/.ATTRIBUTES/VARIABLE_VALUE".format
        found.generation = reader.get_tensor(value("generation"))
        found.weights = [tf.constant(reader.get_tensor(value(f"weights/{k}"))) for k in range(3)]
        return generation_of(found)


class Export:
    files = 5

    def save(self, folder, generation):
        model = state(generation)
        setattr(model, f"mark_{generation}", tf.Variable(0))  # So that the graph fits no other generation.
        with tempfile.TemporaryDirectory() as sources:
            # One is a file. The other is a file and a folder by turns, whose file has a new name each time.
            for name in ["a", f"b/{generation}" if generation % 3 else "b"]:
                Path(sources, name).parent.mkdir(exist_ok=True)
                Path(sources, name).write_text(str(generation))
            model.assets = [tf.saved_model.Asset(Path(sources, name)) for name in "ab"]
            tf.saved_model.save(model, folder)

    def load(self, folder, with_assets=True):
        loaded = tf.saved_model.load(folder)
        generation = generation_of(loaded)
        assert hasattr(loaded, f"mark_{generation}")
        if with_assets:
            paths = [Path(asset.asset_path.numpy().decode()) for asset in loaded.assets]
            texts = [file.read_text() for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
            assert texts == [str(generation)] * 2
            key = "generation/.ATTRIBUTES/VARIABLE_VALUE"
            assert tf.train.load_variable(folder / "variables/variables", key) == generation
        return generation


def forked(function, *args):
    if pid := os.fork():
        return pid
    try:
        function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def listed(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def assert_tidy(kind, folder):
    kind.save(folder, 10**6 + 1)
    assert not [path for path in folder.rglob("*") if path.suffix in (".new", ".draft")]
    assert kind.files is None or len(listed(folder)) <= kind.files, listed(folder)


def killed_at_random(kind, folder):
    def keep_saving(start, pipe):
        for generation in itertools.count(start + 1):
            os.write(pipe, b".")
            kind.save(folder, generation)

    began = time.perf_counter()
    for generation in range(1, 6):
        kind.save(folder, generation)
    duration, chance, outcomes = min((time.perf_counter() - began) / 5, 0.05), random.Random(0), set()
    for _ in range(KILLS):
        source, sink = os.pipe()
        pid = forked(keep_saving, generation, sink)
        os.close(sink)
        with open(source, "rb", 0) as pipe:
            pipe.read(1)
            time.sleep(chance.uniform(0, 2.5 * duration))
            os.kill(pid, signal.SIGKILL)
            assert exit_code(pid) == -signal.SIGKILL
            returned = generation + len(pipe.read())
        generation = kind.load(folder)
        outcomes.add(generation - returned)
    assert outcomes <= {0, 1}, outcomes
    assert_tidy(kind, folder)


def killed_at_every_step(kind, folder):
    """Before each call that opens, renames or removes something."""

    def save_until(step, generation):
        steps = itertools.count()

        def count(event, args):
            if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        kind.save(folder, generation)

    generation, outcomes = 0, set()
    for step in itertools.count():
        kind.save(folder, generation := generation + 6 - generation % 3)
        code = exit_code(forked(save_until, step, generation + 1))
        outcomes.add(outcome := kind.load(folder) - generation)
        if code == 0:
            break
        assert code == -signal.SIGKILL
        # The save that recovers dies too.
        exit_code(forked(save_until, step * 7 % 23, generation + 2))
        assert kind.load(folder) - generation in (outcome, 2)
    assert outcomes == {0, 1} and outcome == 1 and step > 10
    assert_tidy(kind, folder)


def assert_no_room(kind, folder, number):
    before = {path: path.read_bytes() for path in listed(folder)}
    try:
        kind.save(folder, 3)
    except tf.errors.ResourceExhaustedError as error:
        assert isinstance(error, OSError) and error.errno == number and str(folder) in str(error)
    else:
        return False
    assert kind.load(folder) == 0
    after = {path: path.read_bytes() for path in listed(folder)}
    assert before.items() <= after.items() and all(path.name.startswith("ckpt-3.") for path in after.keys() - before)
    return True


def file_size_limit(kind, folder):
    for size in (10, 5000, 200_000, 480_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        assert assert_no_room(kind, folder, errno.EFBIG)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert_tidy(kind, folder)


def full_disk(kind, folder):
    """The folder is a small file system of its own. It has more room each time, until a save fits."""
    filler = folder / "filler"
    with contextlib.suppress(OSError), filler.open("wb", 0) as file:
        while file.write(bytes(4096)):
            pass
    failures = 0
    while assert_no_room(kind, folder, errno.ENOSPC):
        failures += 1
        os.truncate(filler, filler.stat().st_size - 4096 * (18 if 3 < failures < 10 else 1))  # Quickly past the middle.
    assert failures > 12 and kind.load(folder) == 3


def two_writers_and_a_reader(kind, folder):
    def write(first):
        for generation in range(first, first + 30, 2):
            kind.save(folder, generation)

    running, seen = {forked(write, first) for first in (1, 2)}, set()
    while running:
        seen.add(kind.load(folder, False) if isinstance(kind, Export) else kind.load(folder))
        for pid in list(running):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                assert ended[1] == 0
                running.remove(pid)
    assert kind.load(folder) in (29, 30) and max(seen) > 0
    assert_tidy(kind, folder)


if __name__ == "__main__":
    trial, kind, folder = globals()[sys.argv[1]], globals()[sys.argv[2]](), Path(sys.argv[3])
    tempfile.tempdir = sys.argv[4]  # What killed processes leave is removed with it.
    kind.save(folder, 0)
    assert kind.load(folder) == 0
    trial(kind, folder)
