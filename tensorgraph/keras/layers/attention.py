"""Attention."""

import functools
import math
import operator
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import arguments, one_of
from tensorgraph.keras.layers.core import EinsumDense, masked_softmax, positive
from tensorgraph.keras.layers.layer import Layer
from tensorgraph.keras.layers.noise import Dropout


def _allowed(query: Any, value: Any, causal: bool, query_mask: Any, source_masks: list[Any], given: Any = None) -> Any:
    """[batch, queries, keys]: where all of the masks let a query look. None if there are none."""
    masks = [tf.cast(mask, tf.bool)[..., None, :] for mask in source_masks if mask is not None]
    masks += [] if query_mask is None else [tf.cast(query_mask, tf.bool)[..., None]]
    masks += [] if given is None else [tf.cast(given, tf.bool)]
    if causal:
        masks.append((tf.range(sizes(query)[1])[:, None] >= tf.range(sizes(value)[1]))[None])
    return functools.reduce(operator.and_, masks) if masks else None


class MultiHeadAttention(Layer):
    """Scaled dot-product attention in `num_heads` learned projections of the query, the key and the value."""

    num_heads: int
    key_dim: int
    value_dim: int | None = None
    dropout: float = 0.0
    use_bias: bool = True
    output_shape: Any = None
    attention_axes: Any = None
    flash_attention: bool | None = None
    kernel_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None
    seed: int | None = None
    supports_masking = True

    def _setup(self) -> None:
        self.value_dim = self.value_dim or self.key_dim
        positive(self, "num_heads", "key_dim", "value_dim")

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:
        shared = {
            name: getattr(self, name) for name in arguments(MultiHeadAttention) if name.startswith(("kernel", "bias"))
        }

        def dense(name: str, shape: Any, summed: str, output_shape: Any) -> Layer:
            made = "pqrs"[: len(output_shape)]
            equation, bias_axes = f"...{summed},{summed}{made}->...{made}", made if self.use_bias else None
            layer = EinsumDense(equation, output_shape, None, bias_axes, name=name, dtype=self.dtype, **shared)
            layer.build(shape)
            return layer

        self._query_dense = dense("query", query_shape, "c", (self.num_heads, self.key_dim))
        self._key_dense = dense("key", key_shape or value_shape, "c", (self.num_heads, self.key_dim))
        self._value_dense = dense("value", value_shape, "c", (self.num_heads, self.value_dim))
        self._dropout_layer = Dropout(self.dropout, seed=self.seed, dtype=self.dtype)
        attended, outputs = (*query_shape[:-1], self.num_heads, self.value_dim), self.output_shape or query_shape[-1]
        self._output_dense = dense("attention_output", attended, "hd", tf.nest.flatten(outputs))

    def call(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: Any = None,
        use_causal_mask: bool = False,
    ) -> Any:
        # Queries are named by small letters, and keys by capitals along the axes that are attended over.
        rank = query.ndim
        axes = (
            range(1, rank - 1)
            if self.attention_axes is None
            else [k % rank for k in tf.nest.flatten(self.attention_axes)]
        )
        target = "abcefg"[: rank - 1]
        source = "".join(c.upper() if k in axes else c for k, c in enumerate(target))
        over = "".join(target[k] for k in axes)
        pairs = f"{''.join(filter(str.islower, source))}h{over}{over.upper()}"

        mask = _allowed(query, value, use_causal_mask, query_mask, [value_mask, key_mask], attention_mask)
        while mask is not None and mask.ndim < len(pairs):
            mask = tf.expand_dims(mask, -2 * len(over) - 1)
        queries = self._query_dense(query) * (1 / math.sqrt(self.key_dim))
        scores = tf.einsum(f"{target}hd,{source}hd->{pairs}", queries, self._key_dense(value if key is None else key))
        scores = masked_softmax(scores, -1 if len(over) == 1 else list(range(-len(over), 0)), mask)
        weights = self._dropout_layer(scores, training=training)
        outputs = self._output_dense(tf.einsum(f"{pairs},{source}hd->{target}hd", weights, self._value_dense(value)))
        outputs._keras_mask = query_mask
        return (outputs, scores) if return_attention_scores else outputs


class Attention(Layer):
    """Luong's attention, on the list [query, value] or [query, value, key]."""

    use_scale: bool = False
    score_mode: str = "dot"
    dropout: float = 0.0
    seed: int | None = None

    def build(self, input_shape: Any) -> None:
        self.scale = self._add_scale(input_shape[0][-1]) if self.use_scale else None
        if one_of("score_mode", self.score_mode, "dot", "concat") == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")
        self._dropout_layer = Dropout(self.dropout, seed=self.seed, dtype=self.dtype)

    def _add_scale(self, features: int) -> Any:
        return self.add_weight((), "ones", name="scale")

    def _scores(self, query: Any, key: Any, scale: Any) -> Any:
        if self.score_mode == "dot":
            return tf.matmul(query, key, transpose_b=True) * scale
        return self.concat_score_weight * tf.reduce_sum(tf.tanh(scale * (query[:, :, None] + key[:, None])), -1)

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: Any = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
            raise ValueError(f"{type(self).__name__} takes the list [query, value] or [query, value, key].")
        (query, value, *_), (query_mask, value_mask, *_) = inputs, mask or (None, None)
        scores = self._scores(query, inputs[-1], 1 if self.scale is None else self.scale)
        scores = masked_softmax(scores, -1, _allowed(query, value, use_causal_mask, None, [value_mask]))
        scores = self._dropout_layer(scores, training=training)
        outputs = tf.matmul(scores, value)
        outputs = outputs if query_mask is None else outputs * tf.cast(query_mask, outputs.dtype)[..., None]
        return (outputs, scores) if return_attention_scores else outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask and mask[0]


class AdditiveAttention(Attention):
    """Bahdanau's attention, whose score is the sum of tanh(query + key)."""

    use_scale: bool = True
    _not_arguments = ("score_mode",)

    def _add_scale(self, features: int) -> Any:
        return self.add_weight((features,), name="scale")

    def _scores(self, query: Any, key: Any, scale: Any) -> Any:
        return tf.reduce_sum(scale * tf.tanh(query[:, :, None] + key[:, None]), -1)
