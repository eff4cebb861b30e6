"""Programs for a MirroredStrategy over three logical CPUs, each with the result that TensorFlow gives.

As a script, it prints the results for the module that it is given.
"""

import importlib
import json
import sys
import tempfile

import numpy as np

CASES = {}


def expect(value):
    def register(case):
        CASES[case.__name__] = case, value
        return case

    return register


def new_strategy(tf):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])


def outcome(tf, strategy, case):
    """Plain data, in which a value for each replica is a list."""

    def plain(x):
        if isinstance(x, tf.distribute.DistributedValues):
            return plain(strategy.experimental_local_results(x))
        if isinstance(x, list | tuple):
            return list(map(plain, x))
        if isinstance(x, dict):
            return {key: plain(item) for key, item in x.items()}
        return x if x is None or isinstance(x, str | bool) else np.array(x, float).round(4).tolist()

    return plain(case(tf, strategy))


def number(tf):
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return type(error).__name__


@expect([[False, False], [True, True], [False, True], [True, True]])
def contexts(tf, strategy):
    def ask(*_):
        return [tf.distribute.in_cross_replica_context(), tf.distribute.has_strategy()]

    with strategy.scope(), strategy.scope():
        in_scope = ask()
    return ask(), in_scope, strategy.run(ask), strategy.run(lambda: tf.distribute.get_replica_context().merge_call(ask))


@expect([1, 4, 2, [2], 0, 2])
def default_strategy(tf, _):
    default, context = tf.distribute.get_strategy(), tf.distribute.get_replica_context()
    x = default.run(lambda x, y: x + y, (tf.constant(1.0),), {"y": 1.0})
    merged = context.merge_call(lambda strategy, x: 2 * x, (x,))
    parts = default.experimental_local_results(x)
    return (
        default.num_replicas_in_sync,
        merged,
        default.reduce("SUM", x, None),
        parts,
        number(tf),
        context.all_reduce("SUM", x),
    )


@expect([1, 3, 3, [[0, 1], [2]], "/job:localhost/replica:0/task:0/device:CPU:1"])
def one_device(tf, _):
    strategy = tf.distribute.OneDeviceStrategy("/cpu:1")
    with strategy.scope():
        v = tf.Variable(1.0)
    strategy.run(v.assign_add, (2.0,))
    batches = list(strategy.experimental_distribute_dataset(tf.data.Dataset.range(3).batch(2)))
    return (
        strategy.num_replicas_in_sync,
        v,
        strategy.reduce("MEAN", v + 0, None),
        batches,
        *strategy.extended.worker_devices,
    )


@expect([[3, 4, 5], [3, 4, 5]])
def merge_call_sees_every_replica(tf, strategy):
    def merged(strategy, x, offset):
        return strategy.reduce("SUM", x, None) + offset

    def step():
        return tf.distribute.get_replica_context().merge_call(merged, (number(tf),), {"offset": 0.0}) + number(tf)

    return strategy.run(step), tf.function(lambda: strategy.run(step))()


@expect([{"a": [0, 1, 2], "b": [[0, 2, 4], None]}, {"a": 1}])
def structures_pass_through_functions(tf, strategy):
    parts = strategy.run(lambda: {"a": number(tf)})
    step = tf.function(lambda parts: strategy.run(lambda x: {**x, "b": (2 * x["a"], None)}, (parts,)))
    return step(parts), strategy.reduce("MEAN", parts, None)


@expect([[0, 10, 20], [0, 10, 20]])
def a_function_is_traced_for_each_replica(tf, strategy):
    inner = tf.function(lambda: 10 * number(tf))
    return strategy.run(inner), strategy.run(lambda: inner())


@expect([1, 3])
def the_strategy_is_part_of_a_traces_key(tf, strategy):
    count = tf.function(lambda: tf.distribute.get_strategy().num_replicas_in_sync)
    before = count()
    with strategy.scope():
        return before, count()


@expect([[[0, 1, 2]] * 3, [0, 12, 36]])
def all_gather_and_its_gradient(tf, strategy):
    def step():
        with tf.GradientTape() as tape:
            tape.watch(x := number(tf)[None])
            whole = tf.distribute.get_replica_context().all_gather(x, 0)
            y = tf.reduce_sum(whole**2 * [1, 2, 3])
        return whole, tape.gradient(y, x)[0]

    return tf.function(lambda: strategy.run(step))()


@expect([[0, 12, 24], [0, 4, 8]])
def gradient_of_all_reduce(tf, strategy):
    def step(op):
        with tf.GradientTape() as tape:
            tape.watch(x := number(tf))
            y = tf.distribute.get_replica_context().all_reduce(op, x * x) * (x * 0 + 2)
        return tape.gradient(y, x)

    return [tf.function(lambda op=op: strategy.run(step, (op,)))() for op in ("SUM", "MEAN")]


@expect({"NONE": [2, 3, 4], "SUM": [7] * 3, "MEAN": [3] * 3, "ONLY_FIRST_REPLICA": [2] * 3})
def aggregations(tf, strategy):
    with strategy.scope():
        found = {how.name: tf.Variable(1.0, aggregation=how) for how in tf.VariableAggregation}
    tf.function(lambda: strategy.run(lambda: [v.assign_add(number(tf) + 1) for v in found.values()] and None))()
    return found


@expect({"SUM": [9, [2, 2, 2], 6], "MEAN": [3, [6, 6, 6], 6], "ONLY_FIRST_REPLICA": [2, [6, 6, 6], 6]})
def sync_on_read(tf, strategy):
    found = {}
    for name in ("SUM", "MEAN", "ONLY_FIRST_REPLICA"):
        with strategy.scope():
            v = tf.Variable(
                1.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation[name]
            )
        strategy.run(lambda v: v.assign_add(number(tf) + 1), (v,))
        read = v + 0
        v.assign(6.0)
        found[name] = read, v, v.numpy()
    return found


@expect([[[1, 1, 1]] * 3, [[6, 1, 1]] * 3])
def sparse_updates(tf, strategy):
    with strategy.scope():
        summed = tf.Variable(tf.zeros(3), aggregation=tf.VariableAggregation.SUM)
        other = tf.Variable(tf.ones(3))
    strategy.run(lambda: summed.scatter_add(tf.IndexedSlices(tf.ones(1), tf.cast([number(tf)], tf.int32), [3])))
    other.scatter_add(tf.IndexedSlices(tf.constant([5.0]), tf.constant([0])))
    return summed, other


@expect([[2, 2, 2], 1])
def a_variable_is_an_argument(tf, strategy):
    bump = tf.function(lambda v: v.assign_add(1.0))
    bump(plain := tf.Variable(0.0))
    with strategy.scope():
        mirrored = tf.Variable(1.0)
    bump(mirrored)
    return mirrored, plain


@expect([-2, -2, -2])
def an_optimizer_of_ones_own(tf, strategy):
    with strategy.scope():
        v = tf.Variable(1.0)

    def apply(strategy, gradient):
        [total] = strategy.extended.batch_reduce_to(tf.distribute.ReduceOp.SUM, [(gradient, v)])
        strategy.extended.update(v, lambda own, step: own.assign_sub(step), (total,))

    strategy.run(lambda: tf.distribute.get_replica_context().merge_call(apply, (number(tf),)))
    return v


@expect([[[[0, 1, 2], [3, 4, 5], [6]], [[7], [], []]], [[[0, 1, 2], [3, 4, 5], [6]]]])
def uneven_batches(tf, strategy):
    return [
        list(strategy.experimental_distribute_dataset(tf.data.Dataset.range(8).batch(7, drop)))
        for drop in (False, True)
    ]


@expect([[1, 0, 3, 2], [[[0, 1], [2, 3], [4, 5]], [[6], [], []]]])
def datasets_from_a_function(tf, strategy):
    seen = []

    def make(context):
        size = context.get_per_replica_batch_size(6)
        seen.extend([context.num_input_pipelines, context.input_pipeline_id, context.num_replicas_in_sync, size])
        return tf.data.Dataset.range(7).batch(size)

    return seen, list(strategy.distribute_datasets_from_function(make))


@expect([6, 4, False, "OutOfRangeError", 10])
def iterators_in_functions(tf, strategy):
    dataset = strategy.experimental_distribute_dataset(tf.data.Dataset.range(5).batch(4))
    total = tf.function(lambda batch: strategy.reduce("SUM", batch, 0), input_signature=[dataset.element_spec])
    iterator = iter(dataset)
    first, second = (
        tf.function(lambda it: total(next(it)))(iterator),
        total(iterator.get_next_as_optional().get_value()),
    )

    @tf.function
    def whole():
        result = tf.constant(0, tf.int64)
        for batch in dataset:
            result += total(batch)
        return result

    return first, second, bool(iterator.get_next_as_optional().has_value()), raised(iterator.get_next), whole()


@expect([[0.5] * 3, [0.3] * 3, [1] * 3, [3] * 3, 9])
def losses_are_shares(tf, strategy):
    x = tf.constant([[1.0], [2.0]])
    return *strategy.run(
        lambda: (
            tf.nn.compute_average_loss(x),
            tf.nn.compute_average_loss(x, global_batch_size=10),
            tf.nn.scale_regularization_loss(x),
            tf.keras.losses.MeanSquaredError()(x * 0 + 3, x * 0),
        )
    ), tf.keras.losses.MeanSquaredError()(x * 0 + 3, x * 0)


@expect([1, 0, [0.7] * 3, [1] * 3])
def metrics_and_optimizers(tf, strategy):
    with strategy.scope():
        mean, optimizer, v = tf.keras.metrics.Mean(), tf.keras.optimizers.SGD(0.1, 0.9), tf.Variable(1.0)

    def step():
        mean.update_state(number(tf))
        optimizer.apply_gradients([(number(tf), v)])

    tf.function(lambda: strategy.run(step))()
    result = mean.result()
    mean.reset_state()
    return result, mean.result(), v, [optimizer.iterations.numpy()] * 3


@expect([[2, 3], [[2] * 3, [1] * 3], 4])
def checkpoints_and_saved_models(tf, strategy):
    class Model(tf.Module):
        def __init__(self):
            self.w = tf.Variable(0.0)
            self.seen = tf.Variable(
                0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
            )

        @tf.function
        def __call__(self, x):
            return self.w * x

    with strategy.scope():
        model, again = Model(), Model()
    model.w.assign(2.0)
    strategy.run(lambda: model.seen.assign_add(model(number(tf)) / 2))
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(model).save(f"{folder}/checkpoint")
        for target in (plain := Model(), again):
            tf.train.Checkpoint(target).restore(path).assert_consumed()
        tf.saved_model.save(model, folder)
        loaded = tf.saved_model.load(folder)
    return [plain.w, plain.seen], [again.w, again.seen], loaded(tf.constant(2.0))


@expect(["RuntimeError", "RuntimeError", "RuntimeError", "RuntimeError", "ZeroDivisionError", "ValueError"])
def mistakes(tf, strategy):
    def meet():
        return tf.distribute.get_replica_context().merge_call(lambda strategy: 0)

    def in_another_scope():
        with strategy.scope(), tf.distribute.OneDeviceStrategy("CPU:0").scope():
            pass

    return [
        raised(strategy.run, lambda: meet() if number(tf) == 1 else 0),
        raised(strategy.run, lambda: tf.function(meet)()),
        raised(strategy.run, lambda: strategy.reduce("SUM", 1.0, None)),
        raised(in_another_scope),
        raised(strategy.run, lambda: (1 / int(number(tf) - 2), meet())),
        raised(strategy.run, abs, 1),
    ]


if __name__ == "__main__":
    tf = importlib.import_module(sys.argv[1])
    strategy = new_strategy(tf)
    print(json.dumps({name: outcome(tf, strategy, case) for name, (case, _) in CASES.items()}))
