"""The interface that users see: its names, and the header that declares them."""

import ctypes
from collections.abc import Sequence

from tensorgraph.graph.dtypes import DType
from tensorgraph.serving.aot.programs import Member, Program
from tensorgraph.serving.aot.text import identifiers, quoted

STATUSES = {  # Their numbers are their places, so a new one goes last.
    "OK": "Success.",
    "BAD_ARGUMENT": "A null pointer, or an input whose shape the signature does not take.",
    "CHECK_FAILED": "An op met a bad index, a zero divisor or sizes that do not agree.",
    "ASSERTION_FAILED": "An assertion of the model did not hold.",
    "OUT_OF_MEMORY": "The memory for a tensor or for the weights could not be had.",
    "FILE_ERROR": "A file could not be read or written.",
    "BAD_WEIGHTS": "The weights file is damaged, or is for another model.",
    "UNSUPPORTED_CPU": "This processor lacks instructions that the library was compiled for.",
}

_HEADER = """\
/* The model {name}, compiled by tensorgraph for {cpu}. Link with lib{name}.so.
 *
 * Arrays are dense, with the last axis varying fastest. A call only reads its inputs, and keeps no pointer to them.
 * It overwrites the struct for its outputs, with zeros if it fails. The arrays in that struct are then the caller's,
 * until the signature's `_free` function is given it.
 *
 * Any threads may call one instance at once. A call that updates variables has the instance to itself.
 */
#ifndef TENSORGRAPH_{name}_H
#define TENSORGRAPH_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef enum {{
{statuses}
}} {name}_status;

/* An instance, with variables and threads of its own. */
typedef struct {name}_model {name}_model;

/* Makes an instance from a weights file. A call uses up to `threads` threads, or for 0 one on each core. */
{name}_status {name}_create(const char *weights_path, int threads, {name}_model **model);

/* Ends an instance that no call is using, and its threads. Its outputs stay valid. Null is ignored. */
void {name}_destroy({name}_model *model);

/* Writes the variables as they are now to a weights file. An old file is replaced only by a whole new one. */
{name}_status {name}_save({name}_model *model, const char *weights_path);

/* The message of this thread's last failure. */
const char *{name}_error(void);
{signatures}
#ifdef __cplusplus
}}
#endif

#endif
"""


class Function:
    """A signature under its name in C."""

    def __init__(self, library: str, name: str, program: Program) -> None:
        self.name, self.program = name, program
        self.sides = {"inputs": program.inputs, "outputs": program.outputs}
        self.members = {side: identifiers(x.name for x in members) for side, members in self.sides.items()}
        parameters = [f"{library}_model *model"]
        parameters += [f"const {name}_inputs *inputs"] if program.inputs else []
        parameters += [f"{name}_outputs *outputs"] if program.outputs else []
        self.prototype = f"{library}_status {name}({', '.join(parameters)})"
        self.free = f"void {name}_free({name}_outputs *outputs)" if program.outputs else ""

    def declarations(self) -> str:
        updates = ", which updates variables" if self.program.writes else ""
        lines = ["", f"/* The signature {quoted(self.program.key)}{updates}. */"]
        for side, members in self.sides.items():
            fields = [_field(x, self.members[side][x.name], "const " * (side == "inputs")) for x in members]
            lines += ["typedef struct {", *fields, f"}} {self.name}_{side};"] if members else []
        return "\n".join([*lines, *(f"{line};" for line in (self.prototype, self.free) if line), ""])


def functions(library: str, programs: Sequence[Program]) -> list[Function]:
    def uses(word: str) -> list[str]:
        return [f"{library}_{word}{end}" for end in ("", "_inputs", "_outputs", "_free")]

    taken = [f"{library}_{word}" for word in ("create", "destroy", "save", "error", "status", "model")]
    words = identifiers([program.key for program in programs], taken, uses)
    for symbol in [*taken, *(use for word in words.values() for use in uses(word))]:
        if hasattr(ctypes.CDLL(None), symbol):
            raise ValueError(f"The C library already has a function called {symbol}. Choose another --name.")
    return [Function(library, f"{library}_{words[program.key]}", program) for program in programs]


def header(library: str, cpu: str, offered: Sequence[Function]) -> str:
    statuses = [
        f"    {library.upper()}_{name} = {k}, /* {meaning} */" for k, (name, meaning) in enumerate(STATUSES.items())
    ]
    signatures = "".join(function.declarations() for function in offered)
    return _HEADER.format(name=library, cpu=cpu, statuses="\n".join(statuses), signatures=signatures)


def _element(dtype: DType) -> str:
    """A complex number is two of these, and a half is its bits."""
    if dtype.is_integer or dtype.is_bool:
        return "bool" if dtype.is_bool else f"{dtype.name}_t"
    return {2: "uint16_t", 4: "float", 8: "double"}[dtype.real_dtype.size]


def _field(member: Member, name: str, qualifier: str) -> str:
    element, rank = _element(member.dtype), len(member.sizes)
    if rank:
        field = f"struct {{ {qualifier}{element} *data; int64_t shape[{rank}]; }} {name}"
    else:
        field = f"{element} {name}{'[2]' * member.dtype.is_complex}"
    return f"    {field}; /* {'' if name == member.name else quoted(member.name) + ': '}{member.type} */"
