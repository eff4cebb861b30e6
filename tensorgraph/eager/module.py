"""Module: a named container of variables and other modules."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorgraph.eager.naming import name_scope
from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable

Path = tuple[Any, ...]


class Module(AutoTrackable):
    """A base class for objects that hold variables, as attributes or in lists, tuples and dicts."""

    _TF_MODULE_IGNORED_PROPERTIES: frozenset[str] = frozenset()  # Attributes that `variables` skips.

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name!r} is not a valid name for a module: it must be a Python identifier.")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        """The name that was given, or else the class's name in snake case."""
        return self._name

    @property
    def name_scope(self) -> Any:
        """A context in which the names of new variables start with this module's."""
        return name_scope(self._scope_name)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a method run in the module's name scope."""

        @functools.wraps(method)
        def in_scope(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method.__get__(self, type(self))(*args, **kwargs)

        return in_scope

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The module's own variables, ordered by attribute name, and then those of its submodules."""
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Variable), expand_composites=True))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        found = self._flatten(predicate=lambda x: isinstance(x, Variable), expand_composites=True)
        return tuple(variable for variable in found if variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        found = self._flatten(predicate=lambda x: isinstance(x, Variable), expand_composites=True)
        return tuple(variable for variable in found if not variable.trainable)

    @property
    def submodules(self) -> tuple["Module", ...]:
        """Every module that this one holds, at any depth."""
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Module)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of the attributes that satisfy `predicate`: each once, or once for each path to it."""
        seen = {id(self)}

        def visit(module: Module, prefix: Path, ancestors: tuple[int, ...]) -> Iterator[Any]:
            below = []
            for name in sorted(vars(module).keys() - module._TF_MODULE_IGNORED_PROPERTIES, key=attribute_traversal_key):
                for path, leaf in _leaves(vars(module)[name], (*prefix, name), expand_composites):
                    if not with_path and id(leaf) in seen:
                        continue
                    seen.add(id(leaf))
                    if predicate is None or predicate(leaf):
                        yield (path, leaf) if with_path else leaf
                    if recursive and isinstance(leaf, Module) and id(leaf) not in ancestors:
                        below.append((leaf, path, (*ancestors, id(leaf))))
            for arguments in below:
                yield from visit(*arguments)

        return visit(self, (), (id(self),))


def _leaves(value: Any, path: Path, composites: bool) -> Iterator[tuple[Path, Any]]:
    # Unlike `nest`, this does not take apart a module that is a dataclass.
    items: Any
    if isinstance(value, Mapping):
        items = [(key, value[key]) for key in sorted(value)]
    elif isinstance(value, list | tuple):
        items = zip(getattr(value, "_fields", range(len(value))), value)
    elif composites and hasattr(type(value), "__tf_flatten__") and not isinstance(value, Module | Variable):
        items = enumerate(value.__tf_flatten__()[1])
    else:
        yield path, value
        return
    for label, item in items:
        yield from _leaves(item, (*path, label), composites)
