"""Rewrites the API reference in docs/api from the docstrings: `python docs/reference.py`."""

import collections
import enum
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from list_symbols import namespaces

FOLDER = Path(__file__).with_name("api")
NOTE = "<!-- Written by docs/reference.py. -->"
# Methods by which the parts of the package talk to each other.
INTERNAL = {"advance", "after_batch", "before_batch", "check", "free_values", "from_rows", "is_due", "note_variable"}
INTERNAL |= {"record", "walk", "watch_batches", "watches"}


class Shown(str):
    __repr__ = str.__str__


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("tensorgraph")


def default(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return Shown(f"{type(value).__name__}.{value.name}")
    if callable(value) and hasattr(value, "__name__"):
        return Shown(value.__name__)
    return Shown("...") if " at 0x" in repr(value) else value


def signature(thing: Any, skip: int = 0) -> str:
    """Without annotations, which name classes that users cannot import."""
    if inspect.isclass(thing) and not hasattr(thing, "__signature__"):
        thing, skip = thing.__init__, 1
    if not is_ours(thing):
        return ""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()][skip:]
    return str(
        inspect.Signature([p if p.default is p.empty else p.replace(default=default(p.default)) for p in parameters])
    )


def text(thing: Any) -> str:
    """A docstring, in which only what is between backticks or indented is markup."""
    parts = re.split(r"(`[^`]*`|^    .*$)", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    return "".join(part if k % 2 else re.sub(r"([<*])", r"\\\1", part) for k, part in enumerate(parts))


def members(kind: type, public: set[int]) -> Iterator[str]:
    """Its own, and those of bases that have no entry themselves."""
    seen = set(INTERNAL)
    for base in filter(is_ours, kind.__mro__):
        if base is not kind and id(base) in public:
            yield f"- And all that `{base.__name__}` has."
            return
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            is_method = inspect.isfunction(function)
            if not name.startswith("_") and name not in seen and (is_method or isinstance(member, property)):
                seen.add(name)
                call = signature(function, skip=not isinstance(member, staticmethod)) if is_method else ""
                about = (
                    textwrap.indent(text(function), "  ").strip()
                    if is_ours(getattr(function, "fget", function))
                    else ""
                )
                yield f"- `{name}{call}`{': ' * bool(about)}{about}"


def entry(name: str, thing: Any, public: set[int]) -> str:
    call = signature(thing) if inspect.isclass(thing) or inspect.isfunction(thing) else ""
    parts = [f"### {name}", call and f"`{name.rpartition('.')[2]}{call}`", text(thing) if is_ours(thing) else ""]
    return "\n\n".join(filter(None, [*parts, inspect.isclass(thing) and "\n".join(members(thing, public))]))


def fitness(name: str, thing: Any) -> tuple[bool, bool, int]:
    return name.endswith(f".{getattr(thing, '__name__', '')}"), ".keras." in name, -len(name)


def pages() -> dict[str, str]:
    """A page for `tf` and for each namespace in it. A thing that has several names is described once."""
    spaces = list(namespaces())
    named = [(f"{name}.{key}", getattr(space, key)) for name, space, keys in spaces for key in keys]
    homes = {id(thing): name for name, thing in sorted(named, key=lambda pair: fitness(*pair))}
    sections = collections.defaultdict(list)
    for name, space, keys in spaces:
        things = {f"{name}.{key}": getattr(space, key) for key in keys}
        values = [f"`{key}`" for key, thing in things.items() if not callable(thing)]
        own = {key: thing for key, thing in things.items() if callable(thing) and homes[id(thing)] == key}
        aliases = [f"[`{key}`]({link(homes[id(x)])})" for key, x in things.items() if callable(x) and key not in own]
        sections[page_of(f"{name}.")] += [
            f"## {name}",
            text(space).partition("\n\n")[0] if isinstance(space, ModuleType) else "",
            values and textwrap.fill(f"Constants: {', '.join(values)}.", 120),
            aliases and textwrap.fill(f"Other names for what is described elsewhere: {', '.join(aliases)}.", 120),
            *(entry(key, thing, set(homes)) for key, thing in own.items()),
        ]
    index = "".join(f"- [{page.removesuffix('.md')}]({page})\n" for page in sections)
    made = {page: "\n\n".join(filter(None, [NOTE, *parts])) + "\n" for page, parts in sections.items()}
    return made | {"README.md": f"{NOTE}\n\n# API reference\n\nAfter `import tensorgraph as tf`:\n\n{index}"}


def page_of(name: str) -> str:
    return ".".join(name.split(".")[:-1][:2]) + ".md"


def link(name: str) -> str:
    return f"{page_of(name)}#{name.replace('.', '').lower()}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        path.unlink()
    for name, page in pages().items():
        (FOLDER / name).write_text(page)
