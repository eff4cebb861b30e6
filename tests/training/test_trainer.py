"""The loop, its triggers, reports and extensions, and what it says of mistakes."""

import io
import json
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import parametric as pf
from tensorgraph import training
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions, report, triggers

X = np.float32(np.cos(np.arange(30) ** 2).reshape(10, 3))
T = np.int32([0, 1, 1, 0, 1, 0, 0, 1, 1, 1])


def data(x=X, t=T, batch=5):
    return tf.data.Dataset.from_tensor_slices((x, t)).batch(batch)


class Linear(tf.Module):
    def __init__(self):
        self.w = tf.Variable(tf.zeros([3, 2]))

    def __call__(self, x):
        return x @ self.w


def trainer_of(out, stop=(2, "epoch"), dataset=None, model=None, rate=0.5):
    model = Classifier(Linear()) if model is None else model
    return Trainer(StandardUpdater(data() if dataset is None else dataset, tf.optimizers.SGD(rate), model), stop, out)


class Scripted(training.Updater):
    """Four iterations to the epoch, which report the given losses."""

    def __init__(self, losses=(0,) * 99):
        self.losses, self.optimizer = losses, types.SimpleNamespace(learning_rate=8.0)

    def update(self):
        report({"main/loss": self.losses[self.iteration]})
        self.iteration += 1
        self.epoch, self.progress = divmod(self.iteration / 4, 1)
        self.epoch, self.is_new_epoch = int(self.epoch), not self.progress

    def get_optimizer(self, name):
        return self.optimizer


def watch(trainer, look, **options):
    seen = []
    trainer.extend(lambda trainer: seen.append(look(trainer)), **options)
    trainer.run()
    return seen


def numbers(trainer):
    return {key: float(value) for key, value in trainer.observation.items()}


def by_hand(w, x, t):
    p = np.exp(x @ w) / np.exp(x @ w).sum(1, keepdims=True)
    return -np.log(p[np.arange(len(t)), t]).mean(), np.mean(p.argmax(1) == t), x.T @ (p - np.eye(2)[t]) / len(t)


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_run_is_gradient_descent_and_its_log_the_means(tmp_path, capsys, eagerly):
    trainer = trainer_of(tmp_path, model=(model := Classifier(Linear())))
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", "validation/main/accuracy"]))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.Evaluator(data(batch=7), model))
    tf.config.run_functions_eagerly(eagerly)
    try:
        trainer.run()
    finally:
        tf.config.run_functions_eagerly(False)
    w, log, rows = np.zeros((3, 2)), json.loads((tmp_path / "log").read_text()), capsys.readouterr().out.splitlines()
    assert len(log) == 2 and rows[0].split() == ["epoch", "main/loss", "validation/main/accuracy"]
    for epoch, (entry, row) in enumerate(zip(log, rows[1:], strict=True), 1):
        steps = []
        for x, t in zip(np.split(X, 2), np.split(T, 2)):
            steps.append(by_hand(w, x, t))
            w = w - 0.5 * steps[-1][2]
        expected = {"epoch": epoch, "iteration": 2 * epoch, "elapsed_time": entry["elapsed_time"]}
        for k, key in enumerate(["main/loss", "main/accuracy"]):
            expected |= {key: np.mean([step[k] for step in steps]), f"validation/{key}": by_hand(w, X, T)[k]}
        assert entry == pytest.approx(expected, rel=1e-5)
        assert list(map(float, row.split())) == pytest.approx([expected[key] for key in rows[0].split()], rel=1e-4)
    np.testing.assert_allclose(model.predictor.w, w, rtol=1e-5)


def test_report_works_anywhere_in_compiled_code_on_every_step():
    class Inner(Linear):
        @tf.function
        def __call__(self, x):
            report({"first": x[0, 0]}, self)
            return x @ self.w

    class Target(tf.Module):
        def __init__(self):
            self.inner = Inner()
            self.inner(X[:5])  # Traced before there is a trainer.

        def __call__(self, x, t, training):
            report({"labels": tf.reduce_sum(t), "training": training})
            if t[4] > 0 and t[2] > 0 and t[1] > 0:
                report({"branch": 7.0}, self)
            return tf.reduce_sum(self.inner(x))

    first = {"main/labels": 3, "main/training": 1, "main/inner/first": X[0, 0], "main/branch": 7}
    second = {"main/labels": 3, "main/training": 1, "main/inner/first": X[5, 0]}
    assert watch(trainer_of(None, model=(target := Target())), numbers) == [first, second] * 2
    assert extensions.Evaluator(data(), target)()["main/training"] == 0


def test_a_branch_reports_over_a_default():
    model = Linear()

    def target(x, t):
        report({"k": 0})
        if t[0] + t[1] + t[2] > 1:
            report({"k": 1})
        return tf.reduce_sum(model(x))

    assert watch(trainer_of(None, (1, "epoch"), model=target), numbers) == [{"main/k": 1}, {"main/k": 0}]
    assert extensions.Evaluator({"main": data()}, {"main": target})() == {"main/k": 0.5}


def test_freezing_and_thawing_reach_the_compiled_step():
    base, head = tf.keras.layers.Dense(3, trainable=False), Linear()
    head.w.assign(X[:3, :2])
    trainer = trainer_of(None, (4, "iteration"), model=Classifier(lambda x: head(base(x))))
    trainer.extend(lambda trainer: setattr(base, "trainable", trainer.updater.iteration == 2))
    biases = watch(trainer, lambda _: base.bias.numpy().tolist())
    assert biases[0] == biases[1] == [0, 0, 0] != biases[2] == biases[3]


@pytest.mark.parametrize("extension", [print, extensions.snapshot()])
def test_a_misspelt_key_of_a_trigger_stops_the_run_at_once(extension):
    trainer = Trainer(Scripted(), (20, "epoch"), None)
    trainer.extend(extension, trigger=triggers.MinValueTrigger("main/los"))
    trainer.extend(extensions.snapshot(), trigger=(20, "epoch"))
    with pytest.raises(ValueError, match=r"(?s)Did you mean 'main/loss'.*at iteration 4\."):
        trainer.run()


def test_an_updater_of_ones_own(tmp_path):
    class Alternating(StandardUpdater):
        def update_core(self):
            self.step(*self.get_iterator("main").next())

        @tf.function
        def step(self, x, t):
            self.get_optimizer("gen").apply_gradients([(tf.ones([3, 2]), gen.w)])
            report({"size": tf.size(t)}, gen)
            report({"plain": gen.w[0, 0]})

    for stop in (2, 3):
        gen = Linear()
        updater = Alternating(data(batch=6), {"gen": tf.optimizers.SGD(1.0, momentum=0.5)}, {"gen": gen})
        trainer = Trainer(updater, (stop, "iteration"), tmp_path)
        trainer.extend(extensions.snapshot(autoload=True))
        seen = watch(trainer, numbers)
    assert seen == [{"gen/size": 6, "plain": -4.25}]


def test_batches_as_dicts_and_losses_from_keras():
    batches, loss = [{"x": X, "label": T}], tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer = trainer_of(None, (1, "epoch"), batches, Classifier(Linear(), loss, None, "label"))
    assert watch(trainer, numbers) == [{"main/loss": pytest.approx(np.log(2))}]


def test_a_keras_softmax_is_not_applied_twice_and_penalties_count():
    dense = tf.keras.layers.Dense(2, "softmax", kernel_regularizer=tf.keras.regularizers.L2(0.5))
    dense.build((None, 3))
    dense.kernel.assign(w := X[:3, :2])
    assert float(Classifier(dense)(X, T)) == pytest.approx(by_hand(w, X, T)[0] + np.sum(w**2) / 2, rel=1e-5)


def test_many_shapes_of_batch_share_a_trace():
    traces, model = [], Linear()
    target = Classifier(lambda x: traces.append(x.shape[0]) or model(x))
    trainer_of(None, (1, "epoch"), [(X[:n], T[:n]) for n in range(1, 11)], target).run()
    assert traces[-1] is None and len(traces) <= 7


@pytest.mark.parametrize("dataset", [data(batch=4), data(batch=4).filter(lambda x, t: True)], ids=["sized", "unsized"])
def test_an_epoch_ends_with_its_last_batch(dataset):
    seen = watch(trainer_of(None, dataset=dataset), lambda t: (t.updater.is_new_epoch, t.updater.epoch_detail))
    assert seen[2:] == [(True, 1), (False, 1 + 1 / 3), (False, 1 + 2 / 3), (True, 2)]


LOSSES = [9, 7, 8, 8, 5, 7, np.nan, 1, 6, 6, 2, 4]


@pytest.mark.parametrize(
    ("trigger", "fires"),
    [
        ((5, "iteration"), [5, 10]),
        ((1, "epoch"), [4, 8, 12]),
        ((1.5, "epoch"), [6, 12]),
        (triggers.ManualScheduleTrigger([1, 7], "iteration"), [1, 7]),
        (triggers.ManualScheduleTrigger([0.6, 2], "epoch"), [3, 8]),
        (triggers.OnceTrigger(), [1]),
        (triggers.MinValueTrigger("main/loss", (2, "iteration")), [2, 6, 12]),
        (triggers.MaxValueTrigger("main/loss"), [4]),
        (triggers.TimeTrigger(50), [3, 5, 8, 10]),
        (lambda trainer: trainer.observation["main/loss"] == 8, [3, 4]),
    ],
)
def test_triggers(trigger, fires):
    class Clocked(Trainer):
        elapsed_time = property(lambda self: 20 * self.updater.iteration)

    trainer = Clocked(Scripted(LOSSES), (3, "epoch"), None)
    assert watch(trainer, lambda trainer: trainer.updater.iteration, trigger=trigger) == fires


@pytest.mark.parametrize(
    ("options", "end"),
    [({"patience": 2}, 4), ({"patience": 3}, 11), ({"patients": 3, "mode": "max"}, 4), ({"patience": 9}, 12)],
)
def test_early_stopping(options, end):
    stop = triggers.EarlyStoppingTrigger((1, "iteration"), max_trigger=(3, "epoch"), **options)
    (trainer := Trainer(Scripted(LOSSES), stop, None)).run()
    assert trainer.updater.iteration == end


@pytest.mark.parametrize(
    ("shift", "rates"),
    [
        (extensions.ExponentialShift("lr", 0.5, target=1.5), [8, 4, 2, 1.5, 1.5]),
        (extensions.StepShift("alpha", 2, 2, init=1), [1, 1, 2, 2, 4]),
        (extensions.MultistepShift("learning_rate", 0.5, [1, 4]), [8, 4, 4, 4, 2]),
        (extensions.LinearShift("lr", (3, 1), (1, 3)), [3, 3, 2, 1, 1]),
        (extensions.Shift("lr", lambda init, t: init - t), [8, 7, 6, 5, 4]),
    ],
)
def test_shifts(shift, rates):
    trainer = Trainer(Scripted(), (5, "iteration"), None, [shift])
    trainer.extend(extensions.observe_lr(), trigger=(1, "iteration"))
    assert watch(trainer, lambda trainer: trainer.observation["lr"]) == rates


def test_a_shift_reaches_the_compiled_step():
    trainer = trainer_of(None, model=(model := Classifier(Linear())))
    trainer.extend(extensions.ExponentialShift("lr", 0))
    trainer.run()
    np.testing.assert_allclose(model.predictor.w, -0.5 * by_hand(np.zeros((3, 2)), X[:5], T[:5])[2], rtol=1e-5)


def test_the_order_of_hooks_around_an_error():
    calls, trainer = [], Trainer(Scripted(), None, None)

    class Noting(training.Extension):
        def __call__(self, trainer):
            calls.append(self.name)

        def finalize(self):
            calls.append(f"finalize {self.name}")

    @training.make_extension(
        (2, "iteration"),
        priority=training.PRIORITY_EDITOR,
        initializer=lambda trainer: calls.append("initialize"),
        on_error=lambda trainer, error, traceback: calls.append(repr(error)) or {}["again"],
    )
    def failing(trainer):
        raise OSError("disk")

    trainer.extend(Noting(), call_before_training=True)
    trainer.extend(failing)
    trainer.extend(Noting(), priority=training.PRIORITY_WRITER)
    with pytest.raises(OSError, match=r"(?s)disk.*in the extension 'failing', at iteration 2.*KeyError"):
        trainer.run()
    ending = ["OSError('disk')", "finalize Noting_1", "finalize Noting"]
    assert calls == ["initialize", "Noting", "Noting_1", "Noting", "Noting_1", *ending]
    assert trainer.get_extension("failing") is failing
    with pytest.raises(RuntimeError, match="only once"):
        trainer.run()


def extended(*more, **options):
    def make(out):
        trainer = trainer_of(out, **{"stop": (3, "epoch")} | options)
        for extension in more:
            trainer.extend(extension)
        return trainer

    return make


MISTAKES = {
    "The training dataset is empty": extended(dataset=data().take(0)),
    "An iterator serves only one pass": extended(dataset=iter([(X, T)] * 4)),
    "validation dataset is empty": extended(extensions.Evaluator(data().filter(lambda x, t: False), print)),
    r"Label.* 2 .*\[0, 2\)": extended(dataset=data(t=T + 1)),
    r"Label.* -1 .*\[0, 2\)": extended(dataset=data(t=T - 1)),
    "Labels are the numbers of classes, but these are float32": extended(dataset=data(t=np.float32(T))),
    "PrintReport reads 'main/los'.* Did you mean 'main/loss'": extended(
        extensions.LogReport(), extensions.PrintReport(["main/los"], out=io.StringIO()), stop=(2, "epoch")
    ),
    "reads 'accuracy'.* Did you mean 'main/accuracy'": extended(stop=triggers.EarlyStoppingTrigger(monitor="accuracy")),
    "reads 'validation/main/loss'.* The keys are main/accuracy, main/loss": extended(
        stop=triggers.EarlyStoppingTrigger(monitor="validation/main/loss")
    ),
    "no extension 'LogReport'": extended(extensions.PrintReport(["epoch"])),
    "no hyperparameter 'rate'": extended(extensions.ExponentialShift("rate", 0.5)),
    "diverged: main/loss": extended(extensions.FailOnNonNumber(), dataset=data(x=X * np.nan)),
    "diverged: main/predictor/w": extended(extensions.FailOnNonNumber(), extensions.Shift("lr", lambda *_: np.inf)),
    "(?s)division by zero.*extension '<lambda>', at iteration 3": extended(lambda trainer: 1 / 0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_the_last_snapshot_stays(tmp_path, message):
    good = trainer_of(tmp_path, (1, "epoch"), model=(saved := Classifier(Linear())))
    good.extend(extensions.snapshot(n_retains=1))
    good.run()
    trainer = MISTAKES[message](tmp_path)
    trainer.updater.iteration = 2
    trainer.extend(extensions.snapshot())
    with pytest.raises(Exception, match=message):
        trainer.run()
    training.load_snapshot(tmp_path / "snapshot_iter_2", trainer_of(None, model=(loaded := Classifier(Linear()))))
    np.testing.assert_array_equal(loaded.predictor.w, saved.predictor.w)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trainer_of(None, (1, "epochs")), "not 'epochs'"),
        (lambda: trainer_of(None, 20), "a pair such as"),
        (lambda: trainer_of(None, dataset=data().repeat()), "endless"),
        (lambda: trainer_of(None).extend(extensions.LogReport), "an instance"),
        (lambda: trainer_of(None).extend(print, (1, "epoch")), "trigger="),
        (lambda: trainer_of(None).extend(print, trigger=(0, "epoch")), "period of 0"),
        (lambda: trainer_of(None, model=Classifier(tf.identity)).run(), "no trainable variable"),
        (lambda: Trainer(Scripted(), None, None, [training.make_extension(print)]).run(), "parentheses"),
        (lambda: trainer_of(None, model=tf.keras.Sequential([tf.keras.layers.Dense(2)])).run(), "as Classifier"),
        (lambda: StandardUpdater(data(), "adam", print), "Expected an optimizer"),
        (lambda: extensions.snapshot("best"), "filename="),
        (lambda: StandardUpdater(data(), tf.optimizers.SGD()), "Classifier"),
    ],
)
def test_a_wrong_setup_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_key_that_comes_late_is_no_mistake_and_one_that_never_comes_a_warning():
    trainer = Trainer(Scripted(), (2, "epoch"), None, [extensions.LogReport(trigger=(1, "iteration"))])
    trainer.extend(extensions.PrintReport(["main/loss2", "validation/main/loss"], out=io.StringIO()))
    trainer.extend(extensions.observe_value("main/loss2", lambda trainer: 1))
    with pytest.warns(UserWarning, match="validation/main/loss") as warnings:
        trainer.run()
    assert len(warnings) == 1


def test_the_progress_bar_ends_full():
    Trainer(Scripted([0.25] * 8), (2, "epoch"), None, [extensions.ProgressBar(out=(out := io.StringIO()))]).run()
    assert all(part in out.getvalue().split("\r")[-1] for part in ("epoch 2/2: 100%", " 8/8 ", "loss=0.2500"))


def test_the_graph_and_the_pictures(tmp_path, monkeypatch):
    image = pytest.importorskip("matplotlib.image", reason="it comes with the plot extra")
    shown, curves, params = [], [], pf.ParameterDirectory()

    def display(picture, display_id):
        shown.append([picture])
        return types.SimpleNamespace(update=shown[-1].append)

    def network(x):
        return pf.affine(pf.convolution(tf.reshape(x, [-1, 1, 3, 1]), 4, (2, 1), params['a"$']), 2, params["b"])

    def keep_curve(figure, axes, entry):
        curves.append(axes.lines[0].get_xydata().tolist())

    trainer = trainer_of(tmp_path, model=Classifier(network))
    trainer.extend(extensions.PlotReport("main/loss", "epoch", postprocess=keep_curve, file_name="loss.png"))
    trainer.extend(extensions.PlotWeights(filename="weights_{.updater.epoch}.png"), trigger=(2, "epoch"))
    trainer.extend(extensions.dump_graph("main/loss"))
    trainer.extend(log := extensions.LogReport())
    shell = types.SimpleNamespace(kernel=None)
    ipython = types.SimpleNamespace(get_ipython=lambda: shell, version_info=(9, 0), Image=bytes, display=display)
    for name in ("IPython", "IPython.display"):
        monkeypatch.setitem(sys.modules, name, ipython)
    trainer.run()
    assert curves[-1] == [[entry["epoch"], entry["main/loss"]] for entry in log.log]
    assert list(map(len, shown)) == [2, 1] and shown[0][-1] == (tmp_path / "loss.png").read_bytes()
    assert image.imread(tmp_path / "weights_2.png").std() > 0.1
    dot = (tmp_path / "cg.dot").read_text()
    assert r'"a\"$/W\nfloat32 (4, 1, 2, 1)"' in dot and "matmul" in dot and "Assign" not in dot


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"PlotReport needs matplotlib, from tensorgraph\[plot\]"):
        extensions.PlotReport(["main/loss"])


@pytest.mark.parametrize("name", ["mnist_mlp.py", "mnist_lenet.py"])
def test_the_examples_learn_the_built_in_digits(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "argv", [name, "--epochs", "1", "--out", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
    tf.random.set_seed(None)
    assert json.loads((tmp_path / "log").read_text())[0]["validation/main/accuracy"] > 0.8
