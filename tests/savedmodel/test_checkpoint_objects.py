"""Modules and checkpoints, beyond what the conformance tests ask."""

import collections
import copy
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.eager import tracking


def module(**attributes):
    made = tf.Module()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


@pytest.fixture
def write(tmp_path):
    return lambda **objects: tf.train.Checkpoint(**objects).write(tmp_path / "c")


@pytest.mark.parametrize(
    ("kind", "name"), [("MLP", "mlp"), ("LeNet5", "le_net5"), ("RNNCell", "rnn_cell"), ("Conv2D", "conv2_d")]
)
def test_default_names(kind, name):
    assert type(kind, (tf.Module,), {})().name == name


def test_nested_name_scopes():
    with tf.Module("outer").name_scope:
        inner = tf.Module("inner")
    with inner.name_scope:
        assert tf.Variable(1, name="v").name == "outer/inner/v:0"


def test_flatten_with_paths_gives_every_path_and_survives_cycles():
    v = tf.Variable(1)
    m = module(a={"k": [v]}, child=module(same=v))
    m.child.parent = m
    found = m._flatten(predicate=lambda x: x is v, with_path=True)
    assert [path for path, _ in found] == [("a", "k", 0), ("child", "same")]


def test_keys_follow_the_shortest_path(write):
    v, Pair = tf.Variable(1), collections.namedtuple("Pair", "left right")
    path = write(deep=module(v=v), names={"a/b.c": v}, pair=Pair(tf.Variable([2]), None), history=[1.0, 2.0])
    assert [name for name, _ in tf.train.list_variables(path)] == [
        "_CHECKPOINTABLE_OBJECT_GRAPH",
        "deep/v/.ATTRIBUTES/VARIABLE_VALUE",
        "pair/left/.ATTRIBUTES/VARIABLE_VALUE",
    ]
    fresh = tf.Variable(0)
    tf.train.Checkpoint(names={"a/b.c": fresh}).read(path).assert_existing_objects_matched()
    assert int(fresh) == 1


def test_root_object_and_saved_model_folder(tmp_path):
    path = tf.train.Checkpoint(module(w=tf.Variable(3)), step=tf.Variable(4)).save(tmp_path / "c")
    assert tf.train.load_variable(path, "w/.ATTRIBUTES/VARIABLE_VALUE") == 3
    m, step = module(w=tf.Variable(0)), tf.Variable(0)
    tf.train.Checkpoint(m, step=step).restore(path).assert_consumed()
    assert (int(m.w), int(step)) == (3, 4)
    tf.saved_model.save(module(w=tf.Variable(5)), tmp_path / "model")
    tf.train.Checkpoint(m).restore(tmp_path / "model").assert_consumed()
    assert int(m.w) == 5


def test_containers_that_exist_are_filled_later_and_stay_shared(write):
    path = write(m=module(layers=[tf.Variable(1), tf.Variable(2)], table={"k": [tf.Variable(3)]}))
    layers, table = [], {}
    m = module(layers=layers, table=table)
    status = tf.train.Checkpoint(m=m).read(path)
    m.layers.append(tf.Variable(0))
    m.layers += [tf.Variable(0)]
    m.table["k"] = []
    m.table["k"].append(tf.Variable(0))
    status.assert_consumed()
    assert [int(v) for v in layers] == [1, 2] and int(table["k"][0]) == 3
    layers.append(tf.Variable(4))
    assert [int(v) for v in m.variables] == [1, 2, 4, 3]
    for clone in (copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
        assert type(clone.layers) is list and [int(v) for v in clone.variables] == [1, 2, 4, 3]


def test_placeholders_do_not_use_up_a_waiting_restore(write):
    path = write(m=module(w=tf.Variable(1), layers=[tf.Variable(2)]))
    m = tf.Module()
    status = tf.train.Checkpoint(m=m).read(path)
    m.w, m.layers = None, []
    m.w, m.layers = tf.Variable(0), [tf.Variable(0)]
    status.assert_consumed()
    assert (int(m.w), int(m.layers[0])) == (1, 2)
    m.w = tf.Variable(9)
    assert int(m.w) == 9


def test_the_latest_waiting_restore_wins_and_keeps_nothing_alive(tmp_path):
    m = tf.Module()
    for k in (1, 2):
        path = tf.train.Checkpoint(m=module(w=tf.Variable(k), u=tf.Variable(0))).write(tmp_path / str(k))
        tf.train.Checkpoint(m=m).read(path)
    shutil.rmtree(tmp_path)
    m.w = tf.Variable(0)
    assert int(m.w) == 2
    key, ref = id(m), weakref.ref(m)
    del m
    gc.collect()
    assert ref() is None and key not in tracking.waiting


class Counter(tracking.Trackable):
    def __init__(self, count):
        self.count = count

    def _saved_values(self):
        return {"count": np.array(self.count)}

    def _prepare_restore(self, values):
        return lambda: setattr(self, "count", int(values["count"]))


@pytest.mark.parametrize("last", [tf.Variable([0, 0]), tf.Variable(0.0), Counter(0), tf.Module()])
def test_a_mismatch_anywhere_changes_nothing(write, last):
    path = write(a=Counter(1), b=tf.Variable(2), z=tf.Variable(3))
    live = tf.train.Checkpoint(a=Counter(0), b=tf.Variable(0), z=last)
    with pytest.raises(ValueError, match="z/"):
        live.read(path)
    assert (live.a.count, int(live.b)) == (0, 0)
    live.z = tf.Variable(0)
    live.read(path).assert_consumed()
    assert (live.a.count, int(live.b)) == (1, 2)


def test_status(write):
    path = write(a=tf.Variable(1))
    with pytest.raises(AssertionError, match="Nothing"):
        tf.train.Checkpoint(b=tf.Variable(0)).restore(path).assert_nontrivial_match()
    with pytest.warns(UserWarning, match="no value for b"):
        tf.train.Checkpoint(b=tf.Variable(0)).restore(path)
    with warnings.catch_warnings(record=True) as caught:
        tf.train.Checkpoint(a=tf.Variable(0)).restore(path)
    assert not caught


def test_what_cannot_be_saved_is_an_error(write, tmp_path):
    with pytest.raises(ValueError, match="key 1"):
        write(table={1: tf.Variable(0)})
    with pytest.raises(RuntimeError, match="traced"):
        tf.function(lambda: tf.train.Checkpoint().save(tmp_path / "c"))()


def test_a_compiled_function_writes_the_values_of_that_moment(tmp_path):
    v = tf.Variable([0.0, 10.0])
    checkpoint = tf.train.Checkpoint(v=v)

    @tf.function
    def step(prefix):
        v.assign_add([1, 1])
        written = checkpoint.write(prefix)
        v.assign(v * 2)
        checkpoint.write(tmp_path / "last")
        return written

    paths = [step(tf.constant(str(tmp_path / name))) for name in "ab"] + [tmp_path / "last"]
    found = [tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE").tolist() for path in paths]
    assert found == [[1, 11], [3, 23], [6, 46]]


def test_ctrl_c_waits_for_the_end_of_a_restore(write):
    class Impatient(tf.Variable):
        def assign(self, value):
            signal.raise_signal(signal.SIGINT)
            return super().assign(value)

    path = write(a=tf.Variable(1), b=tf.Variable(2), late=tf.Variable(3))
    checkpoint = tf.train.Checkpoint(a=Impatient(0), b=Impatient(0))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    try:
        with pytest.raises(KeyboardInterrupt):
            checkpoint.restore(path)
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    checkpoint.late = tf.Variable(0)
    assert [int(v) for v in (checkpoint.a, checkpoint.b, checkpoint.late)] == [1, 2, 3]


def test_manager_knows_a_checkpoint_by_any_spelling_of_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = tf.train.Checkpoint(v=tf.Variable(4))
    for _ in range(2):
        path = tf.train.CheckpointManager(checkpoint, "run", 1, checkpoint_name="./c").save(7)
    assert tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE") == 4


def test_manager_interval_and_init_fn(tmp_path):
    step, calls = tf.Variable(0), []
    manager = tf.train.CheckpointManager(
        tf.train.Checkpoint(step=step),
        tmp_path,
        None,
        checkpoint_name="run",
        step_counter=step,
        checkpoint_interval=3,
        init_fn=lambda: calls.append("init"),
    )
    assert manager.restore_or_initialize() is None and calls == ["init"]
    for _ in range(8):
        manager.save(step)
        step.assign_add(1)
    manager.save(step, check_interval=False)
    assert [os.path.basename(path) for path in manager.checkpoints] == ["run-0", "run-3", "run-6", "run-8"]


def test_manager_keeps_one_every_n_hours(tmp_path, monkeypatch):
    now = [1e9]
    monkeypatch.setattr("tensorgraph.savedmodel.manager.time.time", lambda: now[0])
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1, keep_checkpoint_every_n_hours=1)
    for _ in range(5):
        now[0] += 2000
        manager.save()
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["ckpt-2", "ckpt-4", "ckpt-5"]


def test_a_moved_folder_resumes(tmp_path):
    def manager(folder):
        return tf.train.CheckpointManager(tf.train.Checkpoint(v=tf.Variable(1)), f"{tmp_path / folder}/", 1)

    manager("a [1]").save()
    (tmp_path / "a [1]").rename(tmp_path / "é [2]")
    resumed = manager("é [2]")
    resumed.restore_or_initialize()
    resumed.save()
    assert sorted(os.listdir(tmp_path / "é [2]")) == ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"]


@pytest.mark.parametrize("make", [dict, collections.OrderedDict, lambda: collections.defaultdict(list)])
def test_every_plain_kind_of_dict_is_filled_later(write, make):
    path = write(m=module(table={"a": [tf.Variable(1)], "b": [tf.Variable(2)]}))
    m = module(table=make())
    status = tf.train.Checkpoint(m=m).read(path).assert_nontrivial_match()
    m.table.setdefault("a", []).append(tf.Variable(0))
    if not isinstance(m.table, collections.defaultdict):
        m.table.update(b=[])
    m.table["b"].append(tf.Variable(0))
    status.assert_consumed()
    assert tf.nest.map_structure(int, m.table) == {"a": [1], "b": [2]} and list(dict(m.table)) == ["a", "b"]
    assert type(copy.deepcopy(m).table) is type(make())


def test_damage_to_a_value_that_nobody_has_yet_is_found_at_once(write, tmp_path):
    path = write(a=tf.Variable(1), later=tf.Variable(2))
    [data] = tmp_path.glob("*.data-*")
    data.write_bytes(data.read_bytes()[:-1] + b"\1")
    live = tf.train.Checkpoint(a=tf.Variable(0))
    with pytest.raises(tf.errors.DataLossError, match=f"{data.name}.*later"):
        live.read(path)
    assert int(live.a) == 0


@pytest.mark.parametrize("size", [2, 2000])
def test_a_restore_leaves_what_was_read_before_it_alone(write, size):
    path = write(v=[tf.Variable(np.ones(size)) for _ in range(6)])
    v, source = [tf.Variable(np.zeros(size)) for _ in range(6)], tf.constant(np.zeros(size))
    v[2].assign(source)
    v[4].assign(tf.reshape(other := tf.Variable(np.zeros((size, 1))), [-1]))
    earlier = [v[0].read_value(), tf.reshape(v[1], [-1, 1]), source, copy.copy(v[3]), other, v[5][1:]]
    tf.train.Checkpoint(v=v).read(path)
    assert not any(x.numpy().any() for x in earlier) and all(x.numpy().all() for x in v)


@pytest.mark.parametrize("in_place", [True, False])
def test_neither_direction_holds_more_than_one_tensor(tmp_path, in_place):
    """Counts allocations, so it does not depend on the machine. The tensors are large enough for threads."""
    values = np.arange(2100 * 2100, dtype="float32").reshape(2100, 2100)
    tracemalloc.start()
    try:
        variables = [tf.Variable(values) for _ in range(4)]
        for v in () if in_place else variables:
            v.assign(tf.transpose(v))
        checkpoint, before = tf.train.Checkpoint(variables=variables), tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        checkpoint.read(checkpoint.write(tmp_path / "c"))
        extra = tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()
    assert extra < values.nbytes * (0.4 if in_place else 1.1)
    np.testing.assert_array_equal(variables[3].numpy(), values if in_place else values.T)


def test_write_callbacks_run_once_the_save_is_listed(tmp_path):
    calls, checkpoint = [], tf.train.Checkpoint()
    callbacks = [lambda prefix: calls.append(prefix == tf.train.latest_checkpoint(tmp_path)), lambda: calls.append(0)]
    options = tf.train.CheckpointOptions(experimental_write_callbacks=callbacks, enable_async=True)
    checkpoint.save(tmp_path / "c", options)
    tf.train.CheckpointManager(checkpoint, tmp_path, 1).save(options=options)
    checkpoint.write(tmp_path / "c", options)
    assert calls == [True, 0, True, 0, False, 0]


def test_checkpoints_iterator_yields_each_new_one_until_told_to_stop(tmp_path):
    checkpoint = tf.train.Checkpoint()

    def timeout_fn():
        return int(checkpoint.save_counter) == 2 or not checkpoint.save(tmp_path / "c")

    found = tf.train.checkpoints_iterator(tmp_path, timeout=0, timeout_fn=timeout_fn)
    assert [os.path.basename(prefix) for prefix in found] == ["c-1", "c-2"]
    assert list(tf.train.checkpoints_iterator(tmp_path, timeout=0)) == [str(tmp_path / "c-2")]


@pytest.mark.parametrize("text", [b"", b"\xff", b'model_checkpoint_path: "ck', b'model_checkpoint_path: "\\0"'])
def test_a_damaged_list_is_not_taken_for_an_empty_folder(tmp_path, text):
    (tmp_path / "checkpoint").write_bytes(text)
    with pytest.raises(tf.errors.DataLossError, match="checkpoint is damaged"):
        tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1)


def test_a_manager_deletes_nothing_outside_its_folder(tmp_path):
    other = tf.train.Checkpoint().write(tmp_path / "other" / "c")
    (tmp_path / "checkpoint").write_text(
        'model_checkpoint_path: "other/c" all_model_checkpoint_paths: "other/c" all_model_checkpoint_timestamps: 5'
    )
    tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1).save()
    assert tf.train.list_variables(other)


def test_a_folder_or_a_file_in_place_of_a_prefix_gets_advice(write, tmp_path):
    for path in (write() + ".index", tmp_path):
        with pytest.raises(tf.errors.NotFoundError, match="latest_checkpoint"):
            tf.train.Checkpoint().restore(path)


ON_A_GPU = """
import sys, tensorgraph as tf
with tf.device("/GPU:0"):
    v = tf.Variable([1.0, 2.0])
    v.assign(v * 2)
    prefix = tf.train.Checkpoint(v=v).write(sys.argv[1])
    earlier = v.assign(v * 2).read_value()
    assert "GPU" in earlier.device
    tf.train.Checkpoint(v=v).read(prefix)
    assert (earlier.numpy().tolist(), (v + 0).numpy().tolist()) == ([4, 8], [2, 4])
"""


def test_a_variable_on_a_simulated_gpu(tmp_path):
    simulated = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", ON_A_GPU, tmp_path / "c"], env=simulated, check=True)
