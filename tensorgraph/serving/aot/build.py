"""`tensorgraph compile`."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorgraph.formats import files
from tensorgraph.graph.context import on_device
from tensorgraph.graph.errors import OpError
from tensorgraph.kernels import loader
from tensorgraph.kernels.cpu import runtime, target, threads
from tensorgraph.kernels.cpu.code import Module
from tensorgraph.kernels.cpu.program import emit_program
from tensorgraph.primitives.native import imports_of
from tensorgraph.savedmodel.load import load
from tensorgraph.savedmodel.signatures import working
from tensorgraph.serving.aot import glue, header, weights
from tensorgraph.serving.aot.programs import Program, Refused, Sizes, input_specs
from tensorgraph.serving.aot.text import identifier

_FLAGS = "-std=gnu11 -O2 -fno-strict-aliasing -fPIC -shared -pthread".split()
_SIZE = re.compile(r"\s*(?:(\?|-1|None|any)|([0-9]{1,18})|([A-Za-z]\w*))\s*", re.ASCII)


def compile_model(
    folder: Path,
    out: Path,
    name: str | None = None,
    keys: Sequence[str] = (),
    tags: Sequence[str] | None = None,
    cpu: str = "native",
    shapes: Sequence[str] = (),
) -> list[Path]:
    """Writes the header, the weights and the library into `out`, and gives their paths. On an error it writes none."""
    processor, compiler, chosen = target.named(cpu), _compiler(), dict(map(_shape, shapes))
    name = _default_name(folder) if name is None else name
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"The name must be a letter and then letters, digits or underscores, not {name!r}.")
    with on_device(None), loader.lock:
        model = load(folder, tags)
        programs = _programs(folder, getattr(model, "signatures", {}), keys, chosen)
        offered, names = header.functions(name, programs), weights.variable_names(model)
        objects = _objects(programs, processor)
    state = {x: names[x] for x in sorted({x for program in programs for x in program.variables}, key=names.__getitem__)}
    interface, tables = header.header(name, processor.cpu, offered), glue.Glue(name, processor, offered, state)
    sources = {"model.h": interface, "glue.c": tables.source, "numbers.h": glue.numbers()}
    sources["exports"] = f"{{ global: {name}_*; local: *; }};"
    inputs = {key: text.encode() for key, text in sources.items()} | objects | {"constants": tables.constants}
    written = {
        out / f"{name}.h": interface.encode(),
        out / f"{name}.weights": weights.pack({key: storage.array for storage, key in state.items()}),
        out / f"lib{name}.so": _link(compiler, f"lib{name}.so", inputs),
    }
    *others, last = written
    with files.replacement(last, [path.name for path in others]) as new:
        new.last.write(written[last])
        for path in others:
            with new.create(path) as stream:
                stream.write(written[path])
    return list(written)


def _default_name(folder: Path) -> str:
    """That of the folder, or of the one above a version's."""
    folder = Path(os.path.abspath(folder))
    return identifier(folder.parent.name if folder.name.isdecimal() else folder.name)


def _shape(option: str) -> tuple[str, Sizes]:
    name, _, text = option.rpartition("=")
    found = [_SIZE.fullmatch(size) for size in text.split(",")] if text else []
    if not name or not all(found):
        raise ValueError(f"--shape takes an input and its sizes, as in images=n,28,28,1, not {option!r}.")
    return name, [int(size[2]) if size[2] else size[3] for size in found if size]


def _programs(
    folder: Path, saved: Mapping[str, Any], keys: Sequence[str], shapes: Mapping[str, Sizes]
) -> list[Program]:
    if not saved or any(key not in saved for key in keys):
        missing = "".join(f" {key!r}" for key in keys if key not in saved)
        raise ValueError(f"{folder} has no signature{missing}. It has: {', '.join(map(repr, saved)) or 'none'}.")
    programs, problems, unused = [], [], set(shapes)
    for key in sorted(set(keys or saved)):
        try:
            function = working(saved[key])
            unused -= {spec.name for spec in input_specs(function)}
            programs.append(Program(key, function, shapes))
        except Refused as reason:
            problems.append(f"The signature {key!r} {reason}.")
        except OpError as error:
            problems.append(f"The signature {key!r} cannot be loaded: {error}")
    problems += [f"--shape names {name!r}, which no signature takes." for name in sorted(unused)]
    if problems:
        others = "".join(f" --signature {shlex.quote(repr(program.key)[1:-1])}" for program in programs)
        advice = [f"To compile the others, add{others}"] if programs and not unused else []
        raise ValueError("\n  ".join([f"{folder} was not compiled.", *problems, *advice]))
    return programs


def _objects(programs: Sequence[Program], processor: target.Target) -> dict[str, bytes]:
    runtime.define(module := Module(), [*loader.WITHOUT_PYTHON, runtime.drain, threads.stop])
    code = {"tgRuntime": loader.compile_program(module.text(), [], "tgRuntime", processor)}
    for k, program in enumerate(programs):
        text, routines = emit_program(program.graph, program.plan, processor)
        parts = code[f"tgProgram{k}"] = loader.compile_program(text, routines, f"tgProgram{k}", processor)
        if labels := ", ".join(function.label for function in imports_of(parts)):
            raise ValueError(f"The signature {program.key!r} calls code that only this process has: {labels}.")
    return {f"{symbol}-{k}.o": part for symbol, parts in code.items() for k, part in enumerate(parts)}


def _compiler() -> list[str]:
    command, *options = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if (found := shutil.which(command)) is None:
        raise ValueError(f"There is no C compiler called {command!r} to link with. Install one, or set CC.")
    return [os.path.abspath(found), *options]


def _link(compiler: Sequence[str], library: str, inputs: Mapping[str, Any]) -> bytes:
    """The C is compiled for any processor, so that it can say when the programs would not run."""
    own = {name: Path(__file__).with_name(name).read_bytes() for name in ("library.c", "library.h")}
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in (everything := {**own, **inputs}).items():
            Path(scratch, name).write_bytes(data)
        command = [*compiler, *_FLAGS, *(name for name in everything if name.endswith((".c", ".o"))), "-lm"]
        command += ["-o", library, f"-Wl,-soname,{library},--version-script,exports,-z,defs,-z,noexecstack"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ValueError(f"{compiler[0]} could not build {library}:\n{done.stderr}".rstrip())
        return Path(scratch, library).read_bytes()
