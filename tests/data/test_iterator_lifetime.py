"""Iterators across checkpoints, threads, forks and the end of the process."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import tensorgraph as tf

D = tf.data.Dataset


def plain(elements):
    return [tf.nest.map_structure(lambda x: np.asarray(x).tolist(), element) for element in elements]


def words():
    return D.from_generator(lambda: map(str, range(12)), output_signature=tf.TensorSpec([], tf.string))


def in_python(function):
    return lambda x: tf.numpy_function(function, [x], tf.int64)


PIPELINES = {
    "epochs": lambda: D.range(7).shuffle(5).repeat(3).batch(2),
    "buffered-strings": lambda: words().shuffle(4).enumerate().prefetch(3),
    "threads": lambda: D.range(12).prefetch(2).map(in_python(np.square), 3).prefetch(2),
    "windows": lambda: D.range(9).window(3, 1).shuffle(3).interleave(lambda w: w.batch(2), 2),
    "scan": lambda: D.range(9).scan(np.int64(0), lambda s, x: (s + x, s)).batch(2).unbatch(),
    "cache": lambda: words().take(4).cache().repeat(3),
    "groups": lambda: D.range(12).group_by_window(lambda x: x % 3, lambda key, w: w, 3).unique(),
    "mixed": lambda: D.sample_from_datasets([D.range(5), D.range(5, 9)]).concatenate(D.range(2)),
}


@pytest.mark.parametrize("taken", [0, 1, 6, 99])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_new_pipeline_resumes_where_the_saved_one_was(tmp_path, name, taken):
    first, second = iter(PIPELINES[name]()), iter(PIPELINES[name]())
    for _ in range(taken):
        next(first, None)
    path = tf.train.Checkpoint(data=first).save(tmp_path / "c")
    next(second)
    tf.train.Checkpoint(data=second).restore(path)
    rest = plain(first)
    assert plain(second) == rest and bool(rest) == (taken < 99)


def test_another_pipeline_is_refused_and_left_as_it_was(tmp_path):
    path = tf.train.Checkpoint(data=iter(D.range(9).shuffle(3))).save(tmp_path / "c")
    other = iter(D.range(3))
    with pytest.raises(ValueError, match="Shuffle"):
        tf.train.Checkpoint(data=other).restore(path)
    assert plain(other) == [0, 1, 2]


def test_parallel_calls_overlap_and_keep_their_order():
    barrier = threading.Barrier(3, timeout=30)
    dataset = D.range(6).map(in_python(lambda x: (barrier.wait(), x)[1]), num_parallel_calls=3)
    assert plain(dataset) == list(range(6))


def test_threads_end_with_their_iterator():
    before = set(threading.enumerate())
    iterator = iter(D.counter().prefetch(2).map(in_python(np.square), 2).prefetch(2))
    next(iterator)
    started = set(threading.enumerate()) - before
    del iterator
    for thread in started:
        thread.join(30)
    assert len(started) == 4 and not any(thread.is_alive() for thread in started)


def test_threads_share_an_iterator():
    iterator, found = iter(D.range(2000).shuffle(100).prefetch(2)), []
    threads = [threading.Thread(target=lambda: found.extend(map(int, iterator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == list(range(2000))


SCRIPT = """
import os, sys, threading
import tensorgraph as tf

lines = iter(tf.data.TextLineDataset(sys.argv[1]).prefetch(2).batch(100).prefetch(2))
next(lines)
child = os.fork()
assert [int(line) for batch in lines for line in batch.numpy()] == list(range(100, 5000))
if not child:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0

def stuck():
    yield 1
    threading.Event().wait()

waiting = iter(tf.data.Dataset.from_generator(stuck, tf.int32).prefetch(1))
next(waiting)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_read_on_and_a_stuck_generator_does_not_block_the_exit(tmp_path):
    (tmp_path / "lines").write_text("\n".join(map(str, range(5000))))
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "lines"], check=True, timeout=120)
