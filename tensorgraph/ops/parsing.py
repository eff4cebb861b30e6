"""Tensors from serialized tensors, Examples, raw bytes and lines of CSV."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from tensorgraph.graph.basics import require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, string
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import parsing, views
from tensorgraph.primitives.deferred import static


def serialize_tensor(tensor: Any, name: Any = None) -> Tensor:
    """A tensor as the bytes of a TensorProto."""
    return parsing.SerializeTensor()(convert(tensor))


def parse_tensor(serialized: Any, out_type: Any, name: Any = None) -> Tensor:
    """The tensor that `serialize_tensor` made these bytes of."""
    return parsing.ParseTensor(as_dtype(out_type))(convert(serialized, string))


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None, name: Any = None
) -> Tensor:
    """Each string as a vector of numbers, after it is cut or padded with zeros to `fixed_length` bytes."""
    dtype, length = as_dtype(out_type), static(fixed_length)
    if dtype.kind in "sh":
        raise DTypeError(f"Bytes can be read as numbers, not as {dtype.name}.")
    return parsing.DecodeRaw(dtype, little_endian, length)(convert(input_bytes, string))


def encode_base64(input: Any, pad: bool = False, name: Any = None) -> Tensor:
    """Each string in the web-safe form of base64."""
    return parsing.EncodeBase64(pad)(convert(input, string))


def decode_base64(input: Any, name: Any = None) -> Tensor:
    """Undoes `encode_base64`."""
    return parsing.DecodeBase64()(convert(input, string))


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: Any = None,
) -> list[Tensor]:
    """A tensor for each column, whose default gives its dtype. An empty default makes a column required."""
    defaults, columns = list(map(convert, record_defaults)), tuple(static(select_cols) or ())
    require(len(field_delim.encode()) == 1, "field_delim must be one byte, not {}.", repr(field_delim))
    for default in defaults:
        require((default.shape.num_elements() or 0) <= 1, "A default cannot have shape {}.", default.dims)
    if columns:
        ordered = list(columns) == sorted(set(columns)) and columns[0] >= 0 and len(columns) == len(defaults)
        require(ordered, "select_cols must be increasing indices, one for each default, but is {}.", columns)
    decode = parsing.DecodeCSV(field_delim, use_quote_delim, na_value, columns)
    return list(decode(convert(records, string), *defaults))


class FixedLenFeature(NamedTuple):
    """A feature of one shape. Without a default, it is required."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """A feature with any number of steps of one shape. A batch is padded with the default."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


def VarLenFeature(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    raise NotImplementedError(
        "This feature would be parsed to a sparse or ragged tensor, which tensorgraph does not have. "
        "Use FixedLenSequenceFeature(shape, dtype, allow_missing=True)."
    )


RaggedFeature = SparseFeature = VarLenFeature


def _feature(key: str, feature: Any) -> parsing.Feature:
    if not isinstance(feature, FixedLenFeature | FixedLenSequenceFeature):
        raise ValueError(f"Feature {key!r} must be a FixedLenFeature or a FixedLenSequenceFeature: {feature!r}")
    shape, dtype = TensorShape(feature.shape), as_dtype(feature.dtype)
    require(shape.is_fully_defined(), "Feature {} needs a known shape, not {}.", repr(key), shape)
    if dtype.name not in parsing.LISTS:
        raise DTypeError(f"Feature {key!r} must be float32, int64 or string, not {dtype.name}.")
    return parsing.Feature(key, dtype, tuple(shape), getattr(feature, "allow_missing", False))


def _default(feature: parsing.Feature, given: Any) -> Tensor:
    if isinstance(given, FixedLenSequenceFeature):
        require(feature.listed, "Feature {} of an Example needs allow_missing=True.", repr(feature.key))
    if given.default_value is None:
        return views.zeros(() if feature.listed else (0,), feature.dtype)
    return views.reshape(convert(given.default_value, feature.dtype), () if feature.listed else feature.shape)


def parse_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: Any = None
) -> dict[str, Tensor]:
    """The named features of serialized Examples."""
    require(bool(features), "`features` must name at least one feature.")
    wanted = tuple(_feature(key, features[key]) for key in sorted(features))
    defaults = [_default(feature, features[feature.key]) for feature in wanted]
    return dict(zip(sorted(features), parsing.ParseExample(wanted)(convert(serialized, string), *defaults)))


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: Any = None
) -> dict[str, Tensor]:
    """The named features of one serialized Example."""
    return parse_example(views.ensure_shape(convert(serialized, string), ()), features)


def parse_single_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_name: Any = None,
    name: Any = None,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The context features and the feature lists of one serialized SequenceExample."""
    require(bool(context_features or sequence_features), "Name at least one feature.")
    # On the wire, the context of a SequenceExample is the features of an Example.
    context = parse_single_example(serialized, context_features) if context_features else {}
    wanted = tuple(_feature(*item) for item in sorted((sequence_features or {}).items()))
    lists = parsing.ParseFeatureLists(wanted)(convert(serialized, string))
    return context, {feature.key: tensor for feature, tensor in zip(wanted, lists)}
