"""Tensors and tf.Examples to and from TF Serving's JSON."""

import base64
import itertools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson

from tensorgraph.formats import messages
from tensorgraph.graph.context import silence
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.serving.failures import brief, invalid
from tensorgraph.serving.signature import Arrays, Signature

MAX_AXES = 32
# For each kind of dtype.
_ACCEPTED: dict[str, set[type]] = {"f": {float, int}, "i": {int}, "u": {int}, "b": {bool}, "s": {str, dict}}
_WORDS = {"nan": orjson.Fragment("NaN"), "inf": orjson.Fragment("Infinity"), "-inf": orjson.Fragment("-Infinity")}


def parse(body: bytes) -> dict[str, Any]:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as strict:
        try:  # The slower parser also reads NaN, Infinity and a byte order mark.
            document = None if "depth" in strict.msg else json.loads(body)
        except RecursionError:
            document = None
        except ValueError as error:
            raise invalid(f"The body is not valid JSON: {error}.") from None
    if type(document) is not dict:
        raise invalid("The body must be a JSON object, nested no more than 1,024 levels deep.")
    if type(document.setdefault("signature_name", "")) is not str:
        raise invalid("`signature_name` must be a string.")
    return document


def _is_named(value: Any) -> bool:
    return type(value) is dict and not (len(value) == 1 and type(value.get("b64")) is str)


def inputs_of(document: dict[str, Any], signature: Signature) -> Arrays:
    if ("instances" in document) == ("inputs" in document):
        raise invalid("The body must have either `instances` or `inputs`.")
    if "inputs" in document:
        given = document["inputs"]
    elif type(given := document["instances"]) is not list or not given:
        raise invalid("`instances` must be a list that is not empty.")
    elif _is_named(given[0]):
        for instance in given:
            signature.check_names(instance.keys() if type(instance) is dict else ())
        given = {name: [instance[name] for instance in given] for name in signature.inputs}
    if not _is_named(given):
        if len(signature.inputs) != 1:
            raise invalid(f"The signature takes the inputs {list(signature.inputs)}, so give each by its name.")
        given = dict.fromkeys(signature.inputs, given)
    elif not given.keys() >= signature.inputs.keys():
        signature.check_names(given.keys())
    return {name: _array(signature, name, given[name]) for name in signature.inputs}


def _array(signature: Signature, name: str, value: Any) -> np.ndarray:
    dtype, items = signature.inputs[name].dtype, [value]
    shape: list[int] = []
    while (kinds := set(map(type, items))) == {list}:
        if len(set(map(len, items))) > 1 or len(shape) == MAX_AXES:
            raise invalid(f"The input {name!r} has lists of different lengths, or more than {MAX_AXES} axes.")
        shape.append(len(items[0]))
        items = items[0] if len(items) == 1 else list(itertools.chain.from_iterable(items))
    if dtype.kind not in _ACCEPTED:
        raise UnimplementedError(None, None, f"The input {name!r} is {dtype.name}, which JSON cannot hold.")
    if not kinds <= _ACCEPTED[dtype.kind]:
        wrong = next(item for item in items if type(item) not in _ACCEPTED[dtype.kind])
        raise invalid(f"The input {name!r} must hold {dtype.name} values, all at one depth, but has {brief(wrong)}.")
    signature.fit(name, shape)
    try:
        items = list(map(_bytes, items)) if dtype.kind == "s" else items
        return silence().run(np.array, items, dtype.numpy).reshape(shape)
    except (OverflowError, TypeError, ValueError) as error:
        raise invalid(f"The input {name!r} has a value that is no {dtype.name}: {error}.") from None


def _bytes(value: Any) -> bytes:
    if type(value) is str:
        return value.encode()
    if _is_named(value):
        raise ValueError('an object must be {"b64": "..."}')
    text = "".join(value["b64"].split()).rstrip("=")  # Tools break the lines, and some leave the padding off.
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def examples_of(document: dict[str, Any]) -> tuple[bytes, list[bytes]]:
    """The context and the examples, serialized."""
    if type(examples := document.get("examples")) is not list:
        raise invalid("The body must have a list of `examples`.")
    return _example(document.get("context", {})), list(map(_example, examples))


def _example(features: Any) -> bytes:
    if type(features) is not dict:
        raise invalid(f"An example or a context must be an object, not {brief(features)}.")
    example = messages.Example()
    for name, value in features.items():
        kinds = set(map(type, values := value if type(value) is list else [value]))
        try:
            feature = example.features.feature[name]
            if kinds & {str, dict} and kinds <= {str, dict}:
                feature.bytes_list.value.extend(map(_bytes, values))
            elif float in kinds and kinds <= {float, int}:
                feature.float_list.value.extend(values)
            elif kinds and kinds <= {int, bool}:
                feature.int64_list.value.extend(map(int, values))
            elif kinds:
                raise ValueError("it must be numbers or strings, in one flat list")
        except (OverflowError, ValueError) as error:
            raise invalid(f"The feature {brief(name)} is malformed: {error}.") from None
    return example.SerializeToString()


def dump(results: Arrays, arrange: Callable[[dict[str, Any]], Any]) -> bytes:
    """The JSON of `arrange(results)`."""
    values = {name: _values(name, y) for name, y in results.items()}
    text = orjson.dumps(arrange(values), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" in text:  # That is how orjson writes what is not finite.
        values |= {name: _spelled(y) for name, y in values.items() if isinstance(y, np.ndarray | np.floating)}
        text = orjson.dumps(arrange(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return text


def _values(name: str, y: np.ndarray) -> Any:
    if y.dtype == object:
        items = [_text(item, name.endswith("_bytes")) for item in y.flat]
        return np.array(items, object).reshape(y.shape).tolist()
    if y.dtype.kind == "c":
        raise UnimplementedError(None, None, f"The output {name!r} is {y.dtype}, which JSON cannot hold.")
    return np.asarray(y, None if y.dtype.char in "?bBhHiIlLqQfd" else np.float32, "C")[()]


def _text(item: Any, as_bytes: bool) -> Any:
    try:
        return {"b64": base64.b64encode(item).decode()} if as_bytes else item if type(item) is str else item.decode()
    except UnicodeDecodeError:  # JSON has no other way to hold it.
        return _text(item, True)


def _spelled(y: Any) -> Any:
    """With NaN and the infinities as bare words."""
    if (finite := np.isfinite(y)).all():
        return y
    if not y.ndim:
        return _WORDS[str(y)]
    items = list(y)
    for k in np.flatnonzero(~finite.reshape(len(y), -1).all(1)).tolist():
        items[k] = _spelled(y[k])
    return items


def as_columns(values: dict[str, Any]) -> Any:
    return {"outputs": next(iter(values.values())) if len(values) == 1 else values}


def as_rows(values: dict[str, Any]) -> Any:
    for name, y in values.items():
        if type(y) not in (np.ndarray, list) or len(y) != len(next(iter(values.values()))):
            raise invalid(f"The output {name!r} has no first axis that all share, so send `inputs`, not `instances`.")
    if len(values) == 1:
        return {"predictions": y}
    return {"predictions": [dict(zip(values, row)) for row in zip(*values.values())]}


def as_scores(values: dict[str, Any]) -> Any:
    if "outputs" in values:
        return {"results": values["outputs"]}
    return {"results": [list(zip(*row)) for row in zip(values["classes"], values["scores"])]}
