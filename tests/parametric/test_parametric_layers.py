"""The parametric functions, against their definitions written out in NumPy."""

import threading

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import parametric as pf

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def noise(shape):
    return normal(*shape) / 2


def close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5)


@pytest.fixture
def params():
    return pf.ParameterDirectory()


def values(params):
    return {path: variable.numpy() for path, variable in params.get_parameters(grad_only=False).items()}


def test_a_call_makes_its_parameters_once_and_shares_them(params):
    x = normal(2, 1, 8, 8)

    def net():
        h = pf.max_pooling(pf.convolution(x, 16, (5, 5), params["conv1"]), (2, 2))
        return pf.affine(pf.batch_normalization(h, params["block"]["bn"]), 50, params["affine3"])

    first, made = net(), params.get_parameters()
    assert {path: tuple(v.shape) for path, v in made.items()} == {
        "conv1/W": (16, 1, 5, 5),
        "conv1/b": (16,),
        "block/bn/beta": (1, 16, 1, 1),
        "block/bn/gamma": (1, 16, 1, 1),
        "affine3/W": (64, 50),
        "affine3/b": (50,),
    }
    close(net(), first)
    assert params["conv1/W"] is made["conv1/W"] and "block/bn" in params and "block/b" not in params
    assert list(params["block"].get_parameters(grad_only=False)) == ["bn/beta", "bn/gamma", "bn/mean", "bn/var"]
    assert len(params.trainable_variables) == 6
    assert 0.9 < np.abs(made["conv1/W"]).max() / (6 / (25 + 16)) ** 0.5 <= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda p: pf.affine(normal(2, 4), 5, p["a/fc"]),
            r"a/fc/W has the shape \(3, 5\), but this call needs \(4, 5\)",
        ),
        (lambda p: pf.affine(normal(2, 4), 5, p["new"], w_init=np.ones(5)), r"new/W .* its initializer \(5,\)"),
        (lambda p: pf.affine(np.ones((2, 3), "uint8"), 5, p["new"]), "'new' takes floats, but its input is uint8"),
        (lambda p: pf.convolution(normal(2, 8, 8), 4, (3, 3), p["new"]), "does not fit the kernel"),
        (lambda p: pf.convolution(normal(1, 3, 8, 8), 4, (3, 3), p["new"], group=2), "into 2 groups"),
        (lambda p: pf.convolution(normal(1, 3, 8, 8), 4, (3, 3), p["new"], pad=(1,)), "`pad` needs 2 sizes"),
        (lambda p: pf.convolution(normal(1, 3, 8, 8), 4, (3, 3), (1, 1)), "Expected a directory"),
        (lambda p: pf.batch_normalization(normal(2, 3), p["new"], param_init={"gama": 1}), "gama"),
        (lambda p: pf.gru(normal(2, 3, 4), normal(1, 1, 3, 5), p, bidirectional=True), r"\[layers, 2, batch, units\]"),
        (lambda p: p["variables"], "reserved"),
    ],
)
def test_mistakes_are_named(params, call, message):
    pf.affine(normal(2, 3), 5, params["a"]["fc"])
    with pytest.raises((ValueError, TypeError), match=message):
        call(params)


def test_scopes_nest_and_belong_to_their_thread(params):
    elsewhere = []
    with pf.parameter_scope(params), pf.parameter_scope("outer") as outer:
        pf.affine(normal(1, 2), 3, name="one", with_bias=False)
        with pf.parameter_scope("two"):
            pf.get_parameter_or_create("scale", [2], pf.ConstantInitializer(3))
        assert list(pf.get_parameters()) == ["one/W", "two/scale"]
        (thread := threading.Thread(target=lambda: elsewhere.extend(pf.get_parameters()))).start()
        thread.join()
    assert outer is params["outer"] and values(params)["outer/two/scale"].tolist() == [3, 3]
    assert not elsewhere and not pf.get_parameters()
    with pf.parameter_scope("outer", params):
        pf.clear_parameters()
    assert not params.get_parameters()


def test_fixed_parameters_get_no_gradient_in_that_call(params):
    for fixed in (True, False):
        with tf.GradientTape() as tape:
            y = pf.affine(pf.affine(normal(2, 3), 4, params["a"], fix_parameters=fixed), 2, params["b"])
        found = tape.gradient(y, params.get_parameters())
        assert [path for path, g in found.items() if g is None] == (["a/W", "a/b"] if fixed else [])


def test_a_checkpoint_fills_parameters_as_they_appear(params, tmp_path):
    x, fresh = normal(2, 3), pf.ParameterDirectory()
    expected = pf.affine(x, 4, params["a/b"])
    status = tf.train.Checkpoint(fresh).read(tf.train.Checkpoint(params).write(tmp_path / "p"))
    close(tf.function(lambda x: pf.affine(x, 4, fresh["a/b"]))(x), expected)
    status.assert_consumed()


def test_keras_initializers_see_the_true_fans(params):
    pf.convolution(normal(1, 8, 3, 3), 64, (3, 3), params, w_init=tf.keras.initializers.HeUniform())
    assert 0.98 < np.abs(params["W"]).max() / (6 / 72) ** 0.5 <= 1


def test_affine_and_embed(params):
    x = normal(2, 3, 4, 5)
    y = pf.affine(x, (2, 3), params["fc"], base_axis=2, b_init=noise)
    close(y, np.einsum("abi,icd->abcd", x.reshape(2, 3, 20), values(params)["fc/W"]) + values(params)["fc/b"])
    close(pf.embed([[3, 0]], 4, 5, params["words"]), values(params)["words/W"][np.array([[3, 0]])])


def taps(kernel, count, stride, dilation):
    """For each position in a kernel, the slices of the larger image that it meets."""
    for at in np.ndindex(*kernel):
        yield at, [slice(a * d, a * d + (n - 1) * s + 1, s) for a, n, s, d in zip(at, count, stride, dilation)]


GEOMETRIES = [  # space, kernel, pad, stride, dilation, group
    ((7, 6), (3, 2), (0, 0), (1, 1), (1, 1), 1),
    ((7, 6), (3, 2), (1, 2), (2, 1), (2, 3), 2),
    ((9,), (3,), (1,), (3,), (1,), 1),
    ((4, 3, 4), (2, 2, 3), (0, 1, 0), (1, 2, 1), (1, 1, 1), 2),
]


@pytest.mark.parametrize(("space", "kernel", "pad", "stride", "dilation", "group"), GEOMETRIES)
def test_convolution_and_deconvolution(params, space, kernel, pad, stride, dilation, group):
    x, ones = normal(2, 4, *space), (1,) * len(space)
    options = {"pad": pad, "stride": stride, "dilation": dilation, "group": group, "b_init": noise}
    y, z = pf.convolution(x, 6, kernel, params["c"], **options), pf.deconvolution(x, 6, kernel, params["d"], **options)
    p, parts = values(params), list(zip(np.split(np.arange(4), group), np.split(np.arange(6), group)))
    count = [(n + 2 * q - (k - 1) * d - 1) // s + 1 for n, q, k, d, s in zip(space, pad, kernel, dilation, stride)]
    wide, expected = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)]), np.zeros((2, 6, *count))
    for at, window in taps(kernel, count, stride, dilation):
        for i, o in parts:
            expected[:, o] += np.einsum("ni...,oi->no...", wide[:, i][:, :, *window], p["c/W"][o][:, :, *at])
    close(y, expected + p["c/b"].reshape(-1, *ones))
    full = np.zeros((2, 6, *((n - 1) * s + (k - 1) * d + 1 for n, k, d, s in zip(space, kernel, dilation, stride))))
    for at, window in taps(kernel, space, stride, dilation):
        for i, o in parts:
            full[:, o[0] : o[-1] + 1, *window] += np.einsum("ni...,io->no...", x[:, i], p["d/W"][i][:, :, *at])
    close(z, full[:, :, *(slice(q, -q or None) for q in pad)] + p["d/b"].reshape(-1, *ones))


def test_base_axis_and_channel_last_only_move_axes(params):
    x, w = normal(6, 4, 7, 6), normal(6, 4, 3, 2)
    y = pf.convolution(x, 6, (3, 2), params["a"], w_init=w).numpy()
    close(pf.convolution(x.reshape(2, 3, 4, 7, 6), 6, (3, 2), params["a"], base_axis=2), y.reshape(2, 3, 6, 5, 5))
    x, w, y = (np.moveaxis(each, 1, -1) for each in (x, w, y))
    close(pf.convolution(x, 6, (3, 2), params["b"], w_init=w, channel_last=True), y)


def test_pooling_at_the_borders():
    x = np.float32([[[-1, -2, -3, -4, -5]]])
    for actual, expected in [
        (pf.max_pooling(x, (2,)), [-1, -3]),
        (pf.max_pooling(x, (2,), ignore_border=False), [-1, -3, -5]),
        (pf.max_pooling(x, (3,), (2,), pad=(1,)), [-1, -2, -4]),
        (pf.average_pooling(x, (2,), ignore_border=False), [-1.5, -3.5, -5]),
        (pf.average_pooling(x, (3,), (2,), pad=(1,)), [-1, -3, -3]),
        (pf.average_pooling(x, (3,), (2,), pad=(1,), including_pad=False), [-1.5, -3, -4.5]),
    ]:
        close(actual, np.float32([[expected]]))
    image = normal(2, 3, 4, 6)
    close(pf.max_pooling(image, (2, 2)), image.reshape(2, 3, 2, 2, 3, 2).max((3, 5)))


def test_top_n_error():
    scores = np.float32([[1, 3, 2], [1, 3, 2], [5, 5, 0], [np.nan, 0, 0]])
    assert pf.top_n_error(scores, [1, 2, 0, 0]).numpy().tolist() == [0, 1, 1, 1]
    assert pf.top_n_error(scores, [[0], [2], [0], [0]], n=2).numpy().tolist() == [[1], [0], [0], [1]]
    assert pf.top_n_error(scores.T, [[1, 2, 0, 0]], axis=0).numpy().tolist() == [[0, 1, 1, 1]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        pf.top_n_error(scores, [1, 2, 0, 3])


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("layer", "expected", "shape"),
    [
        (pf.batch_normalization, lambda x: standard(x, (0, 2)), (1, 4, 1)),
        (pf.layer_normalization, lambda x: standard(x, (1, 2)), (1, 4, 5)),
        (pf.instance_normalization, lambda x: standard(x, 2), (1, 4, 1)),
        (
            lambda x, p, **more: pf.group_normalization(x, 2, p, **more),
            lambda x: standard(x.reshape(3, 2, 10), 2).reshape(x.shape),
            (1, 4, 1),
        ),
    ],
)
def test_normalizations(params, layer, expected, shape):
    x, gamma, beta = normal(3, 4, 5), normal(*shape), normal(*shape)
    close(layer(x, params, param_init={"gamma": gamma, "beta": beta}), expected(x) * gamma + beta)


def test_running_statistics(params):
    x = normal(6, 2) + 3
    pf.batch_normalization(x, params)
    mean, var = 0.1 * x.mean(0), 0.9 + 0.1 * x.var(0)
    close(pf.batch_normalization(x, params, batch_stat=False), (x - mean) / np.sqrt(var + 1e-5))
    close(params["mean"], mean[None])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn_step(w, b, x, h):
    return [np.tanh(np.hstack([x, h]) @ w.T + b)]


def lstm_step(w, b, x, h, c):
    i, f, g, o = (np.hstack([x, h]) @ w[k].T + b[k] for k in range(4))
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(c), c]


def gru_step(w, b, x, h):
    r, z = (sigmoid(np.hstack([x, h]) @ w[k].T + b[k]) for k in range(2))
    n = np.tanh(x @ w[2, :, : x.shape[1]].T + b[2] + r * (h @ w[2, :, x.shape[1] :].T + b[3]))
    return [(1 - z) * n + z * h]


@pytest.mark.parametrize(
    ("layer", "step", "count"),
    [(pf.rnn, rnn_step, 1), (pf.lstm, lstm_step, 2), (pf.gru, gru_step, 1), (tf.function(pf.gru), gru_step, 1)],
)
def test_recurrent_layers(params, layer, step, count):
    x, states = normal(4, 3, 2), normal(count, 2, 2, 3, 5)
    y, *lasts = layer(x, *states.copy(), params, b_init=noise, num_layers=2, bidirectional=True)
    p = values(params)
    for k, w in enumerate([p["weight_l0"], *p["weight"]]):
        outputs = np.zeros((2, 4, 3, 5))
        for d in range(2):
            for t in range(4)[:: 1 - 2 * d]:
                states[:, k, d] = step(w[d], p["bias"][k, d], x[t], *states[:, k, d])
                outputs[d, t] = states[0, k, d]
        x = np.concatenate(outputs, -1)
    close(y, x)
    close(np.stack(lasts), states)


def test_lstm_cell(params):
    x, h, c = normal(3, 2), normal(3, 5), normal(3, 5)
    after = np.stack(pf.lstm_cell(x, h, c, 5, params, b_init=noise))
    close(after, np.stack(lstm_step(np.moveaxis(params["W"], 0, -1), params["b"].numpy(), x, h, c)))


def test_a_network_exports_with_any_batch_size(params, tmp_path):
    def network(x):
        x = pf.deconvolution(pf.convolution(x, 4, (3, 3), params["c"], pad=1), 2, (2, 2), params["d"], stride=2)
        x = pf.average_pooling(pf.group_normalization(x, 2, params["g"]), (3, 3), ignore_border=False)
        return pf.affine(x, 3, params["fc"])

    module = tf.Module()
    module.params, module.run = params, tf.function(network, [tf.TensorSpec([None, 1, 4, 4])])
    tf.saved_model.save(module, tmp_path)
    x, loaded = normal(2, 1, 4, 4), tf.saved_model.load(tmp_path)
    close(loaded.run(x), network(x))
    close(loaded.params.fc.W, params["fc/W"])


def test_sizes_may_be_numpy_integers():
    two = np.int64(2)
    y = pf.convolution(tf.zeros([1, 1, 8, 8]), 3, two, pf.ParameterDirectory(), stride=two, pad=np.array([0, 2]))
    assert pf.max_pooling(y, two).shape == [1, 3, 2, 3]
