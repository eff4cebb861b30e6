"""The shape rule of a custom op, written like that of a generalised ufunc: "(n),(k)->(n+k-1)"."""

import ast
import operator
import re
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import require, same_size
from tensorgraph.graph.spec import Dims

_SHAPES = re.compile(r"\([^()]*\)(,\([^()]*\))*")
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


class Signature:
    """An input's size is a name or a number. A result's is arithmetic on those."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.inputs, self.results = map(_shapes, "".join(text.split()).split("->"))
            if not all(isinstance(size, ast.Name | ast.Constant) for shape in self.inputs for size in shape):
                raise ValueError
            names = {size.id: 1 for shape in self.inputs for size in shape if isinstance(size, ast.Name)}
            for shape in self.inputs + self.results:
                for part in (part for size in shape for part in ast.walk(size)):
                    if isinstance(part, ast.BinOp):
                        _OPERATORS[type(part.op)]
                    elif isinstance(part, ast.expr):
                        _value(part, names)
        except (AttributeError, KeyError, SyntaxError, ValueError):
            raise ValueError(
                f'The signature {text!r} is not like "(n),(k)->(n+k-1),()". An input\'s size is a name or a number, '
                "and a result's is made of those with +, -, * and //."
            ) from None
        self.ranks = list(map(len, self.inputs))

    def split(self, op: str, shapes: Sequence[Dims]) -> tuple[list[Dims], list[Dims]]:
        """The leading axes of each input, and the shape of each result in one example."""
        problem, sizes, leading = ("{} needs shapes that end in {}, but got {}.", op, self.text, shapes), {}, []
        for shape, pattern in zip(shapes, self.inputs):
            require(len(shape) >= len(pattern), *problem)
            leading.append(shape[: len(shape) - len(pattern)])
            for size, wanted in zip(shape[len(leading[-1]) :], pattern):
                if isinstance(wanted, ast.Name) and wanted.id not in sizes:
                    sizes[wanted.id] = size
                else:
                    sizes[getattr(wanted, "id", "")] = same_size(size, _value(wanted, sizes), *problem)
        return leading, [tuple(_value(size, sizes) for size in shape) for shape in self.results]


def _shapes(text: str) -> list[list[Any]]:
    if not _SHAPES.fullmatch(text):
        raise ValueError
    return [ast.parse(f"[{shape}]", mode="eval").body.elts for shape in text[1:-1].split("),(")]  # type: ignore[attr-defined]


def _value(size: Any, names: dict[str, Any]) -> Any:
    if isinstance(size, ast.BinOp):
        left, right = _value(size.left, names), _value(size.right, names)
        if isinstance(size.op, ast.FloorDiv):
            require(right > 0, "A size in the signature of a custom op is divided by {}.", right)
        return _OPERATORS[type(size.op)](left, right)
    if isinstance(size, ast.Constant) and type(size.value) is int:
        return size.value
    return names[size.id]
