"""Tensors from serialized bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, bool_, int32, int64, string
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import parsing, views
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.reports import encode
from tensorgraph.savedmodel.exporting import number, op, ops, ranked, saves
from tensorgraph.savedmodel.forms.sparse import ragged_to_sparse
from tensorgraph.savedmodel.forms.strings import same_as_op
from tensorgraph.savedmodel.forms.text import HostOp, as_ragged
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


_NO_RAGGED: dict[str, Any] = {"ragged_value_types": [], "ragged_split_types": []}
_NO_SPARSE: dict[str, Any] = {"num_sparse": 0, "sparse_types": []}


@saves(parsing.ParseExample)
def save_examples(primitive: parsing.ParseExample, serialized: Tensor, *defaults: Tensor) -> list[Tensor]:
    none, keys = convert([], string), convert([feature.key for feature in primitive.features])
    shapes = [TensorShape([None] * f.listed + list(f.shape)) for f in primitive.features]
    inputs = [serialized, none, none, keys, none, *defaults]
    return ops("ParseExampleV2", *inputs, dense_shapes=shapes, **_NO_SPARSE, **_NO_RAGGED)


def _dense(serialized: Tensor, keys: Sequence[bytes], defaults: Sequence[Tensor], shapes: Sequence[TensorShape]) -> Any:
    features = [
        parsing.Feature(key.decode(), default.dtype, tuple(n for n in shape if n is not None), None in shape)
        for key, default, shape in zip(keys, defaults, shapes, strict=True)
    ]
    return parsing.ParseExample(tuple(features))(serialized, *defaults) if features else []


def _ragged(serialized: Tensor, keys: Sequence[bytes], dtypes: Sequence[DType]) -> tuple[Any, Any]:
    """The values of each feature, and then the splits of each."""
    features = [parsing.Feature(key.decode(), dtype, (), True) for key, dtype in zip(keys, dtypes, strict=True)]

    def parse(batch: np.ndarray, *others: np.ndarray) -> list[Any]:
        parsed = [parsing.message("Example", data).features.feature for data in batch]
        found = [as_ragged([parsing.values_of(x.get(f.key), f) or [] for x in parsed]) for f in features]
        return [pair[side] for side in (0, 1) for pair in found]

    if not keys:
        return [], []
    none, splits = convert([], string), [int64] * len(keys)
    attrs = {"ragged_value_types": dtypes, "ragged_split_types": splits, "Tdense": [], "dense_shapes": [], **_NO_SPARSE}
    parser = HostOp("ParseExampleV2", attrs, [ranked(dtype, 1) for dtype in (*dtypes, *splits)], parse)
    found = parser(views.reshape(serialized, [-1]), none, none, none, convert(keys))
    return found[: len(keys)], found[len(keys) :]


def _sparse(serialized: Tensor, keys: Sequence[bytes], dtypes: Sequence[DType]) -> list[Tensor]:
    """The indices of each feature, then the values of each, and then the shapes."""
    found = [ragged_to_sparse(splits, values) for values, splits in zip(*_ragged(serialized, keys, dtypes))]
    if found and rank(serialized) == 0:
        found = [[indices[:, 1:], values, shape[1:]] for indices, values, shape in found]
    return [parts[k] for k in range(3) for parts in found]


@loads("ParseExampleV2")
def examples(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Tensor,
    keys: Tensor,
    ragged_keys: Tensor,
    *defaults: Tensor,
    dense_shapes: Sequence[TensorShape] = (),
    sparse_types: Sequence[DType] = (),
    ragged_value_types: Sequence[DType] = (),
    ragged_split_types: Sequence[DType] = (),
) -> list[Tensor]:
    values, splits = _ragged(serialized, static(ragged_keys), ragged_value_types)
    dense = _dense(serialized, static(keys), defaults, dense_shapes)
    splits = map(number, splits, ragged_split_types)
    return [*_sparse(serialized, static(sparse_keys), sparse_types), *dense, *values, *splits]


@loads("ParseExample")
def old_examples(
    serialized: Tensor, names: Tensor, *args: Tensor, sparse_types: Sequence[DType], dense_shapes: Sequence[TensorShape]
) -> list[Tensor]:
    count, end = len(sparse_types), len(sparse_types) + len(dense_shapes)
    dense = _dense(serialized, static(args[count:end]), args[end:], dense_shapes)
    return [*_sparse(serialized, static(args[:count]), sparse_types), *dense]


@loads("ParseSingleExample", attrs=["sparse_keys", "sparse_types", "dense_keys", "dense_shapes"])
def example(serialized: Tensor, *defaults: Tensor, **attrs: Any) -> list[Tensor]:
    sparse_keys, keys = (list(map(encode, attrs[name])) for name in ("sparse_keys", "dense_keys"))
    dense = _dense(serialized, keys, defaults, attrs["dense_shapes"])
    return [*_sparse(serialized, sparse_keys, attrs["sparse_types"]), *dense]


@saves(parsing.ParseFeatureLists)
def save_lists(primitive: parsing.ParseFeatureLists, serialized: Tensor) -> list[Tensor]:
    features, none = primitive.features, convert([], string)
    keys, optional = convert([f.key for f in features], string), convert([f.listed for f in features], bool_)
    parts = ("sparse_types", "ragged_value_types", "ragged_split_types")
    return ops(
        "ParseSequenceExampleV2",
        *[serialized, none, none, none, none, none, keys, none, optional],
        out=[*primitive.infer(serialized), *[Spec(int64)] * len(features)],
        **{f"{side}_{part}": [] for side in ("context", "feature_list") for part in parts},
        **{"Ncontext_sparse": 0, "Tcontext_dense": [], "Nfeature_list_sparse": 0, "Nfeature_list_dense": len(features)},
        feature_list_dense_types=[f.dtype for f in features],
        feature_list_dense_shapes=[TensorShape(f.shape) for f in features],
    )[: len(features)]


@loads("ParseSequenceExampleV2")
def sequence_example(
    serialized: Tensor,
    name: Tensor,
    *args: Tensor,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[TensorShape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[TensorShape] = (),
) -> list[Tensor]:
    sparse_keys, keys, ragged_keys, sparse_lists, lists, ragged_lists, optional = static(args[:7])
    if ragged_keys or sparse_lists or ragged_lists or serialized.dims:
        raise unsupported("SequenceExamples in batches, or with sparse or ragged lists")
    shapes = map(tuple, feature_list_dense_shapes)
    features = tuple(map(parsing.Feature, map(bytes.decode, lists), feature_list_dense_types, shapes, optional))
    steps = parsing.ParseFeatureLists(features)(serialized)
    context = _sparse(serialized, sparse_keys, context_sparse_types)  # On the wire, it is an Example.
    dense = _dense(serialized, keys, args[7:], context_dense_shapes)
    return [*context, *dense, *steps, *(number(dims(x)[0]) for x in steps)]
