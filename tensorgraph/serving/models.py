"""Which versions of which models take requests.

A version is loaded, compiled and warmed before it replaces another, in one step of the event loop. A request keeps the
version that it started with, so the old one is freed when its last request ends. A broken one replaces nothing.
"""

import asyncio
import gc
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorgraph.formats import messages
from tensorgraph.graph import errors
from tensorgraph.savedmodel import layout
from tensorgraph.serving import calls, config
from tensorgraph.serving.admission import Pending, Request
from tensorgraph.serving.failures import brief, for_client, invalid, log, without_paths
from tensorgraph.serving.scheduler import Scheduler
from tensorgraph.serving.version import Version

REMEMBERED = 100  # Of a model's versions that have ended.
SETTLE_SECONDS = 0.25
WARMUP_SECONDS = 120  # For each request, which may have to be compiled for.


@dataclass
class Model:
    config: Any
    versions: dict[int, Version] = field(default_factory=dict)  # Those that are available, the highest first.
    states: dict[int, tuple[str, errors.OpError | None]] = field(default_factory=dict)  # Of the others too.
    stamps: dict[int, Any] = field(default_factory=dict)  # The files of each version when it was last tried.

    def number(self, number: int | None, label: str | None) -> int | None:
        if label is not None and label not in self.config.version_labels:
            raise errors.InvalidArgumentError(None, None, f"The model has no version label {brief(label)}.")
        return number if label is None else self.config.version_labels[label]


class Models:
    def __init__(self, flags: Any) -> None:
        self.flags, self.scheduler, self.by_name = flags, Scheduler(flags), dict[str, Model]()
        self.pending = Pending(flags.max_pending_requests, flags.rest_api_timeout_in_ms / 1000)
        self._changing = asyncio.Lock()
        self._loader = ThreadPoolExecutor(1, "load")  # Only one, since malloc keeps freed memory for each thread.

    def request(self, name: str, api: str, entrypoint: str) -> Request:
        return Request(self.pending, name if name in self.by_name else "", api, entrypoint)

    def _aside(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._loader, function, *args)

    def _model(self, name: str) -> Model:
        if name not in self.by_name:
            kind = errors.NotFoundError if name else errors.InvalidArgumentError
            raise kind(None, None, f"There is no model called {brief(name)}.")
        return self.by_name[name]

    def find(self, name: str, number: int | None, label: str | None) -> Version:
        model = self._model(name)
        number = model.number(number, label)
        found = next(iter(model.versions.values()), None) if number is None else model.versions.get(number)
        if found is None:
            which = "No version" if number is None else f"No version {number}"
            raise errors.NotFoundError(None, None, f"{which} of the model {name!r} is available.")
        return found

    def status(self, name: str, number: int | None, label: str | None) -> Any:
        model, reply = self._model(name), messages.serving("GetModelStatusResponse")()
        number = model.number(number, label)
        for known, (state, error) in sorted(model.states.items(), reverse=True):
            if number in (None, known):
                status = {"error_code": error.error_code, "error_message": error.message} if error else {}
                reply.model_version_status.add(version=known, state=state, status=status)
        if not reply.model_version_status:
            raise errors.NotFoundError(None, None, f"The model {name!r} has no such version.")
        return reply

    def available(self) -> list[tuple[str, int]]:
        return [(name, number) for name, model in self.by_name.items() for number in model.versions]

    def is_ready(self) -> bool:
        return all(model.versions for model in self.by_name.values())

    async def configure(self, server_config: Any, at_start: bool = False) -> None:
        """Serves exactly these models. Only at the start may one lack a version. After an error, all is as before.

        Later, the paths may be a client's, so an error tells nothing of what is there.
        """
        async with self._changing:
            models = {}
            for name, wanted in config.models_of(server_config).items():
                if at_start and not os.path.isdir(wanted.base_path):
                    raise invalid(f"The base path of the model {name!r}, {wanted.base_path}, is not a folder.")
                old = self.by_name.get(name, Model(None))
                if old.config is None or _base(old.config) != _base(wanted):
                    old = Model(None)  # Another folder's versions cannot stand in for these.
                model = models[name] = Model(wanted, old.versions, dict(old.states), dict(old.stamps))
                model.versions = (chosen := await self._chosen(model)) or old.versions
                if not (chosen or at_start or wanted == old.config):
                    raise errors.NotFoundError(None, None, f"No version of {name!r} can be loaded. See the log.")
                for label, number in wanted.version_labels.items():
                    if number not in model.versions and not self.flags.allow_version_labels_for_unavailable_models:
                        message = f"The label {label!r} names version {number} of {name!r}, which is not available."
                        raise errors.FailedPreconditionError(None, None, message)
            before, self.by_name = self.by_name, models
            for name in before | models:
                self._note_swap(before[name].versions if name in before else {}, models.get(name))

    async def refresh(self) -> None:
        """Looks at the folders again."""
        async with self._changing:
            for model in self.by_name.values():
                before, model.versions = model.versions, await self._chosen(model) or model.versions
                self._note_swap(before, model)

    def _note_swap(self, before: dict[int, Version], model: Model | None) -> None:
        after = model.versions if model else {}
        for number, version in before.items():
            if after.get(number) is not version:
                log.info("Unloading version %d of %r.", number, version.name)
                for seconds in (0.5, self.pending.seconds + 1):  # Traces have cycles, and requests may be under way.
                    asyncio.get_running_loop().call_later(seconds, gc.collect)
        for number, version in after.items():
            if before.get(number) is not version:
                log.info("Serving version %d of %r.", number, version.name)
        if model:
            model.states |= dict.fromkeys(before, ("END", None)) | dict.fromkeys(after, ("AVAILABLE", None))
            for number in sorted(model.states.keys() - after.keys())[:-REMEMBERED]:
                del model.states[number]

    async def _chosen(self, model: Model) -> dict[int, Version]:
        """The versions that the policy asks for, among those that can be loaded."""
        policy, chosen = model.config.model_version_policy, dict[int, Version]()
        folders = await self._aside(_folders, _base(model.config))
        if (kind := policy.WhichOneof("policy_choice")) == "specific":
            folders = {number: folder for number, folder in folders.items() if number in policy.specific.versions}
        most = len(folders) if kind in ("all", "specific") else policy.latest.num_versions or 1
        for number in sorted(folders, reverse=True):
            if len(chosen) < most and (version := await self._current(model, number, folders[number])):
                chosen[number] = version
        return chosen

    async def _current(self, model: Model, number: int, folder: Path) -> Version | None:
        """A version is tried again whenever its files have changed."""
        old, stamp = model.versions.get(number), await self._aside(_stamp, folder)
        if stamp == model.stamps.get(number) and (old or model.states.get(number, ("", None))[1]):
            return old
        model.stamps[number] = stamp
        if old is None:
            model.states[number] = "LOADING", None
        try:
            settled = asyncio.get_running_loop().time() + SETTLE_SECONDS * (folder / layout.ASSETS).exists()
            version = await self._aside(Version, model.config.name, number, folder, self.flags, self.scheduler.run)
            for call, request in await self._aside(calls.warmup_requests, version):
                await asyncio.wait_for(call(version, request), max(self.pending.seconds, WARMUP_SECONDS))
            await asyncio.sleep(settled - asyncio.get_running_loop().time())  # No checksum shows a half-copied asset.
            if stamp != await self._aside(_stamp, folder):
                raise errors.UnavailableError(None, None, "Its files are still being written.")
            return version
        except Exception as error:
            if isinstance(error, OSError | ValueError) and not isinstance(error, errors.OpError | TimeoutError):
                kind = errors.NotFoundError if isinstance(error, FileNotFoundError) else errors.UnknownError
                error = kind(None, None, str(error))
            problem = for_client(error)
            log.error("Version %d of %r cannot be loaded: %s", number, model.config.name, problem)
            if old is None:
                model.states[number] = "END", without_paths(problem, folder)
            return old


def _base(model_config: Any) -> Path:
    return Path(os.path.abspath(model_config.base_path))


def _folders(base: Path) -> dict[int, Path]:
    """The versions by number. A SavedModel with no version folders is version 1."""
    try:
        named = {int(x.name): x for x in sorted(base.iterdir()) if x.name.isdecimal()}
        found = {number: x for number, x in named.items() if number < 2**63 and x.is_dir()}
        return found or ({1: base} if (base / layout.MODEL).exists() else {})
    except (OSError, ValueError) as error:
        log.error("Cannot look for versions: %s", error)
        return {}


def _stamp(folder: Path) -> Any:
    """Something that differs once a file of a SavedModel has changed."""
    try:
        inside = [x for name in ("variables", layout.ASSETS, "assets.extra") for x in (folder / name).rglob("*")]
        return {x: (x.stat().st_size, x.stat().st_ctime_ns) for x in [folder / layout.MODEL, *inside]}
    except OSError as error:
        return str(error)
