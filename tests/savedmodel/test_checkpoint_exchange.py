"""Checkpoints go both ways with TensorFlow."""

import os
import shutil
import subprocess
from pathlib import Path

import checkpoint_programs as programs
import keras_checkpoints
import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using

THEIRS = Path(__file__).with_name("from_tensorflow") / "checkpoints"


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_we_restore_theirs_and_ours_has_the_same_keys(name, tmp_path):
    programs.read(tf, name, THEIRS)
    programs.write(tf, name, tmp_path)
    programs.read(tf, name, tmp_path)
    assert tf.train.list_variables(tmp_path / name) == tf.train.list_variables(THEIRS / name)


@pytest.mark.parametrize(
    "folder", sorted(THEIRS.parent.parent.glob("stored_checkpoints/*/*")), ids=lambda path: path.name
)
def test_what_a_release_wrote_still_opens(folder):
    """`stored_checkpoints/N` is never changed. `programs.write` and `keras_checkpoints.write` made it."""
    if folder.name == "keras":
        for name in keras_checkpoints.MODELS:
            with using(interpreting=True):
                keras_checkpoints.read(tf, name, folder, built=False)
    else:
        programs.read(tf, folder.name, folder.parent)


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_tensorflow_restores_ours(tmp_path):
    for name in programs.PROGRAMS:
        programs.write(tf, name, tmp_path / "größe 1")
    subprocess.run([os.environ["TF_PYTHON"], programs.__file__, "read", tmp_path / "größe 1"], check=True)


def test_shards_keep_to_their_size_and_each_one_is_needed(tmp_path):
    prefix = programs.write(tf, "sliced", tmp_path)
    shards = sorted(tmp_path.glob("*/*.data-*"))
    assert len(shards) > 5 and max(shard.stat().st_size for shard in shards) <= 10_000
    checkpoint, state = programs.sliced(tf, 0)
    before = state()
    for shard in shards:
        data = shard.read_bytes()
        for damaged in (data[:-1], data[:-1] + bytes([data[-1] ^ 1])):
            shard.write_bytes(damaged)
            with pytest.raises(tf.errors.DataLossError, match=shard.name):
                checkpoint.restore(prefix)
        shard.unlink()
        with pytest.raises(tf.errors.NotFoundError, match=shard.name):
            checkpoint.restore(prefix)
        shard.write_bytes(data)
        assert state() == before


@pytest.mark.parametrize("late", ["slots", "optimizer", "variables"])
def test_a_slot_is_filled_once_it_and_its_variable_and_its_optimizer_are_there(late):
    checkpoint, optimizer = tf.train.Checkpoint(model=tf.Module()), programs.slot_keeper(tf)
    variables = [tf.Variable(tf.zeros(n)) for n in (3, 2)]
    steps = {
        "slots": lambda: (optimizer.add_slots(variables), optimizer._announce()),
        "optimizer": lambda: setattr(checkpoint, "optimizer", optimizer),
        "variables": lambda: [setattr(checkpoint.model, name, v) for name, v in zip("wb", variables)],
    }
    last = steps.pop(late)
    for step in steps.values():
        step()
    status = checkpoint.restore(tf.train.latest_checkpoint(THEIRS / "slots"))
    with pytest.raises(AssertionError, match="OPTIMIZER_SLOT"):
        status.assert_consumed()
    last()
    status.assert_consumed()
    np.testing.assert_array_equal(optimizer.get_slot(variables[1], "momentum"), programs.numbers(1, 2))


def test_skipping_slots(tmp_path):
    options = tf.train.CheckpointOptions(experimental_skip_slot_variables=True)
    checkpoint, state = programs.slots(tf, 0)
    before = state()
    checkpoint.restore(tf.train.latest_checkpoint(THEIRS / "slots"), options).assert_consumed()
    assert state() == before
    assert not [key for key, _ in tf.train.list_variables(checkpoint.write(tmp_path / "c", options)) if "SLOT" in key]


def test_a_name_based_file_is_read_by_name():
    assert tf.train.list_variables(THEIRS / "by_names") == [("net/bias", [2]), ("net/table", [4, 7]), ("unused", [])]
    np.testing.assert_array_equal(tf.train.load_variable(THEIRS / "by_names", "net/table:0"), programs.numbers(1, 4, 7))
    reader = tf.train.load_checkpoint(THEIRS / "by_names" / "model")
    assert reader.get_variable_to_dtype_map()["unused"] == tf.int32 and not reader.has_tensor("net")
    with pytest.raises(tf.errors.NotFoundError, match="'net'"):
        reader.get_tensor("net")


def test_a_name_based_file_fills_variables_of_those_names_now_and_later():
    model = tf.Module("net")
    with model.name_scope:
        model.first, model.later = tf.Variable(tf.zeros([4, 7]), name="table"), []
        status = tf.train.Checkpoint(model=model).restore(THEIRS / "by_names" / "model").assert_consumed()
        model.later.append(tf.Module())
        model.later[0].any_attribute = tf.Variable(tf.zeros(2), name="bias")
    status.assert_consumed().assert_nontrivial_match()
    np.testing.assert_equal([v.numpy() for v in model.variables], [programs.numbers(1, 4, 7), programs.numbers(1, 2)])
    model.extra = tf.Variable(0, name="extra")
    with pytest.raises(AssertionError, match="model/extra"):
        status.assert_existing_objects_matched()


def test_a_mismatch_by_name_changes_nothing():
    good, bad = tf.Variable(0, name="unused"), tf.Variable(tf.zeros(3), name="net/bias")
    with pytest.raises(ValueError, match="net/bias"):
        tf.train.Checkpoint(good=good, bad=bad).restore(THEIRS / "by_names" / "model")
    assert int(good) == 0


def test_an_absolute_path_in_the_list_follows_a_moved_folder(tmp_path):
    folder = shutil.copytree(THEIRS / "by_names", tmp_path / "moved")
    (folder / "checkpoint").write_text(f'\ufeffmodel_checkpoint_path: "{tmp_path}/gone/model"\r\n', "utf-8")
    assert tf.train.latest_checkpoint(folder) == str(folder / "model")


def test_their_iterator_is_refused_and_the_rest_of_its_file_is_not():
    step, rows = tf.Variable(0), iter(tf.data.Dataset.range(5))
    with pytest.raises(tf.errors.UnimplementedError, match=r"rows/.*internal state"):
        tf.train.Checkpoint(step=step, rows=rows).read(THEIRS / "iterator" / "c")
    assert int(step) == 0
    tf.train.Checkpoint(step=step).read(THEIRS / "iterator" / "c").assert_existing_objects_matched()
    assert int(step) == 7
