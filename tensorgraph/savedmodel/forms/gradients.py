"""The ops that TensorFlow's gradients are written in, which a saved training step holds."""

from collections.abc import Callable
from typing import Any

import tensorgraph.math as maths
from tensorgraph import nn
from tensorgraph.graph.backprop import pull_back
from tensorgraph.graph.basics import dims
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import rearranging
from tensorgraph.ops.arguments import as_axis, as_vector
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.savedmodel.forms.composed import all_but_channels, batch_norm
from tensorgraph.savedmodel.importing import loads, sizes_of


def pulled_back(function: Callable[..., Tensor], cotangent: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Our own gradient of a function at some inputs."""
    with Builder("gradient") as builder:
        sources = [builder.input(x.spec) for x in inputs]
        seed = builder.lift(function(*sources)), builder.lift(cotangent)
        graph = builder.finish(pull_back(builder.graph.nodes, [seed], sources, True))
    return replay(graph, [*inputs, *builder.captured])


_SIMPLE: dict[str, Callable[[Tensor, Tensor], Any]] = {
    "ReluGrad": lambda gradient, x: ew.where(x > 0, gradient, 0),
    "Relu6Grad": lambda gradient, x: ew.where((x > 0) & (x < 6), gradient, 0),
    "EluGrad": lambda gradient, y: ew.where(y < 0, gradient * (y + 1), gradient),
    "SeluGrad": lambda gradient, y: gradient * ew.where(y < 0, y + 1.7580993408473768, 1.0507009873554805),
    "SoftplusGrad": lambda gradient, x: gradient * maths.sigmoid(x),
    "SoftsignGrad": lambda gradient, x: gradient / maths.square(1 + abs(x)),
    "TanhGrad": lambda y, gradient: gradient * ew.conjugate(1 - y * y),
    "SigmoidGrad": lambda y, gradient: gradient * ew.conjugate(y * (1 - y)),
    "SqrtGrad": lambda y, gradient: 0.5 * gradient / ew.conjugate(y),
    "RsqrtGrad": lambda y, gradient: -0.5 * gradient * ew.conjugate(y * y * y),
    "ReciprocalGrad": lambda y, gradient: -gradient * ew.conjugate(y * y),
}
for _kind, _rule in _SIMPLE.items():
    loads(_kind)(_rule)

loads("LeakyReluGrad")(lambda gradient, x, *, alpha=0.2: ew.where(x > 0, gradient, gradient * alpha))
loads("BiasAddGrad")(lambda y, *, data_format="NHWC": maths.reduce_sum(y, all_but_channels(y, data_format)))


@loads("IgammaGradA")
def igamma_slope(a: Tensor, x: Tensor) -> list[Tensor]:
    zeros = views.zeros_like(a + x)
    return pulled_back(lambda a: maths.igamma(a, x), zeros + 1, zeros + a)


@loads("LRNGrad", attrs=["depth_radius", "bias", "alpha", "beta"])
def local_response(gradient: Tensor, x: Tensor, y: Tensor, **attrs: Any) -> list[Tensor]:
    return pulled_back(lambda x: nn.local_response_normalization(x, **attrs), gradient, x)


@loads(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    attrs=["epsilon", "data_format", "is_training"],
)
def normalized(gradient: Tensor, x: Tensor, scale: Tensor, *moments: Tensor, **attrs: Any) -> list[Tensor]:
    found = pulled_back(lambda *xs: batch_norm(*xs, *moments[:2], **attrs)[0], gradient, x, scale, scale)
    return [*found, *[views.zeros([0], scale.dtype)] * 2]


@loads("MirrorPadGrad")
def mirrored(gradient: Tensor, pairs: Tensor, *, mode: str) -> list[Tensor]:
    amounts = sizes_of(pairs)
    sizes = [size - before - after for size, before, after in zip(dims(gradient), amounts[::2], amounts[1::2])]
    return pulled_back(lambda x: rearranging.pad(x, pairs, mode), gradient, views.zeros(sizes, gradient.dtype))


@loads("ConcatOffset")
def offsets(axis: Tensor, *shapes: Tensor) -> list[Tensor]:
    start, found = 0, []
    for sizes in map(sizes_of, shapes):
        along = as_axis(axis, len(sizes))
        found.append(as_vector([start if k == along else 0 for k in range(len(sizes))], shapes[0].dtype))
        start = start + sizes[along]
    return found
