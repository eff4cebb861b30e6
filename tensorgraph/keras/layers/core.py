"""Inputs, dense layers, embeddings, activations and wrappers of functions."""

import inspect
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras import activations
from tensorgraph.keras.configs import Configurable, converted, remade
from tensorgraph.keras.layers.layer import Layer, each, mask_of
from tensorgraph.keras.symbols import Call, KerasTensor


def positive(layer: Layer, *names: str) -> None:
    for name in names:
        value = getattr(layer, name)
        if not all(hasattr(n, "__index__") and n > 0 for n in tf.nest.flatten(value)):
            raise ValueError(f"{name} of {type(layer).__name__} must be a positive integer, but it is {value!r}.")


class InputSpec(Configurable):
    """What a layer demands of an input, if it is assigned to the layer's `input_spec`."""

    dtype: Any = None
    shape: Any = None
    ndim: int | None = None
    max_ndim: int | None = None
    min_ndim: int | None = None
    axes: Any = None

    def check(self, x: Any, layer: str) -> None:
        rank = len(x.shape)
        if not (
            x.dtype == (self.dtype or x.dtype)
            and x.shape.is_compatible_with(self.shape)
            and self.ndim in (None, rank)
            and (self.min_ndim or 0) <= rank <= (self.max_ndim or rank)
            and all(x.shape[axis] in (None, size) for axis, size in (self.axes or {}).items())
        ):
            wanted = ", ".join(f"{key}={value}" for key, value in self.get_config().items() if value is not None)
            raise ValueError(f"{layer} takes inputs with {wanted}, but got {x.dtype.name} of shape {x.shape}.")


class InputLayer(Layer):
    """The start of a model. `shape` leaves out the batch axis, and None in it is any size."""

    shape: Any = None
    batch_size: int | None = None
    batch_shape: Any = None

    def _setup(self) -> None:
        shape = self._given_shape if self.shape is None else self.shape
        if (shape is None) == (self.batch_shape is None) or isinstance(shape, int):
            raise ValueError(f"An input needs either shape or batch_shape, such as shape=(784,), but got {shape}.")
        self.batch_shape = tuple(self.batch_shape if shape is None else (self.batch_size, *shape))
        self.shape, self.batch_size, self.built = None, None, True
        self._calls.append(Call(self, (), {}, KerasTensor(self.batch_shape, self.dtype, self.name)))

    def call(self, inputs: Any) -> Any:
        return inputs


def Input(
    shape: Any = None, batch_size: int | None = None, dtype: Any = None, *, batch_shape: Any = None, name: Any = None
) -> KerasTensor:
    """A placeholder for an input of a functional model. `shape` leaves out the batch axis."""
    return InputLayer(shape, batch_size, batch_shape, dtype=dtype, name=name).output


class Affine(Layer):
    """The arguments of a layer with a kernel, a bias and an activation."""

    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any
    kernel_constraint: Any = None
    bias_constraint: Any = None

    def _add_weights(self, kernel_shape: Any, bias_shape: Any, **options: Any) -> None:
        # Keras's checkpoints know the kernel by the second name.
        self.kernel = self._kernel = self._weight("kernel", kernel_shape, **options)
        self.bias = self._weight("bias", bias_shape) if self.use_bias else None

    def _biased(self, y: Any) -> Any:
        return y if self.bias is None else y + self.bias


class Dense(Affine):
    """activation(inputs @ kernel + bias), along the last axis."""

    units: int
    supports_masking = True

    def _setup(self) -> None:
        positive(self, "units")
        self.input_spec = InputSpec(min_ndim=2)

    def build(self, input_shape: Any) -> None:
        self._add_weights((input_shape[-1], self.units), (self.units,))
        self.input_spec = InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Any) -> Any:
        return converted(self.activation)(self._biased(tf.matmul(tf.cast(inputs, self.dtype), self.kernel)))


class EinsumDense(Affine):
    """A dense layer by an einsum equation such as "abc,cde->abde". `output_shape` leaves out the batch axis."""

    equation: str
    output_shape: Any
    activation: Any
    bias_axes: str | None = None
    _not_arguments = ("use_bias",)

    def build(self, input_shape: Any) -> None:
        given, kernel, result = self.equation.replace("->", ",").replace(" ", "").split(",")
        wanted = tf.nest.flatten(self.output_shape)
        size = _by_letter(result, wanted if "..." in result else [None, *wanted]) | _by_letter(given, input_shape)
        axes, self.use_bias = self.bias_axes or "", bool(self.bias_axes)
        if not set(axes) <= set(result) or not set(kernel) <= set(size):
            raise ValueError(f"{self.equation!r} does not fit bias_axes={axes!r} and output_shape={wanted}.")
        ellipsis = "." * (len(input_shape) - len(given.replace("...", "")))
        tail = result[min(map(result.index, axes), default=0) :].replace("...", ellipsis)
        start = self.kernel_initializer
        if getattr(start, "input_axes", 0) is None:  # Only the equation says which axes are the inputs.
            inputs, outputs = ([k for k, c in enumerate(kernel) if c not in other] for other in (result, given))
            start = remade(start, input_axes=inputs, output_axes=outputs)
        self._add_weights([size[c] for c in kernel], [size[c] if c in axes else 1 for c in tail], initializer=start)

    def call(self, inputs: Any) -> Any:
        return converted(self.activation)(self._biased(tf.einsum(self.equation, inputs, self.kernel)))


def _by_letter(letters: str, shape: Any) -> dict[str, Any]:
    left, _, right = letters.partition("...")
    return dict(zip(left, shape)) | dict(zip(right[::-1], shape[::-1]))


class Embedding(Layer):
    """Looks up a vector for each integer. With `mask_zero`, 0 is padding, which later layers skip."""

    input_dim: int
    output_dim: int
    embeddings_initializer: Any = "uniform"
    embeddings_regularizer: Any = None
    embeddings_constraint: Any = None
    mask_zero: bool = False

    def __init__(self, *args: Any, weights: Any = None, input_length: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, autocast=False, **kwargs)
        positive(self, "input_dim", "output_dim")
        if weights is not None:
            self.build()
            self.set_weights(weights if isinstance(weights, list) and len(weights) == 1 else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self.embeddings = self._embeddings = self._weight("embeddings", (self.input_dim, self.output_dim))

    def call(self, inputs: Any) -> Any:
        return tf.gather(self.embeddings, inputs if inputs.dtype in (tf.int32, tf.int64) else tf.cast(inputs, tf.int32))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return inputs != 0 if self.mask_zero else None


class Identity(Layer):
    """Returns its inputs."""

    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs


class Masking(Layer):
    """Masks, and sets to zero, the time steps whose features all equal `mask_value`."""

    mask_value: float = 0.0

    def call(self, inputs: Any) -> Any:
        return inputs * tf.cast(self.compute_mask(inputs), inputs.dtype)[..., None]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return tf.reduce_any(tf.not_equal(inputs, tf.cast(self.mask_value, inputs.dtype)), -1)


class Lambda(Layer):
    """A function without weights, as a layer. It is traced, so `output_shape` is only a hint."""

    function: Any
    output_shape: Any = None
    mask: Any = None
    arguments: Any = None

    def call(self, inputs: Any, mask: Any = None, training: Any = False) -> Any:
        wanted = inspect.signature(self.function).parameters
        context = {name: value for name, value in (("mask", mask), ("training", training)) if name in wanted}
        return converted(self.function)(inputs, **(self.arguments or {}), **context)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask


class TimeDistributed(Layer):
    """Applies one layer to every time step, as if they were all one batch."""

    layer: Any
    supports_masking = True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        batch, time, *rest = sizes(inputs)
        outputs = self.layer(tf.reshape(inputs, [batch * time, *rest]))
        return each(lambda y: tf.reshape(y, [batch, time, *sizes(y)[1:]]), outputs)


class Activation(Identity):
    """An activation function, or the name of one, as a layer."""

    activation: Any

    def call(self, inputs: Any) -> Any:
        return converted(self.activation)(inputs)


class ReLU(Identity):
    """`activations.relu` as a layer."""

    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    def call(self, inputs: Any) -> Any:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Identity):
    """x where it is positive, and negative_slope * x elsewhere. `alpha` is the slope's older name."""

    negative_slope: float = 0.3

    def __init__(self, negative_slope: float = 0.3, *, alpha: float | None = None, **kwargs: Any) -> None:
        super().__init__(negative_slope if alpha is None else alpha, **kwargs)

    def call(self, inputs: Any) -> Any:
        return activations.leaky_relu(inputs, self.negative_slope)


class ELU(Identity):
    """`activations.elu` as a layer."""

    alpha: float = 1.0

    def call(self, inputs: Any) -> Any:
        return activations.elu(inputs, self.alpha)


class PReLU(Identity):
    """LeakyReLU with a learned slope for each feature. Positions along `shared_axes` have the same one."""

    alpha_initializer: Any = "zeros"
    alpha_regularizer: Any = None
    alpha_constraint: Any = None
    shared_axes: Any = None

    def build(self, input_shape: Any) -> None:
        shared = tf.nest.flatten(self.shared_axes)
        self.alpha = self._weight("alpha", [1 if k in shared else n for k, n in enumerate(input_shape)][1:])

    def call(self, inputs: Any) -> Any:
        return tf.nn.relu(inputs) - self.alpha * tf.nn.relu(-inputs)


def masked_softmax(x: Any, axis: Any, mask: Any) -> Any:
    if mask is None:
        return activations.softmax(x, axis)
    mask = tf.cast(mask, tf.bool)
    return tf.where(mask, activations.softmax(tf.where(mask, x, max(-1e9, float(x.dtype.min) / 2)), axis), 0)


class Softmax(Layer):
    """Softmax over one axis or several. Positions that a mask excludes get zero."""

    axis: Any = -1
    supports_masking = True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is not None and mask is mask_of(inputs) and mask.ndim < inputs.ndim:
            mask = None  # That one marks whole time steps.
        return masked_softmax(inputs, self.axis, mask)
