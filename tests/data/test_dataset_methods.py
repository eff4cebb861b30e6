"""What each method yields. Orders that depend on a seed were recorded from TensorFlow 2.22."""

import collections
import gzip
import zlib

import numpy as np
import pytest

import tensorgraph as tf

D, Spec = tf.data.Dataset, tf.TensorSpec
Pair = collections.namedtuple("Pair", "b a")
Invalid = tf.errors.InvalidArgumentError


def plain(x):
    if isinstance(x, D):
        return [plain(element) for element in x]
    return tf.nest.map_structure(
        lambda y: plain(y) if isinstance(y, D) else y if y is None else np.asarray(y).tolist(), x
    )


def i64(value):
    return tf.constant(value, tf.int64)


def counting(n):
    """Like range, but element by element, and of unknown length."""
    return D.from_generator(lambda: range(n), output_signature=Spec([], tf.int64))


def ragged(stop):
    return D.range(1, stop).map(lambda n: tf.range(n))


CASES = {
    "range-down": (lambda: D.range(5, 0, -2, output_type=tf.float32), [5, 3, 1]),
    "counter": (lambda: D.counter(5, -2).batch(2).take(2), [[5, 3], [1, -1]]),
    "random": (lambda: D.random(4).take(3), [3128586565, 2023892699, 452966358]),
    "shuffle": (
        lambda: D.range(6).repeat(3).shuffle(4, seed=5).batch(5),
        [[1, 4, 5, 0, 2], [1, 0, 3, 3, 0], [1, 4, 5, 2, 4], [3, 2, 5]],
    ),
    "shuffle-fixed": (lambda: D.range(6).shuffle(7, 5, False).repeat(2), [1, 5, 2, 0, 4, 3, 1, 5, 2, 0, 4, 3]),
    "enumerate-endless": (lambda: D.range(2).repeat().enumerate(2).take(3), [(2, 0), (3, 1), (4, 0)]),
    "skip-all": (lambda: D.range(3).skip(-1), []),
    "rebatch": (lambda: D.range(7).batch(4).rebatch(3), [[0, 1, 2], [3, 4, 5], [6]]),
    "pad-to-numpy-size": (lambda: ragged(3).padded_batch(2, np.int64(3)), [[[0, 0, 0], [0, 1, 0]]]),
    "pad-to-scalar-tensor": (lambda: ragged(3).padded_batch(2, i64(3)), [[[0, 0, 0], [0, 1, 0]]]),
    "window-gaps": (lambda: D.range(7).window(2, 4), [[0, 1], [4, 5]]),
    "window-stride": (lambda: D.range(7).window(3, 2, 2), [[0, 2, 4], [2, 4, 6], [4, 6], [6]]),
    "window-dict": (
        lambda: D.from_tensor_slices({"a": [1, 2, 3], "b": list("xyz")}).window(2, drop_remainder=True),
        [{"a": [1, 2], "b": [b"x", b"y"]}],
    ),
    "window-reduce": (lambda: D.range(4).window(2).map(lambda w: w.reduce(i64(0), tf.add)), [1, 5]),
    "interleave": (lambda: D.range(1, 5).interleave(D.range, 3, 2), [0, 0, 1, 0, 1, 0, 1, 2, 2, 3]),
    "datasets": (lambda: D.from_tensor_slices([D.range(2), D.range(1)]).flat_map(lambda d: d), [0, 1, 0]),
    "namedtuple": (
        lambda: D.from_tensor_slices(Pair([1, 2], ["a", "b\0"])).map(lambda p: p._replace(b=p.b + 1)).batch(2),
        [Pair([2, 3], [b"a", b"b\0"])],
    ),
    "python-results": (
        lambda: D.range(2).map(lambda x: ([x, 7], None, "s")).batch(2),
        [([[0, 7], [1, 7]], None, [b"s", b"s"])],
    ),
    "zip-dict": (lambda: D.zip({"a": counting(2), "b": D.counter(5)}), [{"a": 0, "b": 5}, {"a": 1, "b": 6}]),
    "unique": (lambda: D.from_tensor_slices([1, 2, 1, 3]).unique(), [1, 2, 3]),
    "choose": (lambda: D.choose_from_datasets([D.range(1), D.range(5, 9)], D.range(2).repeat(3)), [0, 5]),
    "choose-past-empty": (
        lambda: D.choose_from_datasets([D.range(1), D.range(5, 9)], D.range(2).repeat(3), False),
        [0, 5, 6, 7],
    ),
    "sample-zero-weight": (lambda: D.sample_from_datasets([D.range(3), D.range(5, 7)], [0.0, 1.0]), [5, 6]),
    "group": (
        lambda: D.range(8).group_by_window(lambda x: (9 - x) % 3, lambda key, w: w.batch(2), 2),
        [[0, 3], [1, 4], [2, 5], [6], [7]],
    ),
    "buckets": (
        lambda: ragged(5).bucket_by_sequence_length(tf.size, [4, 6], [2, 2, 2], None, i64(9), True),
        [[[0, 9, 9], [0, 1, 9]], [[0, 1, 2]], [[0, 1, 2, 3, 9]]],
    ),
    "padded-dict": (
        lambda: ragged(3).map(lambda x: {"x": x, "s": tf.as_string(x)}).padded_batch(2, {"x": [3], "s": [None]}),
        [{"x": [[0, 0, 0], [0, 1, 0]], "s": [[b"0", b""], [b"0", b"1"]]}],
    ),
    "scan-grows": (
        lambda: D.range(3).scan(tf.zeros([0], tf.int64), lambda s, x: (tf.concat([s, [x]], 0), s)),
        [[], [0], [0, 1]],
    ),
    "ignore-errors": (lambda: D.range(5).map(lambda x: 6 // (x - 2)).ignore_errors().batch(4), [[-3, -6, 6, 3]]),
    "generator-types": (
        lambda: D.from_generator(lambda: [(1.0, [2])], (tf.int32, tf.float32), ([], [None])),
        [(1, [2.0])],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_elements_and_cardinality(name):
    make, expected = CASES[name]
    dataset = make()
    assert int(dataset.cardinality()) in (len(expected), tf.data.UNKNOWN_CARDINALITY)
    assert plain(dataset) == expected


ERRORS = {
    "batch-size": (lambda: D.range(3).batch(0), Invalid, "batch_size"),
    "buffer-size": (lambda: D.range(3).shuffle(0), Invalid, "buffer_size"),
    "shard": (lambda: D.range(3).shard(3, 3), Invalid, "no shard 3"),
    "scalar-slices": (lambda: D.from_tensor_slices(3), ValueError, "rank 1"),
    "predicate": (lambda: D.range(3).filter(lambda x: x), ValueError, "bool"),
    "flat-map": (lambda: D.range(3).flat_map(lambda x: x), TypeError, "return a Dataset"),
    "concatenate": (lambda: D.range(3).concatenate(D.from_tensors(1.0)), TypeError, "differ"),
    "state": (lambda: D.range(3).reduce(0, lambda s, x: x), TypeError, "state"),
    "padding": (lambda: list(ragged(4).padded_batch(3, [2])), tf.errors.DataLossError, "Cannot pad"),
    "single": (lambda: D.range(3).get_single_element(), Invalid, "more than one"),
    "windows": (lambda: D.range(3).window(2).batch(2), TypeError, "flat_map"),
    "option": (lambda: setattr(tf.data.Options(), "determinstic", True), AttributeError, "determinstic"),
    "count": (
        lambda: list(counting(3).apply(tf.data.experimental.assert_cardinality(2))),
        tf.errors.FailedPreconditionError,
        "Expected 2",
    ),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors(name):
    call, kind, words = ERRORS[name]
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize("seed", range(25))
def test_indices_give_what_elements_give(seed):
    """Random pipelines, once over a table and once over a generator, which has no short ways."""
    rng = np.random.default_rng(seed)
    steps = [
        lambda d, n: d.shuffle(3 * n, seed=n),
        lambda d, n: d.repeat(n % 3 + 1),
        lambda d, n: d.take(7 * n),
        lambda d, n: d.skip(n),
        lambda d, n: d.shard(n % 3 + 1, n % 3),
        lambda d, n: d.map(lambda x: x + 1),
        lambda d, n: d.cache(),
        lambda d, n: d.batch(n).unbatch(),
    ]
    fast, slow = D.range(40), counting(40)
    for k, n in zip(rng.integers(len(steps), size=5), rng.integers(1, 9, size=5).tolist()):
        fast, slow = steps[k](fast, n), steps[k](slow, n)
    for _ in range(2):
        batches, elements = plain(fast.batch(6)), plain(slow)
        assert batches == [elements[k : k + 6] for k in range(0, len(elements), 6)]
        assert int(fast.cardinality()) in (len(elements), tf.data.UNKNOWN_CARDINALITY)


def test_an_elementwise_map_is_called_once_for_each_batch(monkeypatch):
    from tensorgraph.data.functions import Traced

    calls, call = [], Traced.__call__
    monkeypatch.setattr(Traced, "__call__", lambda self, element: calls.append(1) or call(self, element))
    images = np.arange(64 * 4, dtype=np.uint8).reshape(64, 2, 2)
    dataset = D.from_tensor_slices(images).map(lambda x: tf.reshape(tf.cast(x, tf.float32) / 2, [-1]))
    found = np.concatenate(list(dataset.shuffle(64).batch(16).as_numpy_iterator()))
    assert len(calls) == 4 and sorted(found.tolist()) == (images.reshape(64, 4) / 2).tolist()


def test_a_map_with_effects_runs_for_each_element_in_order():
    count = tf.Variable(0)
    assert plain(D.range(4).map(lambda _: count.assign_add(1)).skip(1).batch(3)) == [[2, 3, 4]]


def test_an_iterator_goes_on_after_an_error_and_zip_stays_in_step():
    iterator = iter(D.zip(D.range(4).map(lambda x: 6 // (x - 1)), D.range(4)).prefetch(2))
    assert plain(next(iterator)) == (-6, 0)
    with pytest.raises(Invalid):
        next(iterator)
    assert list(map(plain, iterator)) == [(6, 2), (3, 3)]


def test_the_global_seed_fixes_the_order():
    orders = []
    for seed in (1, 1, 2, None):
        tf.random.set_seed(seed)
        orders.append(plain(D.range(30).shuffle(30)))
    assert orders[0] == orders[1] != orders[2]


def test_sampling_follows_the_weights():
    mixed = D.sample_from_datasets([D.from_tensors(k).repeat() for k in (0, 1)], [1.0, 3.0], seed=1)
    assert abs(np.mean(plain(mixed.take(2000))) - 0.75) < 0.04


def test_datasets_and_optionals_pass_through_functions():
    @tf.function(input_signature=[tf.data.DatasetSpec(Spec([], tf.int64)), Spec([], tf.int64)])
    def regroup(dataset, size):
        return dataset.map(lambda x: x * size).batch(size), iter(dataset).get_next_as_optional()

    batches, first = regroup(D.range(1, 4), i64(2))
    assert plain(batches) == [[2, 4], [6]] and first.get_value() == 1
    assert not regroup(D.range(0), i64(2))[1].has_value()


def test_a_spec_stands_for_any_iterator_of_its_type():
    dataset = D.range(3).batch(2)
    step = tf.function(lambda it: it.get_next()).get_concrete_function(tf.data.IteratorSpec(dataset.element_spec))
    iterator = iter(dataset)
    assert [plain(step(iterator)) for _ in range(2)] == [[0, 1], [2]]
    with pytest.raises(tf.errors.OutOfRangeError):
        step(iterator)


def test_a_pipeline_in_a_function_sees_its_assignments():
    offset = tf.Variable(i64(0))

    @tf.function
    def digits():
        offset.assign(3)
        total = i64(0)
        for window in D.range(4).window(2):
            for x in window.map(lambda x: x + offset):
                offset.assign_add(1)
                total = total * 10 + x
        return total

    assert digits() == 3579


def test_a_compiled_loop_takes_batches_of_any_size():
    @tf.function
    def total(dataset):
        result = tf.zeros([2])
        for x, weight in dataset:
            result += tf.reduce_sum(x * weight[:, None], 0)
        return result

    x, weights = np.arange(10, dtype=np.float32).reshape(5, 2), np.arange(5, dtype=np.float32)
    assert plain(total(D.from_tensor_slices((x, weights)).batch(2))) == (weights @ x).tolist()


def test_a_file_cache_is_used_once_it_is_whole(tmp_path):
    prefix = tmp_path / "cache"
    assert plain(D.range(9).cache(prefix).take(1)) == [0] and not list(tmp_path.iterdir())
    assert plain(D.range(3).cache(prefix)) == plain(D.range(7, 10).cache(prefix)) == [0, 1, 2]


@pytest.mark.parametrize("kind, pack", [("", bytes), ("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_text_files_as_editors_save_them(tmp_path, kind, pack):
    (tmp_path / "é.txt").write_bytes(pack(b"\xef\xbb\xbfone\r\n" + b"x" * 50000 + b"\r\n\r\nlast"))
    assert plain(tf.data.TextLineDataset(tmp_path / "é.txt", kind)) == [b"one", b"x" * 50000, b"", b"last"]


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
def test_a_truncated_file_is_an_error_that_can_be_passed_by(tmp_path, kind):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        with tf.io.TFRecordWriter(path, kind) as writer:
            writer.write(path.name)
    paths[0].write_bytes(paths[0].read_bytes()[:12])
    with pytest.raises(tf.errors.DataLossError, match=str(paths[0])):
        list(tf.data.TFRecordDataset(paths, kind))
    assert plain(tf.data.TFRecordDataset(paths, kind).ignore_errors()) == [b"b"]


def test_fixed_length_records_from_files_in_turn(tmp_path):
    (tmp_path / "a").write_bytes(b"HaabbFF")
    (tmp_path / "b").write_bytes(b"HccFF")
    files = D.list_files(tmp_path / "*", shuffle=False)
    assert plain(tf.data.FixedLengthRecordDataset(files, 2, 1, 2, num_parallel_reads=2)) == [b"aa", b"cc", b"bb"]


@pytest.mark.parametrize(("drop", "size", "rows"), [(True, 2, 2), (True, 3, None), (False, 2, None)])
def test_rebatch_knows_its_size_if_nothing_can_remain(drop, size, rows):
    assert D.range(9).batch(4, drop).rebatch(size).element_spec == Spec([rows], tf.int64)


def test_options_pass_from_every_source():
    options = tf.data.Options()
    options.dataset_name = "second"
    first, second = D.range(2), D.range(3).with_options(options)
    for both in [
        D.zip(first, second),
        first.concatenate(second),
        D.sample_from_datasets([first, second]),
        D.choose_from_datasets([first, second], D.range(2)),
    ]:
        assert both.options().dataset_name == "second"
    assert first.options().dataset_name is None
