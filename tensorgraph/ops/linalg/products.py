"""Products of matrices and tensors. All of them come down to MatMul."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert_alike
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_axis, positions
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.matmul import MatMul
from tensorgraph.primitives.reductions import reduce


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiplies the matrices in the last two axes; the axes before them broadcast."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand of matmul can be transposed or adjoint, but not both.")
    a, b = convert_alike(a, b)
    if output_type is not None:
        a, b = ew.cast(a, as_dtype(output_type)), ew.cast(b, as_dtype(output_type))
    if not (transpose_a or transpose_b or adjoint_a or adjoint_b):
        return a @ b  # The operator has the shortest eager way.
    product = MatMul(bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b))
    return product(ew.conjugate(a) if adjoint_a else a, ew.conjugate(b) if adjoint_b else b)


@deferrable
def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiplies matrices by vectors."""
    a, b = convert_alike(a, b)
    column = matmul(a, views.reshape(b, [*dims(b), 1]), transpose_a, adjoint_a=adjoint_a)
    return views.reshape(column, dims(column)[:-1])


class Term(NamedTuple):
    """A tensor with a label for each axis: a letter, or a negative number for those of an ellipsis."""

    tensor: Tensor
    labels: list[Any]

    def sizes(self, labels: Sequence[Any]) -> list[Any]:
        shape = dims(self.tensor)
        return [shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[Any]) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else views.permute(self.tensor, order)

    def matrices(self, batch: list[Any], rows: list[Any], columns: list[Any]) -> Tensor:
        sizes = [*self.sizes(batch), math.prod(self.sizes(rows)), math.prod(self.sizes(columns))]
        return views.reshape(self.ordered(batch + rows + columns), sizes)

    def without_repeats(self) -> "Term":
        """Takes the diagonal of the axes that share a label."""
        for i, j in itertools.combinations(range(len(self.labels)), 2):
            if self.labels[i] == self.labels[j]:
                rest = [axis for axis in range(len(self.labels)) if axis not in (i, j)]
                x = views.permute(self.tensor, [i, j, *rest])
                size = dims(x)[0]
                x = Gather(0)(views.reshape(x, [size * size, *dims(x)[2:]]), positions(size) * (size + 1))
                return Term(x, [self.labels[axis] for axis in (i, *rest)]).without_repeats()
        return self

    def summed(self, needed: set[Any]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return Term(reduce("add", self.tensor, axes), [k for k in self.labels if k in needed]) if axes else self

    def times(self, other: "Term", needed: set[Any]) -> "Term":
        """The product, summed over the shared labels that are not needed afterwards."""
        shared = [label for label in self.labels if label in other.labels]
        batch, inner = [k for k in shared if k in needed], [k for k in shared if k not in needed]
        rows, columns = ([label for label in term.labels if label not in shared] for term in (self, other))
        a, b = self.matrices(batch, rows, inner), other.matrices(batch, inner, columns)
        product = a @ b if inner else a * b
        sizes = [*dims(product)[:-2], *self.sizes(rows), *other.sizes(columns)]
        return Term(views.reshape(product, sizes), batch + rows + columns)


def _contract(terms: list[Term], output: list[Any], what: str) -> Tensor:
    sizes: dict[Any, Any] = {}
    shapes = [term.tensor.dims for term in terms]
    for term in terms:
        for label, size in zip(term.labels, dims(term.tensor)):
            first = sizes.setdefault(label, size)
            if isinstance(label, str) and first is not size:
                require(first == size, "{} got shapes {}, where sizes {} and {} differ.", what, shapes, first, size)

    def needed(*done: int) -> set[Any]:
        return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in done))

    def growth(pair: tuple[int, int]) -> int:
        """How much memory a product adds. A size that is not known counts as a fairly large one."""
        a, b = (set(terms[k].labels) for k in pair)
        groups = (a | b) & needed(*pair), a, b
        result, *operands = (math.prod(sizes[k] if isinstance(sizes[k], int) else 64 for k in g) for g in groups)
        return result - sum(operands)

    terms = [term.without_repeats().summed(needed(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=growth)
        terms[i] = terms[i].times(terms[j], needed(i, j))
        del terms[j]
    return terms[0].ordered(output)


_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"


@deferrable
def einsum(equation: str, *inputs: Any, optimize: Any = "greedy", name: str | None = None) -> Tensor:
    """Multiplies tensors and sums over the labels that the output lacks, as in "ij,jk->ik"."""
    equation = "".join(equation.split())
    valid = re.fullmatch(f"{_SUBSCRIPTS}(,{_SUBSCRIPTS})*(->{_SUBSCRIPTS})?", equation)
    require(bool(valid), "{} is not an einsum equation.", repr(equation))
    left, arrow, right = equation.replace("...", ".").partition("->")
    operands = left.split(",")
    require(len(operands) == len(inputs), "{} takes {} operands, not {}.", equation, len(operands), len(inputs))

    def labels(text: str, extra: int) -> list[Any]:
        before, _, after = text.partition(".")
        return [*before, *range(-extra, 0), *after]

    terms, most = [], 0
    for text, x in zip(operands, convert_alike(*inputs)):
        x = x if "." in text else views.assume_rank(x, len(text))
        extra = rank(x) - len(text.replace(".", ""))
        fits = extra >= 0 if "." in text else extra == 0
        require(fits, "An operand of shape {} does not fit its labels in {}.", x.dims, equation)
        terms.append(Term(x, labels(text, extra)))
        most = max(most, extra)
    if not arrow:
        right = "." + "".join(sorted(k for k in left if k.isalpha() and left.count(k) == 1))
    require(most == 0 or "." in right, "The output of {} lacks the ellipsis of its operands.", equation)
    for label in right.replace(".", ""):
        problem = "The output label {} of {} must occur there once, and in an operand."
        require(label in left and right.count(label) == 1, problem, label, equation)
    return _contract(terms, labels(right, most), f"einsum {equation}")


@deferrable
def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over pairs of axes: the last `axes` of a and first of b, or those in two lists."""
    (a, b), axes = convert_alike(a, b), static(axes)
    if isinstance(axes, int):
        problem = "tensordot cannot sum over {} axes of shapes {} and {}."
        require(0 <= axes <= min(rank(a), rank(b)), problem, axes, a.dims, b.dims)
        axes = [list(range(-axes, 0)), list(range(axes))]
    sides = [side if isinstance(side, list) else [side] for side in axes]
    require(len(sides) == 2 and len(sides[0]) == len(sides[1]), "axes must be two lists of one length: {}.", axes)
    terms = []
    for letter, x, side in zip("ab", (a, b), sides):
        paired = {as_axis(axis, rank(x)): str(k) for k, axis in enumerate(side)}
        require(len(paired) == len(side), "An axis is repeated in {}.", axes)
        terms.append(Term(x, [paired.get(axis, f"{letter}{axis}") for axis in range(rank(x))]))
    return _contract(terms, [k for term in terms for k in term.labels if not k.isdigit()], "tensordot")
