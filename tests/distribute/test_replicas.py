"""Strategies within one process."""

import copy
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import replica_cases
import training_cases

import tensorgraph as tf

long = pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="Set TENSORGRAPH_FULL_SWEEP=1.")
layers = tf.keras.layers


@pytest.fixture
def strategy():
    threads = threading.active_count()
    yield replica_cases.new_strategy(tf)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], [])
    assert threading.active_count() <= threads and not tf.distribute.has_strategy()


def local(strategy, value):
    return np.array([x.numpy() for x in strategy.experimental_local_results(value)])


@pytest.mark.parametrize("name", replica_cases.CASES)
def test_case(strategy, name):
    case, expected = replica_cases.CASES[name]
    assert replica_cases.outcome(tf, strategy, case) == expected


@pytest.mark.skipif(not os.environ.get("TF_PYTHON"), reason="TF_PYTHON must name a Python that has TensorFlow.")
def test_the_cases_expect_what_tensorflow_gives():
    command = [os.environ["TF_PYTHON"], replica_cases.__file__, "tensorflow"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=600).stdout
    assert json.loads(output.splitlines()[-1]) == {name: value for name, (_, value) in replica_cases.CASES.items()}


@pytest.mark.parametrize(
    "case", training_cases.QUICK + [pytest.param(case, marks=long) for case in training_cases.LONG]
)
def test_training_ends_as_on_one_device(strategy, tmp_path_factory, case):
    found, expected = (
        training_cases.numbers(case, each, tmp_path_factory.mktemp("run"))
        for each in (strategy, tf.distribute.get_strategy())
    )
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_batch_norm_goes_by_each_replicas_rows(strategy, nested):
    with strategy.scope():
        layer = layers.BatchNormalization(momentum=0.0, epsilon=0.0)
    [batch] = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors([[0.0], [2.0], [4.0], [8.0]]))
    call = (tf.function if nested else lambda f: f)(lambda x: layer(x, training=True))
    outputs = strategy.run(lambda x: call(x), (batch,))
    np.testing.assert_allclose(strategy.gather(outputs, 0)[:, 0], [-1, 1, -1, 1], 1e-6)
    # Where replicas cannot meet each follows its own moments, and the last, which has no rows, stays as it was.
    assert local(strategy, layer.moving_mean)[:, 0].tolist() == ([1, 6, 0] if nested else [3.5] * 3)
    assert local(strategy, layer.moving_variance)[:, 0].tolist() == ([1, 4, 1] if nested else [2.5] * 3)


def test_a_mean_along_an_axis_compiles(strategy):
    dataset = strategy.experimental_distribute_dataset(tf.data.Dataset.range(5, output_type=tf.float32).batch(4))
    mean = tf.function(lambda batch: strategy.reduce("MEAN", batch, 0), input_signature=[dataset.element_spec])
    assert [float(mean(batch)) for batch in dataset] == [1.5, 4]


def test_each_replica_stays_on_its_device():
    command = [sys.executable, Path(__file__).with_name("simulated_gpu.py"), "CPU:0", "GPU:0"]
    subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True, timeout=400)


def test_what_build_assigns_reaches_every_replica(strategy):
    class Scale(layers.Layer):
        def build(self, shape):
            self.w = self.add_weight((), "zeros")
            self.w.assign(2.0)

        def call(self, x):
            return self.w * x

    assert local(strategy, strategy.run(Scale(), (tf.ones([]),))).tolist() == [2] * 3


@pytest.mark.parametrize(("save_freq", "steps"), [("epoch", 9), (2, 10)])
def test_fit_resumes_from_a_backup(strategy, tmp_path, save_freq, steps):
    def fit(*callbacks):
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.Input([3]), layers.Dense(3, kernel_initializer="zeros")])
            model.compile("adam", "mse", run_eagerly=True)
        return model.fit(training_cases.X, training_cases.X, 8, 3, 0, callbacks, shuffle=False)

    def fail(batch, logs):
        if batch == 1 and list(tmp_path.glob("backup-1.*")):
            raise KeyboardInterrupt

    backup = tf.keras.callbacks.BackupAndRestore
    with pytest.raises(KeyboardInterrupt):
        fit(backup(tmp_path, save_freq), tf.keras.callbacks.LambdaCallback(on_train_batch_end=fail))
    resumed = fit(backup(tmp_path, save_freq))
    assert (resumed.epoch, int(resumed.model.optimizer.iterations), list(tmp_path.iterdir())) == ([1, 2], steps, [])
    if save_freq == "epoch":
        assert resumed.history["loss"] == fit().history["loss"][1:]


@pytest.mark.parametrize("divided", ["both", "first", "second"])
def test_a_snapshot_resumes_with_or_without_a_distributed_dataset(strategy, tmp_path, divided):
    def run(which, folder, last=None):
        own = strategy if divided in (which, "both") else tf.distribute.get_strategy()
        trainer, target = training_cases.new_trainer(own, tmp_path / folder, 4, own.experimental_distribute_dataset)
        seen = []
        trainer.extend(lambda trainer: seen.append(trainer.updater.iteration))
        trainer.extend(lambda trainer: trainer.updater.iteration == last and trainer.stop(), priority=-200)
        trainer.run()
        return seen, target.predictor.w

    tf.config.run_functions_eagerly(True)  # It saves compiling.
    try:
        run("first", "stopped", 5), run("second", "stopped", 7)  # The snapshots are within an epoch, and between two.
        (seen, found), (_, expected) = run("second", "stopped"), run("second", "whole")
    finally:
        tf.config.run_functions_eagerly(False)
    assert seen == list(range(7, 13))
    if divided == "both":
        np.testing.assert_allclose(found, expected, 1e-5)


def test_a_layer_that_adds_a_weight_as_its_loss_can_be_saved(tmp_path):
    layer = layers.Layer()
    layer.add_loss(layer.add_weight((), "ones"))
    assert tf.train.Checkpoint(layer=layer).save(tmp_path / "a") and layer.losses == [1]


def test_replicas_draw_their_own_numbers(strategy):
    with strategy.scope():
        mirrored = tf.random.Generator.from_seed(1)
    draws = local(strategy, strategy.run(lambda: mirrored.normal([])))
    assert len(set(draws)) == 3 and draws[0] == tf.random.Generator.from_seed(1).normal([])


def test_one_replica_writes_summaries(strategy, tmp_path):
    with tf.summary.create_file_writer(tmp_path).as_default(0):
        assert local(strategy, strategy.run(lambda: tf.summary.scalar("x", 1.0))).tolist() == [True, False, False]


def test_updates_reach_every_copy(strategy):
    with strategy.scope():
        v = tf.Variable([1.0, 2.0])
    v[0].assign(3.0)
    v.assign_add(delta=v, read_value=False)
    v.scatter_nd_sub([[1]], updates=[1.0])
    assert local(strategy, v).tolist() == [[6, 3]] * 3


def test_a_copy_is_mirrored_and_a_pickle_is_plain(strategy):
    with strategy.scope():
        model = tf.keras.Sequential([tf.keras.Input([1]), layers.Dense(1, kernel_initializer="ones")])
    twin, plain = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.weights[0].assign([[5.0]])
    assert local(strategy, twin.weights[0]).ravel().tolist() == [1] * 3 and twin.distribute_strategy is strategy
    assert type(plain.weights[0]) is tf.Variable and plain.predict(np.ones([2, 1]), verbose=0).tolist() == [[1], [1]]


def test_a_saved_model_has_one_copy_and_trains_under_a_strategy(strategy, tmp_path):
    with strategy.scope():
        module = tf.Module()
        module.w, module.calls = tf.Variable(2.0), tf.metrics.Sum()
    module.f = tf.function(lambda x: module.w * x + module.calls(1.0), input_signature=[tf.TensorSpec([])])
    strategy.run(lambda: module.f(1.0))
    tf.saved_model.save(module, tmp_path)
    assert len(tf.train.list_variables(tmp_path / "variables" / "variables")) == 3  # The third is the graph of objects.
    assert tf.saved_model.load(tmp_path).signatures["serving_default"](tf.constant(1.0))["output_0"] == 2 + 3 + 1
    with strategy.scope():
        loaded = tf.saved_model.load(tmp_path)

    def gradient():
        with tf.GradientTape() as tape:
            y = loaded.f(replica_cases.number(tf))
        return tape.gradient(y, loaded.w)

    assert local(strategy, strategy.run(gradient)).tolist() == [0, 1, 2]
    module.step = tf.function(lambda: strategy.run(module.f, (1.0,)), input_signature=[])
    with pytest.raises(ValueError, match="holds collective ops"):
        tf.saved_model.save(module, tmp_path)


def test_the_older_input_iterator(strategy):
    iterator = strategy.make_input_iterator(lambda context: tf.data.Dataset.range(6).batch(1))
    firsts = [strategy.gather(strategy.run(tf.identity, iterator), 0).numpy().tolist() for _ in range(2)]
    iterator.initialize()
    assert [*firsts, strategy.gather(next(iterator), 0).numpy().tolist()] == [[0, 1, 2], [3, 4, 5], [0, 1, 2]]


def test_a_pipeline_for_each_replica(strategy):
    options = tf.distribute.InputOptions(experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA)
    dataset = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(context.input_pipeline_id).batch(1), options
    )
    assert [strategy.gather(batch, 0).numpy().tolist() for batch in dataset] == [[0, 0], [1]]


def test_a_checkpoint_has_the_position_in_global_batches(strategy, tmp_path):
    first, second = (iter(strategy.experimental_distribute_dataset(tf.data.Dataset.range(6).batch(3))) for _ in "12")
    next(first)
    tf.train.Checkpoint(it=second).read(tf.train.Checkpoint(it=first).write(tmp_path / "a"))
    assert [strategy.gather(batch, 0).numpy().tolist() for batch in second] == [[3, 4, 5]]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda s: tf.distribute.MirroredStrategy(["CPU:0", "/cpu:0"]), ValueError, "a device of its own"),
        (lambda s: tf.distribute.MirroredStrategy(["CPU:3"]), RuntimeError, "no device CPU:3"),
        (lambda s: s.experimental_distribute_dataset(tf.data.Dataset.range(3)), ValueError, "Call batch first"),
        (lambda s: s.experimental_distribute_dataset([1]), TypeError, "Only a tf.data.Dataset"),
        (lambda s: s.experimental_distribute_dataset(training_cases.batches([1])).take(1), TypeError, "Transform the"),
        (lambda s: s.run(lambda: s.run(int)), RuntimeError, "inside a replica"),
        (lambda s: s.run(lambda: [0] * int(replica_cases.number(tf))), ValueError, "different structures"),
        (lambda s: s.reduce("MAX", 1.0, None), ValueError, "not a valid ReduceOp"),
        (lambda s: s.gather(tf.zeros([2]), 1), ValueError, "Cannot gather along axis 1"),
        (lambda s: tf.distribute.InputContext(1, 0, 3).get_per_replica_batch_size(4), ValueError, "does not divide"),
    ],
)
def test_mistakes_are_named(strategy, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(strategy)
