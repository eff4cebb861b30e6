"""Our .proto files, and tensors as messages."""

import os
import pickle
import runpy
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from tensorgraph.formats import messages, tensors
from tensorgraph.graph.errors import InvalidArgumentError, UnimplementedError

OURS = descriptor_pb2.FileDescriptorSet.FromString(messages.DESCRIPTORS)
DUMP_TENSORFLOW = """
import sys, tensorflow
from google.protobuf import descriptor_pb2, descriptor_pool
found = {}
def add(file):
    for other in file.dependencies:
        add(other)
    found.setdefault(file.name, descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb))
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2
for name in sys.argv[2:]:
    add(descriptor_pool.Default().FindFileContainingSymbol("tensorflow." + name))
open(sys.argv[1], "wb").write(descriptor_pb2.FileDescriptorSet(file=found.values()).SerializeToString())
"""


def test_shipped_descriptors_are_current(tmp_path):
    pytest.importorskip("grpc_tools", reason="grpcio-tools compiles the .proto files")
    runpy.run_path(str(Path(__file__).parents[2] / "protos" / "generate.py"))["generate"](tmp_path / "set")
    assert descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()) == OURS


def facts(files):
    """The number, type and label of every field, and the number of every enum value, by full name."""
    found = {}

    def visit(prefix, kinds, enums):
        for enum in enums:
            found.update({f"{prefix}.{value.name}": value.number for value in enum.value})
        for kind in kinds:
            for f in kind.field:
                found[f"{prefix}.{kind.name}.{f.name}"] = f.number, f.type, f.type_name, f.label
            visit(f"{prefix}.{kind.name}", kind.nested_type, kind.enum_type)

    for file in files.file:
        visit(file.package, file.message_type, file.enum_type)
    return found


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_fields_are_those_of_tensorflow(tmp_path):
    names = [kind.name for file in OURS.file if file.package == "tensorflow" for kind in file.message_type]
    subprocess.run([os.environ["TF_PYTHON"], "-c", DUMP_TENSORFLOW, tmp_path / "set", *names], check=True)
    theirs = facts(descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()))
    ours = facts(descriptor_pb2.FileDescriptorSet(file=[x for x in OURS.file if x.package == "tensorflow"]))
    assert ours == {name: theirs.get(name) for name in ours}  # TF Serving's are compared in tests/serving.


def test_messages_stay_out_of_the_default_pool_and_pickle():
    example = messages.Example(features={"feature": {"a": {"int64_list": {"value": [3]}}}})
    assert example.SerializeToString() == b"\n\x0c\n\n\n\x01a\x12\x05\x1a\x03\n\x01\x03"
    assert pickle.loads(pickle.dumps(example)) == example
    assert example.DESCRIPTOR.file.pool is not descriptor_pool.Default()


@pytest.mark.parametrize(
    "array",
    [
        np.array([[1.5, -2]], "float32").T,
        np.array(True),
        np.zeros((0, 3), "int64"),
        np.array([1 + 2j], "complex128"),
        np.array([0.5], ml_dtypes.bfloat16),
        np.array([[b"a\0", b""]], object),
    ],
    ids=lambda array: str(array.dtype),
)
def test_tensors_round_trip(array):
    np.testing.assert_array_equal(tensors.from_proto(tensors.to_proto(array)), array, strict=True)


def proto(dtype, shape, **fields):
    return messages.TensorProto(dtype=dtype, tensor_shape=tensors.shape_to_proto(shape), **fields)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (proto("DT_FLOAT", [4], float_val=[1, 2]), np.array([1, 2, 2, 2], "float32")),
        (proto("DT_INT8", [2], int_val=[-3]), np.array([-3, -3], "int8")),
        (proto("DT_INT64", [2]), np.zeros(2, "int64")),
        (proto("DT_STRING", [2]), np.array([b"", b""], object)),
        (proto("DT_HALF", [], half_val=[0x3C00]), np.array(1, "float16")),
        (proto("DT_COMPLEX64", [1], scomplex_val=[1, 2]), np.array([1 + 2j], "complex64")),
    ],
)
def test_typed_lists(message, expected):
    np.testing.assert_array_equal(tensors.from_proto(message), expected, strict=True)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (proto("DT_FLOAT", [2], tensor_content=b"1234"), InvalidArgumentError),
        (proto("DT_FLOAT", [1], float_val=[1, 2]), InvalidArgumentError),
        (proto("DT_FLOAT", [None]), InvalidArgumentError),
        (proto(11, [1]), UnimplementedError),
    ],
)
def test_bad_tensors_are_refused(message, error):
    with pytest.raises(error):
        tensors.from_proto(message)
