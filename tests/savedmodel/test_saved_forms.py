"""Each primitive computes the same after saving, here and in TensorFlow, as it does eagerly."""

import functools
import gc
import importlib
import pkgutil

import numpy as np
import pytest
from saved_programs import PROGRAMS

import tensorgraph as tf
from tensorgraph import primitives
from tensorgraph.graph.primitive import Primitive
from tensorgraph.primitives.elementwise import Elementwise
from tensorgraph.savedmodel import forms  # noqa: F401
from tensorgraph.savedmodel.exporting import Exporter
from tensorgraph.savedmodel.forms.custom import KIND as CUSTOM
from tensorgraph.savedmodel.importing import RULES
from tensorgraph.savedmodel.opdefs import OPDEFS

pytestmark = pytest.mark.usefixtures("interpreted")
CASES = [(name, sizes) for name in PROGRAMS for sizes in ("fixed", "free")]
# A trace inlines Call and Fused. The others run Python, or touch files that are not the model's own.
WITHOUT_FORM = "AllReduce Call CallOn Callback Element Fused MatchingFiles MoveTo Native Succeeded WriteFile"


def traced(name, sizes):
    function, inputs, ranked = PROGRAMS[name]
    shapes = [x.shape if sizes == "fixed" else [None] * x.ndim if ranked else None for x in inputs]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, inputs)]
    return tf.function(lambda *xs: function(tf, *xs), specs, autograph=False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name, sizes):
        root, path = tf.Module(), str(tmp_path_factory.mktemp(name))
        root.run = traced(name, sizes)
        tf.saved_model.save(root, path, signatures={})
        return path

    return save


def check(name, results):
    function, inputs, _ = PROGRAMS[name]
    for k, (got, want) in enumerate(zip(results, function(tf, *map(tf.constant, inputs)), strict=True)):
        got, want = (np.array(x, object) if isinstance(x, bytes) else np.asarray(x) for x in (got, want))
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, 2e-4, 2e-4, err_msg=f"result {k}", strict=True)
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"result {k}", strict=True)


@pytest.mark.parametrize(("name", "sizes"), CASES)
def test_loaded_here(saved, name, sizes):
    check(name, tf.saved_model.load(saved(name, sizes)).run(*PROGRAMS[name][1]))


@pytest.mark.parametrize("name", PROGRAMS)
def test_saved_a_second_time(saved, name, tmp_path):
    tf.saved_model.save(tf.saved_model.load(saved(name, "free")), tmp_path)
    check(name, tf.saved_model.load(tmp_path).run(*PROGRAMS[name][1]))


@pytest.fixture(scope="module")
def in_tensorflow(tensorflow, saved, once):
    def run(folder):
        return tensorflow({case: ("as_object", saved(*case), "run", PROGRAMS[case[0]][1]) for case in CASES})

    return once("forms", run)


@pytest.mark.parametrize(("name", "sizes"), CASES)
def test_loaded_by_tensorflow(in_tensorflow, name, sizes):
    results = in_tensorflow[name, sizes]
    assert not isinstance(results, str), results
    check(name, results)


def kinds_of(base):
    return {base} | {kind for child in base.__subclasses__() for kind in kinds_of(child)}


def test_every_primitive_is_in_a_program_or_refused_by_name(monkeypatch):
    """So TensorFlow runs each of them, in the test above."""
    for module in pkgutil.iter_modules(primitives.__path__, "tensorgraph.primitives."):
        importlib.import_module(module.name)
    names = {
        kind.__name__ for kind in kinds_of(Primitive) if kind.__module__.split(".")[1:2] in (["graph"], ["primitives"])
    }
    names |= {x.name for x in gc.get_objects() if type(x) is Elementwise}
    seen, apply = set(), Exporter.apply

    def noting(self, primitive, args):
        seen.update([primitive.name], (kind.__name__ for kind in type(primitive).__mro__))
        return apply(self, primitive, args)

    monkeypatch.setattr(Exporter, "apply", noting)
    for name in PROGRAMS:
        traced(name, "free").get_concrete_function().graph.as_graph_def()
    assert " ".join(sorted(names - seen)) == WITHOUT_FORM


def test_op_table_agrees_with_tensorflow(tensorflow):
    theirs = tensorflow({"ops": ("op_signatures", [name for name in (*OPDEFS, *RULES) if name != CUSTOM])})["ops"]
    assert {name: (op.inputs, list(op.outputs.items())) for name, op in OPDEFS.items() if name != CUSTOM} == {
        name: theirs[name] for name in OPDEFS if name != CUSTOM
    }
    assert [name for name in RULES if name not in OPDEFS and len(theirs[name][1]) > 1] == []
