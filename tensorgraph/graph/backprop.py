"""Reverse-mode differentiation over a list of nodes: a tape's, or a graph's."""

from collections.abc import Iterable, Sequence
from typing import Any

from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.ir import Node
from tensorgraph.graph.tensor import Tensor


class Sparse:
    """A cotangent that is zero but for one part, so that adding it need not touch the rest."""

    def add_to(self, total: Tensor) -> Tensor:
        raise NotImplementedError

    def dense(self, like: Tensor) -> Tensor:
        return self.add_to(hooks.zero_cotangent(like))


def dense(cotangent: Any, like: Tensor) -> Tensor:
    """A cotangent as one tensor. It may be None, or a list of sparse parts."""
    if cotangent is None:
        return hooks.zero_cotangent(like)
    if not isinstance(cotangent, list):
        return cotangent
    return _accumulate(cotangent[0].dense(like), cotangent[1:])


def _accumulate(total: Any, more: Any) -> Any:
    more = [more] if isinstance(more, Sparse) else more
    if total is None:
        return more
    if isinstance(total, list):
        return total + more if isinstance(more, list) else _accumulate(more, total)
    if not isinstance(more, list):
        return hooks.add_cotangents(total, more)
    for part in more:
        total = part.add_to(total)
    return total


def influenced(nodes: Iterable[Node], sources: Iterable[Tensor]) -> tuple[set[int], list[Node]]:
    """The ids of the differentiable tensors that depend on the sources, and the nodes that use them."""
    reached, path = set(map(id, sources)), []
    for node in nodes:
        if not reached.isdisjoint(map(id, node.args)) and not node.primitive.stops:
            path.append(node)
            for y in node.outputs:
                if y.dtype.kind in "fc" or y.spec.differentiable:
                    reached.add(id(y))
    return reached, path


def pull_back(
    nodes: Iterable[Node],
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[Tensor],
    zeros: bool = False,
    stops: Sequence[Tensor] = (),
) -> list[Any]:
    """The cotangents of `sources`, given those of some tensors. None passes through `stops`.

    With `zeros`, each is one tensor.
    """
    reached, path = influenced(nodes, sources)
    totals: dict[int, Any] = {}
    for tensor, seed in seeds:
        totals[id(tensor)] = _accumulate(totals.get(id(tensor)), seed)
    keep, stopped = set(map(id, sources)), set(map(id, stops))
    outer = state.source
    try:
        for node in reversed(path):
            cotangents, seeded = [], False
            for y in node.outputs:
                key = id(y)
                total = None if key in stopped else totals.get(key) if key in keep else totals.pop(key, None)
                seeded = seeded or total is not None
                joins = type(total) is list and not node.primitive.sparse_cotangent
                cotangents.append(dense(total, y) if joins else total)
            if not seeded:
                continue
            state.source = node.source._replace(gradient=True) if node.source else outer
            keys = list(map(id, node.args))
            wanted = list(map(reached.__contains__, keys))
            for key, cotangent in zip(keys, node.primitive.vjp(node, cotangents, wanted)):
                if cotangent is not None and key in reached:
                    totals[key] = _accumulate(totals.get(key), cotangent)
    finally:
        state.source = outer
    return [dense(totals.get(id(x)), x) if zeros else totals.get(id(x)) for x in sources]
