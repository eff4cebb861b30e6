"""The raw ops behind our public functions and their gradients: TensorFlow traces the op tables, and we load them."""

from op_tables import GROUPS, RUNS, TABLES
from sweep import compare

import tensorgraph as tf

# Tracing is slow, so each case is traced with unknown sizes if it can be, and else with known ones.
CHOSEN = list({(table, name, GROUPS[mode]): (table, name, mode) for table, name, mode in RUNS}.values())
# TensorFlow cannot trace the first two, and its graph gives NaN for the last, which we define otherwise.
LEFT_OUT = ["linalg.diag:offset", "linalg.diag:rows_only", "where:nan_gradient"]
CHOSEN = [run for run in CHOSEN if run[1] not in LEFT_OUT or GROUPS[run[2]] == "value"]


def check(run, data, inputs, outputs):
    (cases, recording), name, group = TABLES[run[0]], run[1], GROUPS[run[2]]
    graph_def, tensors = tf.compat.v1.GraphDef.FromString(data), cases[name].inputs(tf)

    def imported(*xs):
        found = iter(tf.graph_util.import_graph_def(graph_def, dict(zip(inputs, xs)), filter(None, outputs)))
        return [y and next(found) for y in outputs]

    specs = [tf.TensorSpec([None] * x.ndim if "dynamic" in run[2] else x.shape, x.dtype) for x in tensors]
    results = tf.function(imported, specs, autograph=False)(*tensors)
    compare(results, recording.get(name, group), cases[name].tol, scale=1 if group == "value" else 4)


def test_op_tables(tensorflow, interpreted):
    failures = {}
    for run, graph in tensorflow({run: ("graph_def", *run) for run in CHOSEN}).items():
        try:
            assert not isinstance(graph, str), graph
            check(run, *graph)
        except Exception as error:
            failures[run] = f"{type(error).__name__}: {error}"
    assert not failures, "\n".join(f"{run}: {error}" for run, error in failures.items())
