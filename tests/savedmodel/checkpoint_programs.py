"""Objects that both frameworks can build, to exchange checkpoints. Each program returns a Checkpoint and a way
to read its state, which `fill` decides.

`TF_PYTHON checkpoint_programs.py write from_tensorflow/checkpoints` wrote the stored files.
`checkpoint_programs.py read FOLDER` checks that TensorFlow restores the files in it.
"""

import collections
import os
import sys

import numpy as np

Pair = collections.namedtuple("Pair", "left right")


def numbers(fill, *shape):
    return np.random.default_rng(fill).normal(size=shape).astype("float32")


def values(variables):
    return lambda: [v.numpy().tolist() for v in variables]


def dtypes(tf, fill):
    names = (
        "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 complex64 complex128 bool"
    )
    made = {name: tf.Variable(np.array([fill, 0, 9], tf.as_dtype(name).as_numpy_dtype)) for name in names.split()}
    made["text"] = tf.Variable([[b"\0\xff" * 200 * fill, b""], ["é".encode() * fill, b"x"]])
    made["empty"], made["no text"] = tf.Variable(np.zeros((2, 0))), tf.Variable(tf.zeros([0], tf.string))
    return tf.train.Checkpoint(made=made), values(made.values())


def structures(tf, fill):
    v = [tf.Variable(numbers(fill + k, 2)) for k in range(7)]
    root = tf.Module()
    root.pair, root.nested = Pair(v[0], None), (1, [v[1], "text", {"größe/a.b": v[2]}])
    root.ordered, root.child = collections.OrderedDict(z=v[3], a=v[0]), tf.Module()
    root.child.parent, root.child.inner = root, tf.train.Checkpoint(v=v[4])
    root.growing = v[5] = tf.Variable(np.ones(fill + 1), shape=[None])
    return tf.train.Checkpoint(root, step=v[6]), values(v)


def generator_and_table(tf, fill):
    generator = tf.random.Generator.from_seed(fill)
    generator.uniform([fill])
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["a", str(fill)], tf.constant([fill, 7], tf.int64))
    checkpoint = tf.train.Checkpoint(generator=generator, table=table)
    keys = tf.constant(["a", "0", "1"])
    return checkpoint, lambda: [generator.uniform([3]).numpy().tolist(), table.lookup(keys).numpy().tolist()]


def sliced(tf, fill):
    variables = [tf.Variable(numbers(fill, *shape)) for shape in [(), (3, 400), (9000,), (2, 200, 7), (5,)]]
    variables.append(tf.Variable([b"word" * fill] * 5))
    return tf.train.Checkpoint(variables=variables), values(variables)


def slots(tf, fill):
    """An optimizer of TensorFlow's older kind, or an object that keeps slots as that does."""
    model = tf.Module()
    model.w, model.b, unsaved = variables = [tf.Variable(numbers(0, n), name=f"v{n}") for n in (3, 2, 1)]
    if tf.__name__ == "tensorflow":
        optimizer = tf.compat.v1.train.MomentumOptimizer(0.0, 0.5)
        optimizer.apply_gradients([(tf.zeros_like(v), v) for v in variables])
    else:
        optimizer = slot_keeper(tf)
        optimizer.add_slots(variables)
    kept = [optimizer.get_slot(v, "momentum") for v in variables if v is not unsaved]
    for slot in kept:
        slot.assign(numbers(fill, *slot.shape))
    return tf.train.Checkpoint(model=model, optimizer=optimizer), values(kept)


def slot_keeper(tf):
    slots = {}

    class Optimizer(tf.Module):
        def add_slots(self, variables):
            slots.update({(v.ref(), "momentum"): tf.Variable(tf.zeros_like(v)) for v in variables})

        def get_slot_names(self):
            return ["momentum"]

        def get_slot(self, variable, name):
            return slots[variable.ref(), name]

    return Optimizer()


PROGRAMS = {f.__name__: f for f in [dtypes, structures, generator_and_table, sliced, slots]}


def write(tf, name, folder):
    policy = tf.train.experimental.MaxShardSizePolicy(10_000) if name == "sliced" else None
    manager = tf.train.CheckpointManager(PROGRAMS[name](tf, 1)[0], f"{folder}/{name}", 1)
    return manager.save(options=tf.train.CheckpointOptions(experimental_sharding_callback=policy))


def read(tf, name, folder):
    (checkpoint, state), (_, expected) = PROGRAMS[name](tf, 0), PROGRAMS[name](tf, 1)
    manager = tf.train.CheckpointManager(checkpoint, f"{folder}/{name}", 1)
    assert [os.path.basename(prefix) for prefix in manager.checkpoints] == ["ckpt-1"]
    checkpoint.restore(manager.latest_checkpoint).assert_consumed()
    assert state() == expected() != PROGRAMS[name](tf, 0)[1](), name
    assert int(checkpoint.save_counter) == 1


def write_by_names(tf, folder):
    """A TensorFlow 1 Saver's file, with a variable in slices of columns."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        columns = v1.fixed_size_partitioner(3, axis=1)
        v1.get_variable("net/table", initializer=v1.random_normal_initializer(), shape=[4, 7], partitioner=columns)
        v1.get_variable("net/bias", initializer=numbers(1, 2))
        v1.get_variable("unused", initializer=1)
        session.run(v1.global_variables_initializer())
        for part, columns in zip(v1.global_variables(), np.array_split(numbers(1, 4, 7), 3, axis=1)):
            session.run(part.assign(columns))
        v1.train.Saver(save_relative_paths=True).save(session, f"{folder}/by_names/model", write_meta_graph=False)


if __name__ == "__main__":
    import tensorflow

    action, place = sys.argv[1:]
    for program in PROGRAMS:
        globals()[action](tensorflow, program, place)
    if action == "write":
        write_by_names(tensorflow, place)
        rows = iter(tensorflow.data.Dataset.range(5))
        tensorflow.train.Checkpoint(rows=rows, step=tensorflow.Variable(7)).write(f"{place}/iterator/c")
