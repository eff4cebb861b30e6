"""Nested structures of lists, tuples and dicts. Dicts are read in the order of their sorted keys.

With `expand_composites`, dataclasses are structures too, and so is any object that has
`__tf_flatten__() -> (metadata, components)` and the class method `__tf_unflatten__`.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensorgraph.graph.tensor import TensorLike


class Tree:
    """A structure without its leaves. Two are equal if the structures are the same."""

    __slots__ = ("_make", "children", "key")

    def __init__(self, key: Any, children: tuple["Tree", ...], make: Any) -> None:
        self.key, self.children, self._make = key, children, make

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self is LEAF:
            return next(leaves)
        return self._make([next(leaves) if child is LEAF else child._build(leaves) for child in self.children])

    def paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, the keys, field names and positions that lead to it."""
        if self is LEAF:
            return [()]
        labels = self.key[1] or range(len(self.children))
        return [(label, *path) for label, child in zip(labels, self.children) for path in child.paths()]

    def matches(self, other: "Tree") -> bool:
        """Whether the structures are the same, if a list may stand for a tuple."""
        if self is LEAF or other is LEAF or len(self.children) != len(other.children):
            return self is other
        if dict in (self.key[0], other.key[0]) and self.key != other.key:
            return False
        return all(a.matches(b) for a, b in zip(self.children, other.children))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.key == other.key and self.children == other.children

    def __hash__(self) -> int:
        return hash((self.key, self.children))

    def __repr__(self) -> str:
        if self is LEAF:
            return "*"
        labels = [f"{label}=" for label in self.key[1]] or [""] * len(self.children)
        return f"{self.key[0].__name__}({', '.join(f'{a}{b!r}' for a, b in zip(labels, self.children))})"


LEAF = Tree(None, (), None)


def _open(value: Any, composites: bool) -> tuple[Any, Iterable[Any], Callable[[list[Any]], Any]] | None:
    """A structure's key (kind, labels, ...), its children and a way to make it again. None for a leaf."""
    kind: Any = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return (kind, kind._fields), value, lambda items: kind(*items)
    if isinstance(value, list | tuple):
        plain = list if isinstance(value, list) else tuple
        return (plain, ()), value, plain
    if isinstance(value, Mapping):
        return _open_mapping(value)
    if composites and hasattr(kind, "__tf_flatten__"):
        metadata, components = value.__tf_flatten__()
        kind = getattr(kind, "_flattens_as", kind)  # A spec has the structure of its values.
        return (kind, (), metadata), components, lambda items: kind.__tf_unflatten__(metadata, tuple(items))
    if composites and dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        names = tuple(dict.fromkeys([*fields, *getattr(value, "__dict__", ())]))

        def make(items: list[Any]) -> Any:
            made = object.__new__(type(value))  # The fields are set as they were, without __post_init__.
            for name, item in zip(names, items):
                object.__setattr__(made, name, item)
            return made

        return (kind, names), [getattr(value, name) for name in names], make
    return None


def _open_mapping(value: Mapping) -> tuple[Any, Iterable[Any], Callable[[list[Any]], Any]]:
    try:
        keys = tuple(sorted(value))
    except TypeError:
        raise TypeError(f"The keys of a nested dict must be sortable, but they are {list(value)}.") from None
    order, kind = list(value), type(value)
    leading = [value.default_factory] if isinstance(value, collections.defaultdict) else []

    def make(items: list[Any]) -> Any:
        by_key = dict(zip(keys, items))
        return kind(*leading, {key: by_key[key] for key in order})  # type: ignore[call-arg]

    return (dict, keys), [value[key] for key in keys], make


def split(structure: Any, expand_composites: bool = False) -> tuple[list[Any], Tree]:
    """The leaves of a structure, and the tree that builds it again."""
    leaves: list[Any] = []
    kind: Any = type(structure)
    if kind in (list, tuple) and not expand_composites:  # The commonest kind is worth a short way.
        for x in structure:
            if not isinstance(x, TensorLike):
                break
        else:
            return list(structure), _flat(kind, len(structure))
    return leaves, _split(structure, expand_composites, leaves)


@functools.lru_cache(64)
def _flat(kind: type, count: int) -> Tree:
    return Tree((kind, ()), (LEAF,) * count, kind)


def _split(value: Any, composites: bool, leaves: list[Any]) -> Tree:
    opened = _open(value, composites)
    if opened is None:
        leaves.append(value)
        return LEAF
    key, children, make = opened
    return Tree(key, tuple([_split(child, composites, leaves) for child in children]), make)


def packer(tree: Tree) -> Callable[[Sequence[Any]], Any]:
    """`tree.build`, as quick as it can be made for use again and again."""
    if tree is LEAF:
        return operator.itemgetter(0)
    flat = tree.key[0] in (tuple, list) and all(child is LEAF for child in tree.children)
    return tree.key[0] if flat else tree.build


def children(structure: Any) -> tuple[list[Any], Tree]:
    """Like `split`, but only one level deep."""
    if (opened := _open(structure, True)) is None:
        return [structure], LEAF
    parts = list(opened[1])
    return parts, Tree(opened[0], (LEAF,) * len(parts), opened[2])


def is_nested(seq: Any) -> bool:
    """Whether this is a list, a tuple or a dict."""
    return _open(seq, False) is not None


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves of a structure."""
    return split(structure, expand_composites)[0]


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """The structure with other leaves."""
    leaves, tree = split(structure, expand_composites)
    if len(leaves) != len(flat_sequence):
        raise ValueError(f"The structure {tree} has {len(leaves)} leaves, but got {len(flat_sequence)}.")
    return tree.build(flat_sequence)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises ValueError if the nesting differs, and TypeError if only the kinds of container do."""
    first, second = split(nest1, expand_composites)[1], split(nest2, expand_composites)[1]
    if not first.matches(second):
        raise ValueError(f"The structures differ: {first} and {second}.")
    if check_types and first != second:
        raise TypeError(f"The structures have containers of different types: {first} and {second}.")


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False
) -> Any:
    """Applies `func` to the corresponding leaves of one or more structures."""
    if not structure:
        raise ValueError("map_structure needs at least one structure.")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand_composites)
    leaves, tree = split(structure[0], expand_composites)
    others = [flatten(other, expand_composites) for other in structure[1:]]
    return tree.build([func(*items) for items in zip(leaves, *others)])
