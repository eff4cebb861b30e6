"""Loads the installed packages that extend us, the first time that one could matter."""

import functools
import os
import sys
import warnings
from typing import Any

from tensorgraph.graph.context import eagerly, on_device, using
from tensorgraph.version import VERSION

GROUP = "tensorgraph.plugins"
_begun = _done = False


class PluginWarning(UserWarning):
    """An installed plug-in was skipped."""


def load() -> None:
    global _begun, _done
    if _done or not _may_have_any():
        _done = True
        return
    from importlib import metadata

    from tensorgraph.kernels.loader import lock

    with lock:  # Other threads wait here, and a plug-in that runs ops passes.
        if not _begun:
            _begun = True
            try:
                chosen = os.environ.get("TENSORGRAPH_PLUGINS")
                for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
                    if chosen is None or entry.name in chosen.replace(",", " ").split():
                        _load(entry)
            finally:
                _done = True


@functools.cache
def _may_have_any() -> bool:
    """Takes about a millisecond, where importing `importlib.metadata` and asking it take dozens."""
    for folder in sys.path:
        for name in os.listdir(folder or ".") if os.access(f"{folder or '.'}/.", os.R_OK) else ():
            if name.endswith("-info") and os.access(path := os.path.join(folder, name, "entry_points.txt"), os.R_OK):
                with open(path, "rb") as file:
                    if GROUP.encode() in file.read():
                        return True
    return False


def _load(entry: Any) -> None:
    """It replaces nothing that has the same name. If it fails, all that it has registered is taken back."""
    from tensorgraph.kernels import registry, scheduling

    tables: list[dict[Any, Any]] = [registry.KERNELS, registry.OPS, scheduling.SCHEDULERS]
    before, scheduler = [dict(table) for table in tables], scheduling.get_scheduler()
    try:
        if (problem := next(filter(None, map(unmet, entry.dist.requires or ())), None)) is None:
            with eagerly(), using(source=None, interpreting=False), on_device(None):
                if callable(loaded := entry.load()):
                    loaded()
    except (Exception, SystemExit) as error:
        problem = f"it raised {type(error).__name__}: {error}"
    for table, contents in zip(tables, before):
        if problem is not None:
            table.clear()
        table.update(contents)
    registry.changed()
    if problem is not None:
        scheduling.set_scheduler(scheduler)
        package = f"{entry.dist.name} {entry.dist.version}"
        warnings.warn(f"The plug-in {entry.name!r} of {package} is skipped: {problem}", PluginWarning, stacklevel=2)


def unmet(text: str) -> str | None:
    """Why a requirement, written as for pip, does not hold here."""
    from importlib import metadata

    from packaging.requirements import Requirement

    wanted = Requirement(text)
    if wanted.marker is not None and not wanted.marker.evaluate({"extra": ""}):
        return None
    try:
        found = VERSION if wanted.name.lower() == "tensorgraph" else metadata.version(wanted.name)
    except metadata.PackageNotFoundError:
        return f"it needs {wanted.name}, which is not installed"
    fits = wanted.specifier.contains(found, prereleases=True)
    return None if fits else f"it needs {wanted.name}{wanted.specifier}, but {found} is installed"
