"""Tensors to and from NumPy, pandas and DLPack."""

import numpy as np
import pytest

import tensorgraph as tf

BASE = np.arange(12, dtype=np.float32).reshape(3, 4)
LAYOUTS = {
    "reversed": lambda a: a[::-1, ::-2],
    "column-major": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "read-only": lambda a: np.broadcast_to(a[0], (2, 4)),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1),
    "field": lambda a: np.rec.fromarrays([a.astype("u1"), a]).f1,
    "memoryview": memoryview,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("take", [tf.constant, tf.Variable, tf.identity])
def test_any_layout_is_copied(layout, take):
    base = BASE.copy()
    array = LAYOUTS[layout](base)
    expected, tensor = np.array(array).tolist(), take(array)
    base[:] = -1
    assert tensor.dtype is tf.float32 and tensor.numpy().dtype.isnative
    assert tensor.numpy().tolist() == expected


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "memoryview"])
def test_any_layout_enters_a_function(layout):
    array = LAYOUTS[layout](BASE)
    assert tf.function(lambda x: x * 2)(array).numpy().tolist() == (array * 2).tolist()


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
@pytest.mark.parametrize("export", [np.asarray, np.array, lambda x: x.numpy()])
def test_writing_to_an_export_leaves_the_tensor_alone(make, export):
    x = make([1, 2])
    export(x)[0] = 9
    assert x.numpy().tolist() == [1, 2] and not np.asarray(x, copy=False).flags.writeable


def test_dlpack_shares_memory_both_ways():
    array = BASE.copy()
    tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    variable = tf.Variable(tensor)
    again = tf.experimental.dlpack.from_dlpack(tensor)
    array[0, 0] = 7
    assert [float(x[0, 0]) for x in (tensor, again, variable)] == [7, 7, 0]
    other = tf.constant(BASE)
    assert np.shares_memory(np.from_dlpack(other), np.from_dlpack(other))


@pytest.mark.parametrize("make", [lambda: tf.constant(BASE)[::-1], lambda: tf.ones([99, 99]), lambda: tf.Variable(2)])
def test_dlpack_exports_plain_strides(make):
    x = make()
    exported = np.from_dlpack(tf.experimental.dlpack.from_dlpack(tf.experimental.dlpack.to_dlpack(x)))
    assert min((0, *exported.strides)) == 0 and exported.tolist() == np.from_dlpack(x).tolist() == x.numpy().tolist()


def test_pandas():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "name": ["x", "é"]})
    assert tf.constant(frame[["a", "b"]]).numpy().tolist() == [[1, 0.5], [2, 1.5]]
    assert tf.constant(frame.a).dtype is tf.int64
    assert (tf.ones(2) * frame.b).numpy().tolist() == [0.5, 1.5]
    assert tf.constant(frame.name).numpy().tolist() == [b"x", "é".encode()]
    with pytest.raises(ValueError, match="all numbers or all strings"):
        tf.constant(frame)
