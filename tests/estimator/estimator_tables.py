"""A table with every kind of column, and models of it. As a script, it writes a model_dir of each to pin."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tensorgraph as tf

fc, estimator = tf.feature_column, tf.estimator
AGE = fc.numeric_column("âge in years")
CITY = fc.categorical_column_with_vocabulary_list("city", ["Oslo", "São Paulo"], num_oov_buckets=1)
TAGS = fc.categorical_column_with_hash_bucket("tags", 8)
CROSS = fc.crossed_column(["city", fc.bucketized_column(AGE, [0])], 16)


def table(count=200, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "âge in years": random.normal(size=count),
            "city": pd.Categorical(random.choice(["Oslo", "São Paulo", "Lima", None], count)),
            "tags": [["p", "q"][: random.integers(3)] for _ in range(count)],
            "weight": random.integers(1, 4, count),
            "unused": pd.date_range("2020", periods=count),
        }
    )
    old, north = frame["âge in years"] + random.normal(0, 0.3, count) > 0, frame.city == "Oslo"
    return frame, {"topics": np.stack([old, north, frame.tags.map(len) > 1], 1), "won": (old ^ north).rename("won")}


def two_heads(folder, **options):
    heads = [estimator.multi_label_head(3, name="topics"), estimator.binary_classification_head("weight", name="won")]
    columns = [AGE, fc.embedding_column(CITY, 3), fc.embedding_column(TAGS, 2)]
    options = {"optimizer": tf.optimizers.Adam(0.05), "config": estimator.RunConfig(tf_random_seed=1)} | options
    return estimator.DNNEstimator(estimator.multi_head(heads, [1, 2]), [8], columns, folder, **options)


def linear(folder):
    return estimator.LinearClassifier([AGE, CITY, CROSS], folder)


def forest(folder):
    return estimator.TensorForestClassifier([AGE, CITY], folder, n_trees=3, max_nodes=15, base_random_seed=1)


MODELS = {"two_heads": two_heads, "linear": linear, "forest": forest}
ROWS = {"âge in years": [-1.0, 0.5, 2.0], "city": ["Oslo", "", "São Paulo"], "tags": [["p", "q"], ["", ""], ["p", ""]]}


def trained(name, folder):
    frame, labels = table()
    return MODELS[name](folder).train(lambda: (frame, labels if name == "two_heads" else labels["won"]), steps=60)


def probabilities(model):
    batch = next(model.predict(lambda: ROWS, yield_single_examples=False))
    return batch.get("probabilities", batch.get(("won", "probabilities")))


if __name__ == "__main__":
    found = {name: probabilities(trained(name, Path(sys.argv[1], name))).tolist() for name in MODELS}
    Path(sys.argv[1], "expected.json").write_text(json.dumps(found) + "\n")
    for events in Path(sys.argv[1]).glob("*/events.*"):
        events.unlink()
