"""A function's Python parameters as a FunctionSpec message, which holds an `inspect.FullArgSpec`."""

import inspect
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from tensorgraph.formats import messages
from tensorgraph.savedmodel.structures import decode_structure, encode_structure


def encode_parameters(signature: inspect.Signature, input_signature: Sequence[Any] | None) -> Any:
    def names(*kinds: Any) -> list[str]:
        return [p.name for p in signature.parameters.values() if p.kind in kinds]

    defaults = {p.name: _storable(p.default) for p in signature.parameters.values() if p.default is not p.empty}
    positional = names(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    spec = inspect.FullArgSpec(
        args=positional,
        varargs=next(iter(names(Parameter.VAR_POSITIONAL)), None),
        varkw=next(iter(names(Parameter.VAR_KEYWORD)), None),
        defaults=tuple(defaults[name] for name in positional if name in defaults) or None,
        kwonlyargs=names(Parameter.KEYWORD_ONLY),
        kwonlydefaults={name: value for name, value in defaults.items() if name not in positional} or None,
        annotations={},
    )
    return messages.FunctionSpec(fullargspec=encode_structure(spec), input_signature=encode_structure(input_signature))


def _storable(default: Any) -> Any:
    """A default that cannot be stored, such as a tensor, becomes None: the caller must then give it."""
    try:
        encode_structure(default)
    except TypeError:
        return None
    return default


def decode_parameters(message: Any) -> inspect.Signature:
    spec = decode_structure(message.fullargspec)
    defaults = dict(zip(spec.args[::-1], (spec.defaults or ())[::-1])) | (spec.kwonlydefaults or {})
    groups = [
        (Parameter.POSITIONAL_OR_KEYWORD, spec.args[message.is_method or spec.args[:1] == ["self"] :]),
        (Parameter.VAR_POSITIONAL, [spec.varargs]),
        (Parameter.KEYWORD_ONLY, spec.kwonlyargs),
        (Parameter.VAR_KEYWORD, [spec.varkw]),
    ]
    return inspect.Signature(
        [
            Parameter(name, kind, default=defaults.get(name, Parameter.empty))
            for kind, names in groups
            for name in filter(None, names)
        ]
    )
