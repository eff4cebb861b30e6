"""The workloads as a JAX user would write them: jit and donated state."""

import inputs
import jax
import jax.numpy as jnp


def build(name):
    """Returns (work, state). work() runs once; state() lists the parameters."""
    jax.config.update("jax_enable_x64", name == "float64_step")
    data, parameters = jax.tree.map(jnp.asarray, inputs.make(name))

    def convolve(x, w, size, stride, _, groups):
        layout = ("NHWC", "HWIO", "NHWC")
        if stride < 0:
            return jax.lax.conv_transpose(x, w, [-stride] * 2, "SAME", dimension_numbers=layout, transpose_kernel=True)
        padding = [[(size - 1) // 2] * 2] * 2
        return jax.lax.conv_general_dilated(x, w, [stride] * 2, padding, None, None, layout, groups)

    def network(p, x):
        for k, layer in enumerate(inputs.NETWORKS[name.split("_")[0]]):
            w, scale, shift = p[3 * k : 3 * k + 3]
            y = convolve(x, w, *layer)
            mean, variance = (y.mean((0, 1, 2)), y.var((0, 1, 2))) if name.endswith("_step") else (shift, scale)
            y = jax.nn.relu((y - mean) * (jax.lax.rsqrt(variance + 1e-3) * scale) + shift)
            x = x + y if x.shape == y.shape else y
        return x.mean((1, 2)) @ p[-2] + p[-1]

    def embedding(p, words):
        return p[0][words].mean(1) @ p[1] + p[2]

    def mlp(p, x):
        return jnp.tanh(jnp.tanh(x @ p[0] + p[1]) @ p[2] + p[3]) @ p[4] + p[5]

    model = dict(embedding_step=embedding, float64_step=mlp).get(name, network)

    def loss_of(p, x, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(model(p, x)), y[:, None], 1).mean()

    @jax.jit(donate_argnums=0)
    def update(p, x, y):
        loss, grads = jax.value_and_grad(loss_of)(p, x, y)
        return [v - inputs.RATE * g for v, g in zip(p, grads)], loss

    def step():
        parameters[:], loss = update(parameters, *data)
        return loss

    infer = jax.jit(model)
    work = step if name.endswith("_step") else lambda: infer(parameters, data[0])
    return lambda: work().block_until_ready(), lambda: parameters
