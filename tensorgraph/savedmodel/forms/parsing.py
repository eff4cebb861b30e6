"""Tensors from serialized bytes."""

from collections.abc import Sequence

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, int32, string
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import parsing
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import number, op, ops, saves
from tensorgraph.savedmodel.forms.strings import same_as_op
from tensorgraph.savedmodel.importing import loads, unsupported

same_as_op(parsing.SerializeTensor)
same_as_op(parsing.ParseTensor, out_type=None)
same_as_op(parsing.EncodeBase64, pad=False)
same_as_op(parsing.DecodeBase64)
same_as_op(parsing.DecodeCSV, field_delim=",", use_quote_delim=True, na_value="", select_cols=())


@saves(parsing.DecodeRaw)
def save_raw(primitive: parsing.DecodeRaw, x: Tensor) -> Tensor:
    if primitive.fixed_length is None:
        return op("DecodeRaw", x, little_endian=primitive.little_endian)
    return op("DecodePaddedRaw", x, number(primitive.fixed_length, int32), little_endian=primitive.little_endian)


@loads("DecodeRaw", "DecodePaddedRaw")
def raw(x: Tensor, length: Tensor | None = None, *, out_type: DType, little_endian: bool = True) -> Tensor:
    return parsing.DecodeRaw(out_type, little_endian, static(length))(x)


@saves(parsing.ParseExample)
def save_examples(primitive: parsing.ParseExample, serialized: Tensor, *defaults: Tensor) -> list[Tensor]:
    none, keys = convert([], string), convert([feature.key for feature in primitive.features])
    return ops(
        "ParseExampleV2",
        *[serialized, none, none, keys, none, *defaults],
        dense_shapes=[TensorShape([None] * f.listed + list(f.shape)) for f in primitive.features],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[],
        ragged_split_types=[],
    )


@loads("ParseExampleV2")
def examples(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Tensor,
    keys: Tensor,
    ragged_keys: Tensor,
    *defaults: Tensor,
    dense_shapes: Sequence[TensorShape],
) -> Sequence[Tensor]:
    if static(sparse_keys) or static(ragged_keys):
        raise unsupported("sparse or ragged features")
    features = [
        parsing.Feature(key.decode(), default.dtype, tuple(n for n in shape if n is not None), None in shape)
        for key, default, shape in zip(static(keys), defaults, dense_shapes)
    ]
    return parsing.ParseExample(tuple(features))(serialized, *defaults)
