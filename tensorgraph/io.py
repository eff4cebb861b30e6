"""Files, records, and the formats of their contents."""

from tensorgraph.graph.absent import absent
from tensorgraph.ops import gfile
from tensorgraph.ops.files import TFRecordOptions, TFRecordWriter, matching_files, read_file, write_file
from tensorgraph.ops.parsing import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
    decode_base64,
    decode_csv,
    decode_raw,
    encode_base64,
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
    parse_tensor,
    serialize_tensor,
)

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "SparseFeature",
    "TFRecordOptions",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_base64",
    "decode_csv",
    "decode_raw",
    "encode_base64",
    "gfile",
    "matching_files",
    "parse_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "read_file",
    "serialize_tensor",
    "write_file",
]
__getattr__ = absent(__name__)
