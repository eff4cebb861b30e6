"""Rewrites the list of supported names at the end of compatibility.md: `python docs/list_symbols.py`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorgraph

PAGE = Path(__file__).with_name("compatibility.md")
MARK = "<!-- What follows is written by list_symbols.py. -->\n"


def namespaces(name: str = "tf", namespace: Any = tensorgraph) -> Iterator[tuple[str, Any, list[str]]]:
    """Each public namespace, with the names in it that are not namespaces themselves."""
    names = sorted(namespace.__all__ if isinstance(namespace, ModuleType) else vars(namespace))
    inner = [key for key in names if isinstance(getattr(namespace, key), ModuleType | SimpleNamespace)]
    yield name, namespace, [key for key in names if key not in inner]
    for key in inner:
        yield from namespaces(f"{name}.{key}", getattr(namespace, key))


def page() -> str:
    lists = [f"**{name}**: {', '.join(f'`{key}`' for key in keys)}" for name, _, keys in namespaces() if keys]
    return PAGE.read_text().split(MARK)[0] + MARK + "".join(f"\n{textwrap.fill(text, 120)}\n" for text in lists)


if __name__ == "__main__":
    PAGE.write_text(page())
