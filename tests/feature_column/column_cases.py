"""Columns and a batch for them. Run by a Python with TensorFlow, it prints what that makes of them: dense.json."""

import json

import numpy as np

FEATURES = {
    "x": np.float32([-1.5, 0, 0.1, 2, np.inf]),
    "count": np.int64([3, -1, 0, 12345678901, 7]),
    "pair": np.float32([[0, 1], [2, -3], [0.5, 0.5], [1, 0], [9, 9]]),
    "city": np.array(["Oslo", "São Paulo", "?", "Lima", "a" * 70], object),
    "job": np.array(["cook", "", "pilot", "cook", "judge"], object),
    "tags": np.array([["a", "b", ""], ["", "", ""], ["c", "c", "z"], ["z", "", ""], ["", "b", "a"]], object),
    "ids": np.int64([[0, 3], [-1, -1], [2, 2], [9, 1], [-5, -1]]),
    "scores": np.float32([[1, 2, 0], [0, 0, 0], [0.5, -1, 3], [4, 0, 0], [0, 0.25, 7]]),
}


def cases(tf):
    fc = tf.feature_column
    words, hashed = fc.categorical_column_with_vocabulary_list, fc.categorical_column_with_hash_bucket
    x, pair, tags = fc.numeric_column("x"), fc.numeric_column("pair", 2), words("tags", ["a", "b", "c"])
    buckets, weighted = fc.bucketized_column(x, [0, 0.1, 2]), fc.weighted_categorical_column(tags, "scores")
    categorical = {
        "hashed text": hashed("job", 7),
        "hashed integers": hashed("count", 7, tf.int64),
        "hashed rows": hashed("tags", 5),
        "vocabulary": words("job", ["pilot", "cook"]),
        "vocabulary with a default": words("job", ["pilot", "cook"], default_value=0),
        "vocabulary with buckets": words("city", ["Lima", "São Paulo"], num_oov_buckets=5),
        "integers with buckets": words("count", [7, 0], num_oov_buckets=3),
        "rows of words": tags,
        "identity": fc.categorical_column_with_identity("ids", 4, default_value=1),
        "buckets of a vector": fc.bucketized_column(pair, [0, 1]),
        "cross of keys": fc.crossed_column(["city", "city"], 31),
        "cross of floats": fc.crossed_column(["pair", "city"], 31),
        "cross with a key first": fc.crossed_column(["city", buckets], 31, hash_key=12345),
        "cross of rows": fc.crossed_column([tags, fc.bucketized_column(pair, [1])], 31),
        "cross of a cross": fc.crossed_column([fc.crossed_column([buckets, "city"], 5), words("job", ["cook"])], 31),
    }

    def embedding(column, **options):
        table = np.arange(column.num_buckets * 2).reshape(-1, 2) - 2.0
        return [fc.embedding_column(column, 2, initializer=tf.constant_initializer(table), **options)]

    return {
        **{name: [fc.indicator_column(column)] for name, column in categorical.items()},
        **{f"{how} of rows": embedding(tags, combiner=how) for how in ("mean", "sum", "sqrtn")},
        **{f"weighted {how}": embedding(weighted, combiner=how) for how in ("mean", "sum", "sqrtn")},
        "max_norm": embedding(tags, max_norm=1.5),
        "bucket edges": [buckets],
        "order of names": [pair, fc.numeric_column("count", normalizer_fn=lambda n: n * 2), buckets],
    }


def in_tensorflow():
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        features = {key: tf.constant(x) for key, x in FEATURES.items()}
        dense = {name: tf.compat.v1.feature_column.input_layer(features, each) for name, each in cases(tf).items()}
        session.run([tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer()])
        rows = [f"{json.dumps(name)}: {x.astype(float).round(5).tolist()}" for name, x in session.run(dense).items()]
    return "{\n" + ",\n".join(rows) + "\n}"


if __name__ == "__main__":
    print(in_tensorflow())
