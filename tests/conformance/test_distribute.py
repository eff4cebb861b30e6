"""MirroredStrategy over two logical CPUs.

Devices must be configured before first use, so the scenarios run in one child process: this file as a script.
"""
import importlib
import json
import sys
import traceback

import pytest
from checks import run_python

SCENARIOS = {}


def expect(value):
    def register(fn):
        SCENARIOS[fn.__name__] = (fn, value)
        return fn
    return register


def local(strategy, value):
    return [t.numpy().tolist() for t in strategy.experimental_local_results(value)]


def replica_id(tf):
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


@expect([2, False, True, 1])
def scope(tf, strategy):
    outside = tf.distribute.has_strategy()
    with strategy.scope():
        inside = tf.distribute.get_strategy() is strategy
    return [strategy.num_replicas_in_sync, outside, inside, tf.distribute.get_strategy().num_replicas_in_sync]


@expect([[1, 2], 3, 1.5])
def run_and_reduce(tf, strategy):
    result = strategy.run(lambda: replica_id(tf) + 1)
    return [local(strategy, result), float(strategy.reduce(tf.distribute.ReduceOp.SUM, result, axis=None)),
            float(strategy.reduce("MEAN", result, axis=None))]


@expect([3, 3])
def all_reduce_inside_a_function(tf, strategy):
    def step():
        return tf.distribute.get_replica_context().all_reduce("SUM", replica_id(tf) + 1)

    return local(strategy, tf.function(lambda: strategy.run(step))())


@expect([[[0, 1], [2, 3]], [[4], [5]]])
def global_batches_are_split(tf, strategy):
    return [local(strategy, b) for b in strategy.experimental_distribute_dataset(tf.data.Dataset.range(6).batch(4))]


@expect([[0, 1, 1], 2 / 3])
def gather_and_mean_of_uneven_parts(tf, strategy):
    parts = strategy.experimental_distribute_values_from_function(
        lambda c: tf.fill([c.replica_id_in_sync_group + 1], tf.constant(c.replica_id_in_sync_group, tf.float64)))
    return [strategy.gather(parts, axis=0).numpy().tolist(), float(strategy.reduce("MEAN", parts, axis=0))]


@expect([[5, 5], [6.5, 6.5]])
def mirrored_variable_aggregates_updates(tf, strategy):
    with strategy.scope():
        v = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
    v.assign(5.0)
    before = local(strategy, v)
    strategy.run(lambda: v.assign_add(replica_id(tf) + 1))
    return [before, local(strategy, v)]


@expect([[1, 2], 3])
def sync_on_read_variable(tf, strategy):
    with strategy.scope():
        v = tf.Variable(0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM)
    strategy.run(lambda: v.assign_add(replica_id(tf) + 1))
    return [local(strategy, v), float(v.numpy())]


@expect([1.875, 1.875])
def training_step_matches_one_device(tf, strategy):
    with strategy.scope():
        w = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.square(w * x - 2 * x), global_batch_size=4)
        w.assign_sub(0.0625 * tape.gradient(loss, w))

    @tf.function
    def epoch(dataset):
        for batch in dataset:
            strategy.run(step, args=(batch,))

    epoch(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices([1.0, 2.0, 3.0, 4.0]).batch(4)))
    return local(strategy, w)


@pytest.fixture(scope="module")
def outcomes(tf, tmp_path_factory):
    if not hasattr(tf, "distribute"):
        pytest.skip("tf.distribute does not exist yet")
    path = tmp_path_factory.mktemp("distribute") / "outcomes.json"
    run_python(__file__, tf.__name__, str(path))
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", SCENARIOS)
def test_mirrored(outcomes, name):
    assert outcomes[name] == SCENARIOS[name][1], outcomes[name]


def main(module, path):
    tf = importlib.import_module(module)
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy([d.name for d in tf.config.list_logical_devices("CPU")])
    results = {}
    for name, (fn, _) in SCENARIOS.items():
        try:
            results[name] = fn(tf, strategy)
        except Exception:
            results[name] = traceback.format_exc()
    with open(path, "w") as file:
        json.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
