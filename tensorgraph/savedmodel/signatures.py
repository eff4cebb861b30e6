"""Signatures: the functions that a server calls, from named tensors to named tensors."""

import contextlib
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tensorgraph.function.concrete import ConcreteFunction
from tensorgraph.function.function import Function
from tensorgraph.graph import nest
from tensorgraph.graph.builder import replay
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.tensor import Tensor

DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
ATTRIBUTE = "signatures"


class Signature:
    """A trace, with its tensor arguments in the order of their identifiers, and its results in that of their names."""

    def __init__(self, key: str, function: Any) -> None:
        if isinstance(function, Function) and function.input_signature is not None:
            function = function.get_concrete_function()
        if not isinstance(function, ConcreteFunction):
            raise ValueError(
                f"The signature {key!r} must be a tf.function with an input_signature, or the result of "
                f"get_concrete_function, but it is {function!r}."
            )
        self.concrete = function
        specs = [x for x in nest.flatten(function.structured_input_signature) if isinstance(x, TensorSpec)]
        self._names = [str(spec.name) for spec in specs]
        if len(set(self._names)) + len(function.captured_inputs) != len(function.graph.inputs):
            raise ValueError(f"The signature {key!r} must take tensors with distinct names, but takes {self._names}.")
        self.arguments = _by_identifiers(specs)
        self.inputs = {str(spec.name): spec for spec in self.arguments.values()}
        results = _named(function.structured_outputs)
        for name, result in results.items():
            if not (isinstance(name, str) and isinstance(result, Tensor)):
                raise ValueError(
                    f"The signature {key!r} must return a tensor, or a flat list or dict of tensors, "
                    f"but its result {name!r} is {result!r}."
                )
        self.outputs = {name: TensorSpec.from_tensor(result, name) for name, result in results.items()}

    def __call__(self, *args: Tensor) -> list[Tensor]:
        """From the inputs and then the captured tensors to the outputs."""
        given = dict(zip(self.inputs, args))
        results = replay(self.concrete.graph, [*(given[name] for name in self._names), *args[len(given) :]])
        return list(_named(self.concrete.pack(results)).values())


def _by_identifiers(specs: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """TensorFlow loads only names that a Python parameter can have, and passes the inputs in their sorted order."""
    found: dict[str, TensorSpec] = {}
    for spec in sorted(specs, key=lambda spec: not str(spec.name).isidentifier()):
        key = "".join(c if c.isalnum() and f"_{c}".isidentifier() else "_" for c in str(spec.name))
        key = key if key[:1].isalpha() else f"arg_{key}"
        while key in found or keyword.iskeyword(key) or key == "self":
            key += "_"
        found[key] = spec
    return {key: found[key] for key in sorted(found)}


def _named(results: Any) -> dict[str, Any]:
    if hasattr(results, "_asdict"):
        results = results._asdict()
    if not isinstance(results, Mapping):
        items = results if isinstance(results, Sequence) else [] if results is None else [results]
        results = {f"output_{k}": item for k, item in enumerate(items)}
    return {name: results[name] for name in sorted(results)}


class SignatureMap(Mapping):
    """The `signatures` of a loaded model. Each is traced when it is first asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers, self._made = makers, dict[str, Any]()

    def __getitem__(self, key: str) -> Any:
        if key not in self._made:
            self._made[key] = self._makers[key]()
        return self._made[key]

    def __contains__(self, key: object) -> bool:
        return key in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"<signatures: {', '.join(self)}>"


def working(function: Any) -> ConcreteFunction:
    """A loaded signature. One that could not be loaded raises the error that says what the model lacks."""
    if not isinstance(function, ConcreteFunction):
        function()
    return function


def pick_signature(model: Any, key: str | None, called: object) -> tuple[str, Any]:
    """The key and the function of a loaded model's signature: by default serving_default, or the only one."""
    signatures = getattr(model, "signatures", {})
    if key is None:
        key = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if key not in signatures:
        raise ValueError(f"{called} has no signature {key!r}. It has: {', '.join(signatures) or 'none'}.")
    return key, working(signatures[key])


def choose_signatures(given: Any, members: Mapping[str, Any]) -> dict[str, Signature]:
    """Those given, else those that a model was loaded with, else its one function that can serve."""
    if given is None and isinstance(members.get(ATTRIBUTE), SignatureMap):
        given = {key: working(function) for key, function in members[ATTRIBUTE].items()}
    if given is not None:
        named = given if isinstance(given, Mapping) else {DEFAULT_SERVING_SIGNATURE_DEF_KEY: given}
        return {key: Signature(key, function) for key, function in named.items()}
    candidates = []
    for name, member in members.items():
        with contextlib.suppress(ValueError):
            if isinstance(member, Function | ConcreteFunction):
                candidates.append(Signature(name, member))
    return {DEFAULT_SERVING_SIGNATURE_DEF_KEY: candidates[0]} if len(candidates) == 1 else {}
