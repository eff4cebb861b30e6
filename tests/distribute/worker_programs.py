"""What the workers of a test run: `worker_programs.py program folder [argument]`. Each leaves its findings as JSON."""

import contextlib
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import training_cases

import tensorgraph as tf

program, folder = sys.argv[1], Path(sys.argv[2])
strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, size = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
ranks = np.arange(size)


def variables_start_as_the_chiefs():
    with strategy.scope():
        v, text = tf.Variable([rank + 0.5, -0.0]), tf.Variable(f"worker {rank}")
        with pytest.raises(
            ValueError, match=r"worker 0 makes w:0 as float32 of shape \(2,\), where worker 1 .* \(3,\)"
        ):
            tf.Variable(tf.zeros(2 + rank), name="w")
        first = tf.Variable(0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
    strategy.run(lambda: first.assign(rank + 7))
    assert (str(v.numpy().tolist()), text.numpy(), first.numpy()) == ("[0.5, -0.0]", b"worker 0", 7)


def every_type_is_summed_and_gathered():
    values = [tf.cast([rank, 1], dtype) for dtype in (tf.int8, tf.uint64, tf.bfloat16, tf.float64, tf.complex64)]
    for total, x in zip(strategy.reduce("SUM", values, None), values):
        assert (total.dtype, total.numpy().tolist()) == (x.dtype, [ranks.sum(), size])
    assert strategy.gather(tf.fill([1, rank], rank % 2 == 1), 1).numpy().tolist() == [
        list(ranks.repeat(ranks) % 2 == 1)
    ]
    assert strategy.reduce("MEAN", tf.fill([rank], float(rank)), 0) == pytest.approx(ranks.repeat(ranks).mean())
    large = strategy.reduce("SUM", [tf.fill([700_000], float(k + rank)) for k in range(3)], None)  # Two buckets.
    assert [set(x.numpy().tolist()) for x in large] == [{k * size + ranks.sum()} for k in range(3)]
    with pytest.raises(TypeError, match="Only numbers"):
        strategy.gather(tf.constant(["a"]), 0)


def compiled_collectives_are_native_and_all_happen():
    @tf.function
    def f(x):
        for _ in tf.range(3):
            strategy.reduce("SUM", 1.0, None)  # It is unused, and the same in every iteration.
        return strategy.reduce("SUM", [x, 2 * x], None), strategy.reduce("SUM", [x, 2 * x], None)

    x = tf.constant([1.0, 2.0])
    if rank:  # These count the chief's calls, since an eager one meets a compiled one.
        found = [strategy.reduce("SUM", y, None) for y in (1.0, 1.0, 1.0, [x, 2 * x], [x, 2 * x])][3:]
    else:
        found = f(x)
        with contextlib.redirect_stdout(io.StringIO()) as text:
            f.explain(x)
        assert "Native{The collective op AllReduce}" in text.getvalue() and "Host{" not in text.getvalue(), (
            text.getvalue()
        )
    assert np.array(found).tolist() == [[[size, 2 * size], [2 * size, 4 * size]]] * 2
    (f if rank else f.profile)(x)  # A profile that repeated the call would find nobody to meet.
    with pytest.raises(ValueError, match="collective"):
        (module := tf.Module()).f = f
        f.get_concrete_function(x)
        tf.saved_model.save(module, folder / "never")


def workers_that_are_out_of_step_raise():
    with pytest.raises(tf.errors.AbortedError, match="has another shape"):
        strategy.reduce("SUM", tf.zeros(1 + (rank == 1)), None)
    with strategy.scope():
        model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    with pytest.raises(ValueError, match=r"the lengths are \[4, 5"):
        model.predict(np.zeros([4 + rank, 1]))
    for value in (1.0, tf.IndexedSlices(tf.ones(1), tf.constant([0]), tf.constant([2]))):
        with pytest.raises(tf.errors.AbortedError):  # One has a gradient where the other has none.
            strategy.reduce("SUM", [value, None] if rank else [None, value], None)
    model.compile(loss="mse", metrics=[tf.metrics.Precision()], run_eagerly=True)
    with pytest.raises(ValueError, match="true_positives of a metric was made outside"):
        model.evaluate(np.zeros([4, 1]), np.zeros([4, 1]), verbose=0)
    with pytest.raises(ValueError, match=r"made outside strategy\.scope"):
        strategy.run(tf.optimizers.SGD().apply_gradients, ([(1.0, tf.Variable(1.0))],))


def a_worker_runs_out_of_data():
    """The chief has two batches, the next worker one, and any other none."""

    def own(context):
        return tf.data.Dataset.from_tensor_slices([*[1.0, 2.0, 3.0][: max(3 - 2 * context.input_pipeline_id, 0)], 0.0])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(w * x)
        optimizer.apply_gradients([(tape.gradient(loss, w), w)])

    for cut in (lambda d: d.take(len(d) - 1), lambda d: d.filter(lambda x: x > 0)):  # Of known and unknown length.
        with strategy.scope():
            w, optimizer = tf.Variable(0.0), tf.optimizers.SGD(1.0)
        dataset = strategy.distribute_datasets_from_function(lambda context, cut=cut: cut(own(context)).batch(2))
        for batch in dataset:
            strategy.run(step, (batch,))
        assert w.numpy() == pytest.approx(-(1 + 2 + 1) / 3 - 3)
    with pytest.raises(ValueError, match="only the chief's"):
        tf.train.Checkpoint(iterator=iter(dataset)).write(folder / "never")


def each_example_is_used_once():
    shuffled = tf.data.Dataset.range(9).shuffle(9).batch(4)  # It has no seed.
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    by_hand = tf.data.Dataset.range(9).shard(size, rank).batch(4).with_options(options)
    for dataset in map(strategy.experimental_distribute_dataset, (shuffled, by_hand)):
        assert sorted(x for batch in dataset for x in strategy.gather(batch, 0).numpy()) == list(range(9))


def only_the_chief_writes():
    own = folder / f"of {rank}"
    if rank == 0:
        tf.train.Checkpoint(v=tf.Variable(1.0)).save(folder / "by itself")
    strategy.reduce("SUM", 0, None)
    time.sleep(0.3 * (rank == 0))  # The others must wait for the chief's next saves, and not go by the last.
    checkpoint = tf.train.Checkpoint(v=tf.Variable(1.0))
    checkpoint.save(own / "a"), tf.saved_model.save(checkpoint, own / "b")
    with tf.summary.create_file_writer(own / "c").as_default():
        tf.summary.scalar("x", 1.0, 0)
    assert (folder / "of 0" / "b" / "saved_model.pb").exists()
    assert own.exists() == tf.distribute.is_chief() == (rank == 0)
    manager = tf.train.CheckpointManager(checkpoint, own / "d", 1)
    for _ in range(2):
        manager.save()
        if rank:
            assert not tf.io.gfile.listdir(own / "d")
            tf.io.gfile.rmtree(own / "d")


def a_callback_may_be_the_chiefs_alone():
    with strategy.scope():
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
        model.compile(tf.optimizers.SGD(0.25), "mse")
    callbacks = [] if rank else [tf.keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)]
    model.fit(np.ones([8, 1], "float32"), np.ones([8, 1], "float32"), 4, verbose=0, callbacks=callbacks)
    assert model.weights[0].numpy() == 0.75


def only_the_chief_prints():
    trainer, target = training_cases.new_trainer(strategy, folder / "quiet", 1)
    trainer.stop_trigger = tf.training.triggers.EarlyStoppingTrigger((1, "iteration"), "level", 1, verbose=True)
    trainer.extend(lambda trainer: trainer.observation.update(level=1.0))
    data = training_cases.batches(training_cases.X, training_cases.Y)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as bar:
        trainer.run()
        tf.training.extensions.Evaluator(data, target, progress_bar=True)()
    assert ("Stopping early" in out.getvalue()) == ("0/3" in bar.getvalue()) == (rank == 0)


def a_layer_adapts_to_the_data_of_all():
    with strategy.scope():
        layer = tf.keras.layers.Normalization()
        layer.adapt(np.arange(rank + 1.0)[:, None])
    whole = np.concatenate([np.arange(k + 1.0) for k in range(size)])
    np.testing.assert_allclose([layer.mean[0], layer.variance[0]], [whole.mean(), whole.var()], 1e-6)


def cores_are_shared():
    cores = len(os.sched_getaffinity(0))
    assert (tf.config.threading.get_intra_op_parallelism_threads() or cores) == max(1, cores // size)


def agree(*names):
    variables_start_as_the_chiefs()
    every_type_is_summed_and_gathered()
    compiled_collectives_are_native_and_all_happen()
    workers_that_are_out_of_step_raise()
    a_worker_runs_out_of_data()
    each_example_is_used_once()
    only_the_chief_writes()
    a_callback_may_be_the_chiefs_alone()
    a_layer_adapts_to_the_data_of_all()
    tf.config.run_functions_eagerly(True)  # It saves compiling.
    only_the_chief_prints()
    tf.config.run_functions_eagerly(False)
    cores_are_shared()
    found = {name: training_cases.numbers(getattr(training_cases, name), strategy, folder) for name in names}
    if rank == 0:
        tf.train.Checkpoint(v=tf.Variable(1.0)).save(folder / "by itself")
    return found


def fail(how):
    """The last worker fails in the sixth iteration, so the last snapshot is of the fourth."""

    def failing(trainer):
        if trainer.updater.iteration == 5 and rank == size - 1:
            {"raise": lambda: 1 / 0, "exit": sys.exit, "die": lambda: os.kill(os.getpid(), signal.SIGKILL)}[how]()

    tf.config.run_functions_eagerly(True)  # It saves compiling.
    trainer, _ = training_cases.new_trainer(strategy, folder / "trainer", 3)
    trainer.extend(failing)
    # A worker that saves after its own failure must not wait for the chief, which waits for it.
    trainer.extend(tf.training.extensions.snapshot(filename="error", snapshot_on_error=True), trigger=(9, "epoch"))
    trainer.run()


found = globals()[program](*sys.argv[3:])
(folder / f"{rank}.json").write_text(json.dumps(found))
