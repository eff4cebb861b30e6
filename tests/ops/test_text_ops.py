"""Strings and print. The expected values were recorded from TensorFlow 2.22."""

import collections

import numpy as np
import pytest

import tensorgraph as tf

S, c = tf.strings, tf.constant
GRID = [["a", "b"], ["c", "d"]]

CASES = {
    "fixed": (S.as_string, [1.5, 1e-7, np.inf], [b"1.500000", b"0.000000", b"inf"]),
    "scientific": (lambda x: S.as_string(x, 2, scientific=True), [1 / 3], [b"3.33e-01"]),
    "left": (lambda x: S.as_string(x, width=4, fill="-"), [-5], [b"-5  "]),
    "numbers": (S.to_number, [" 1.5 ", "0x10", "1e50", "+.5"], [1.5, 16, np.inf, 0.5]),
    "characters": (lambda x: S.length(x, "UTF8_CHAR"), ["é€"], [2]),
    "case": (lambda x: S.lower(x) + S.lower(x, "utf-8"), "ÉA", "Éaéa".encode()),
    "substr": (lambda x: S.substr(x, [1, -2], [5, 1]), ["abc", "défg"], [b"bc", b"f"]),
    "posix-class": (lambda x: S.regex_replace(x, "[[:punct:]]", ""), "Hi, there! [x]", b"Hi there x"),
    "empty-matches": (lambda x: S.regex_replace(x, "x*", "-"), "abxc", b"-a-b-c-"),
    "dollar": (lambda x: S.regex_replace(x, "$", "!"), "a\n", b"a\n!"),
    "groups": (lambda x: S.regex_replace(x, r"(\w)(\w)", r"\2\1\0\\"), "é ab", "é baab\\".encode()),
    "categories": (lambda x: S.regex_replace(x, r"\p{L}|[\pP]", "_"), "é1,", b"_1_"),
    "hyphen-after-class": (lambda x: S.regex_replace(x, r"[\w-.]+@", "_"), "a-b.c@d, e", b"_d, e"),
    "hyphen-after-posix": (lambda x: S.regex_replace(x, "[[:space:]-x]", "_"), "a -x", b"a___"),
    "vertical-tab": (lambda x: S.regex_replace(x, r"\s", "_") + S.regex_replace(x, r"[\S]", "_"), " \v", b"_\v _"),
    "no-lower-count": (lambda x: S.regex_replace(x, "a{,2}", "_"), "aa a{,2}", b"aa _"),
    "any-case": (lambda x: S.regex_replace(x, r"(?i)é+|[ä\d]", "_"), "Éé Ä ٣", "_ _ ٣".encode()),
    "full-match": (lambda x: S.regex_full_match(x, "(?i)a."), ["abc", "AB"], [False, True]),
    "join-order": (lambda x: S.reduce_join(x) + S.reduce_join(x, [0, 1]), GRID, b"abcdacbd"),
    "join-keeps": (lambda x: S.reduce_join(x, -2, True, "."), GRID, [[b"a.c", b"b.d"]]),
    "split_nowhere": (lambda x: S.split(x, maxsplit=0), " a b", [b" a b"]),
    "split": (lambda x: S.split(x, maxsplit=1), "a b  c ", [b"a", b"b  c "]),
    "last-part": (lambda x: S.split(x, "/")[-2], "data/cat/1.png", b"cat"),
    "bytes": (S.bytes_split, "aé", [b"a", b"\xc3", b"\xa9"]),
    "decode": (lambda x: S.unicode_decode(x, "UTF-8"), b"a\xc3\xa9\xff", [97, 233, 65533]),
    "encode": (lambda x: S.unicode_encode(x, "UTF-8"), [[97, 233]], ["aé".encode()]),
    "ngrams": (lambda x: S.ngrams(x, [1, 2], "_", ("<", ">")), ["a", "b"], [b"a", b"b", b"<_a", b"a_b", b"b_>"]),
    "ngrams-numpy-width": (lambda x: S.ngrams(x, np.int64(2)), ["a", "b"], [b"a b"]),
    "ngrams-no-padding": (lambda x: S.ngrams(x, 2, pad_values="_", padding_width=0), ["a", "b"], [b"a b"]),
    "hash": (
        lambda x: S.to_hash_bucket_fast(x, 2**16),
        [bytes(range(n)) for n in (0, 3, 7, 16, 32, 64, 65, 250)],
        [16463, 42138, 42657, 22228, 57161, 52299, 15806, 26594],
    ),
}


@pytest.mark.parametrize("mode", ["eager", "traced", "unranked"])
@pytest.mark.parametrize("name", CASES)
def test_strings(name, mode):
    op, value, expected = CASES[name]
    x = c(value)
    if mode != "eager":
        op = tf.function(op, [tf.TensorSpec(None if mode == "unranked" else x.shape, x.dtype)])
    assert np.asarray(op(x)).tolist() == expected


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: S.split(["a b"]), "ragged"),
        (lambda: S.to_number("1_0"), "1_0"),
        (lambda: S.to_number("3000000000", tf.int32), "int32"),
        (lambda: S.substr("abc", 4, 1), "out of range"),
        (lambda: S.regex_replace("a", "(", ""), "Invalid pattern"),
        (lambda: S.length("a", "WORD"), "unit"),
        (lambda: S.ngrams(["a"], 2, padding_width=1), "padding_width"),
    ],
)
def test_bad_strings(call, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        call()


@pytest.mark.parametrize(
    "inputs, expected",
    [
        ([c([0.1, 1 / 3, 1e10, -0.0]), c(1 / 3, tf.float64)], "[0.1 0.333333343 1e+10 -0] 0.33333333333333331"),
        ([c("a\nb")], "a\nb"),
        (["{} %s", c("a\nb"), c([True])], '{} %s "a\\nb" [1]'),
        ([{"b": c(1), "a": [c([1, 2]), "s", None]}], "{'a': [[1 2], 's', None], 'b': 1}"),
        ([collections.namedtuple("P", "b a")(c(1), tf.Variable(2))], "P(b=1, a=2)"),
        ([tf.zeros([2, 1, 7], tf.int32)], "[[[0 0 0 ... 0 0 0]]\n\n [[0 0 0 ... 0 0 0]]]"),
    ],
)
def test_print(inputs, expected, capsys):
    tf.print(*inputs)
    tf.function(lambda: tf.print(*inputs))()
    assert capsys.readouterr().err == 2 * (expected + "\n")
