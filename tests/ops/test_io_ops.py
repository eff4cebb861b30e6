"""Parsing, files and lookup tables. The expected values were recorded from TensorFlow 2.22."""

import numpy as np
import pytest

import tensorgraph as tf

io, lookup = tf.io, tf.lookup


def plain(x):
    return tf.nest.map_structure(lambda y: np.asarray(y).tolist(), x)


def example(**lists):
    features = {name: {"int64_list": {"value": values}} for name, values in lists.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


STEPS = tf.train.SequenceExample(
    feature_lists={"feature_list": {"x": {"feature": [{"float_list": {"value": [1, 2]}}] * 2}}}
).SerializeToString()
FEATURES = {"a": io.FixedLenSequenceFeature([2], tf.int64, True, -1), "s": io.FixedLenFeature([], tf.string, "d")}
CASES = {
    "big-endian": (lambda x: io.decode_raw(x, tf.int16, False), ["abcd"], [[24930, 25444]]),
    "padded-raw": (lambda x: io.decode_raw(x, tf.uint8, fixed_length=2), ["a", "abc"], [[97, 0], [97, 98]]),
    "base64": (lambda x: io.decode_base64(io.encode_base64(x) + "8"), [b"\xfb\xff"], [b"\xfb\xff<"]),
    "csv": (
        lambda x: io.decode_csv(x, [[7], 0.5, ""]),
        ['1, 2.5,"a,""b"', ",,é"],
        [[1, 7], [2.5, 0.5], [b'a,"b', "é".encode()]],
    ),
    "csv-columns": (lambda x: io.decode_csv(x, [[], [9]], ";", True, "NA", [0, 1]), "1;NA;3", [1, 9]),
    "examples": (
        lambda x: io.parse_example(x, FEATURES),
        [example(a=[1, 2, 3, 4]), example(a=[5, 6])],
        {"a": [[[1, 2], [3, 4]], [[5, 6], [-1, -1]]], "s": [b"d", b"d"]},
    ),
    "sequence": (
        lambda x: io.parse_single_sequence_example(x, None, {"x": io.FixedLenSequenceFeature([2], tf.float32)}),
        STEPS,
        ({}, {"x": [[1, 2], [1, 2]]}),
    ),
    "tensor": (lambda x: io.parse_tensor(io.serialize_tensor(x), tf.string) + "!", [["a\0"]], [[b"a\0!"]]),
}


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize("name", CASES)
def test_parsing(name, wrap):
    op, value, expected = CASES[name]
    assert plain(wrap(op)(tf.constant(value))) == expected


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: io.decode_csv(",", [[], [9]]), "Field 0 is required"),
        (lambda: io.decode_csv("1,2", [0]), "Expected 1 fields"),
        (lambda: io.decode_raw(["a", "ab"], tf.uint8), "one length"),
        (lambda: io.parse_tensor(io.serialize_tensor([1]), tf.float32), "int32, not float32"),
        (lambda: io.parse_example([b"\xff"], FEATURES), "not a serialized Example"),
        (lambda: io.parse_example([example(s=[1])], FEATURES), "'s' should be string"),
        (lambda: io.TFRecordWriter("unused", "LZMA"), "GZIP"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        call()


def test_gfile(tmp_path):
    gfile, first, second = io.gfile, tmp_path / "deep" / "a", tmp_path / "b"
    gfile.makedirs(first.parent)
    with gfile.GFile(first, "w") as file:
        file.write("é\n")
        file.write(b"two")
    gfile.copy(first, second)
    with pytest.raises(tf.errors.AlreadyExistsError):
        gfile.rename(first, second)
    with gfile.GFile(second) as file:
        assert file.readlines() == ["é\n", "two"] and file.size() == 6
    assert gfile.glob(f"{tmp_path}/*/*") == [str(first)]
    gfile.rmtree(first.parent)
    assert gfile.listdir(tmp_path) == ["b"]
    with pytest.raises(tf.errors.NotFoundError, match="deep"):
        io.read_file(first)


def test_a_vocabulary_from_a_file(tmp_path):
    (tmp_path / "words").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    index = lookup.TextFileIndex
    source = lookup.TextFileInitializer(tmp_path / "words", tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    table = lookup.StaticVocabularyTable(source, 5)
    assert plain(tf.function(table.lookup)(tf.constant(["a", "b", "zz", "q"]))) == [0, 1, 4, 5]
    assert table.size() == 7


def test_a_key_cannot_have_two_values():
    with pytest.raises(tf.errors.FailedPreconditionError, match="two values"):
        lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "a"], [1, 2]), -1)


def test_a_mutable_table_changes_in_program_order_and_is_saved(tmp_path):
    table, other = (lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0]) for _ in range(2))

    @tf.function
    def bump(keys):
        table.insert(keys, table.lookup(keys) + 1)
        table.remove("b")
        return table.lookup(keys)

    assert [plain(bump(tf.constant(["a", "b"]))) for _ in range(2)] == [[[1, 1], [0, 0]], [[2, 2], [0, 0]]]
    tf.train.Checkpoint(table=other).restore(tf.train.Checkpoint(table=table).save(tmp_path / "c"))
    assert plain(other.export()) == ([b"a"], [[2, 2]])
