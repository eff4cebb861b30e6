"""The C that is particular to a model: its public functions, and the tables of library.h that describe it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.ir import Node
from tensorgraph.kernels import settings
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.passes.boundary import is_array
from tensorgraph.passes.memory import byte_count
from tensorgraph.primitives.variables import Storage
from tensorgraph.serving.aot import weights
from tensorgraph.serving.aot.failures import failure_of
from tensorgraph.serving.aot.header import STATUSES, Function
from tensorgraph.serving.aot.text import quoted

# The extensions that GCC and Clang can both ask for, and under the names that LLVM has for them.
FEATURES = """sse3 ssse3 sse4.1 sse4.2 sse4a popcnt avx fma fma4 xop bmi bmi2 avx2 gfni avx512f avx512vl avx512bw
    avx512dq avx512cd avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq""".split()

_NULL = np.zeros(1, np.int64)  # The block of a captured string or table, which no native code reads.

_COMMON = """\
#include "library.h"
#include "model.h"

__asm__(".pushsection .rodata\\n.balign 64\\n.globl tgConstants\\ntgConstants: .incbin \\"constants\\"\\n.popsection");
const TgWeight tgWeights[] = {weights};
const int tgWeightCount = {count};

const char *tgMissingFeature(void) {{
{features}    return NULL;
}}

{name}_status {name}_create(const char *path, int threads, {name}_model **model) {{
    return tgCreate(path, threads, (void **)model);
}}
void {name}_destroy({name}_model *model) {{ tgDestroy(model); }}
{name}_status {name}_save({name}_model *model, const char *path) {{ return tgSave(model, path); }}
const char *{name}_error(void) {{ return tgError(); }}
"""


def numbers() -> str:
    """What library.c has to know of the run time and the file format."""
    words = "allocate release drain reset stop host poll threads".split()
    found: dict[str, Any] = {name.upper(): runtime.WORDS[name] for name in words}
    found |= {name: getattr(runtime, name) for name in "TABLE_WORDS REFERENCES EXTRA DIMS RAISED NO_MEMORY".split()}
    found |= {name: k for k, name in enumerate(STATUSES)}
    found |= {"MAGIC": quoted(weights.MAGIC), "VERSION": weights.VERSION, "ALIGNMENT": weights.ALIGNMENT}
    found["MOST_THREADS"] = settings.MOST_THREADS
    return "".join(f"#define {name} {value}\n" for name, value in found.items())


def _braced(*items: Any) -> str:
    return "{" + ", ".join(map(str, items or [0])) + "}"


def _array(kind: str, items: Iterable[Any]) -> str:
    return f"(const {kind}[]){_braced(*items)}"


class Glue:
    """`source` is the C. It includes `constants`, in which equal ones are stored once."""

    def __init__(self, name: str, target: Target, offered: Sequence[Function], state: Mapping[Storage, str]) -> None:
        self.constants = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._variables = {storage: k for k, storage in enumerate(state)}
        rows = [_braced(quoted(key), quoted(weights.type_of(x.array)), x.array.nbytes) for x, key in state.items()]
        features = [f'    if (!__builtin_cpu_supports("{x}")) return "{x}";\n' for x in FEATURES if target.has(x)]
        features[:0] = ["    __builtin_cpu_init();\n"] * bool(features)
        common = _COMMON.format(name=name, weights=_braced(*rows), count=len(rows), features="".join(features))
        self.source = "\n".join([common, *(line for k, x in enumerate(offered) for line in self._signature(k, x))])

    def _signature(self, number: int, function: Function) -> Iterator[str]:
        program, plan = function.program, function.program.plan
        arguments, result_bytes = self._arguments(function)
        returned = [value for value in dict.fromkeys(program.graph.outputs) if value not in plan.arguments]
        places = plan.arguments | {value: -1 - k for k, value in enumerate(returned)}
        given = {x.value: spec.dims for x, spec in zip(program.inputs, program.specs)}

        def tensors(side: str) -> Iterator[str]:
            for x in function.sides[side]:
                offset = f"offsetof({function.name}_{side}, {function.members[side][x.name]})"
                dims = _array("int64_t", given.get(x.value, x.sizes if x.value in plan.arguments else ()))
                yield _braced(quoted(x.name), quoted(x.type), offset, x.dtype.size, len(x.sizes), dims, places[x.value])

        fields = {
            "key": quoted(program.key),
            "program": f"tgProgram{number}",
            "inputCount": len(program.inputs),
            "outputCount": len(program.outputs),
            "argumentCount": len(arguments),
            "sizeCount": len(program.symbols),
            "writes": int(program.writes),
            "resultBytes": result_bytes,
            "structBytes": f"sizeof({function.name}_outputs)" if program.outputs else 0,
            "inputs": _array("TgTensor", tensors("inputs")),
            "outputs": _array("TgTensor", tensors("outputs")),
            "arguments": _array("TgArgument", arguments),
            "sites": _array("TgSite", map(_site, program.sites)),
        }
        signature = f"tgSignature{number}"
        yield f"TgEntry tgProgram{number};"
        yield f"static const TgSignature {signature} = {_braced(*(f'.{key} = {x}' for key, x in fields.items()))};"
        sides = ", ".join(side if members else "NULL" for side, members in function.sides.items())
        yield f"{function.prototype} {{ return tgCall(model, &{signature}, {sides}); }}"
        if function.free:
            yield f"{function.free} {{ tgFree(&{signature}, outputs); }}"

    def _arguments(self, function: Function) -> tuple[list[str], int]:
        """Where each argument of the program is, and the bytes that those for results take."""
        program, result_bytes = function.program, 0
        found = [("TgInput", k) for k in range(len(program.inputs))]
        for x in program.captured:
            if x.spec.is_variable and x._array in self._variables:
                found.append(("TgVariable", self._variables[x._array]))
            else:
                found.append(self._constant(x._array if is_array(x.spec) else _NULL))
        found += [("TgSize", k) for k in range(len(program.symbols))]
        for value in list(program.plan.arguments)[len(found) :]:
            if value.node and isinstance(constant := value.node.primitive, Constant):
                found.append(self._constant(constant.array))
            else:
                found.append(("TgResult", result_bytes))
                result_bytes += byte_count(value) + -byte_count(value) % weights.ALIGNMENT
        return [_braced(*argument) for argument in found], result_bytes

    def _constant(self, array: np.ndarray) -> tuple[str, int]:
        if (data := array.tobytes()) not in self._offsets:
            self._offsets[data] = len(self.constants)
            self.constants += weights.padded(data)
        return "TgConstant", self._offsets[data]


def _site(node: Node) -> str:
    failure = failure_of(node)
    if isinstance(node.primitive, Check):
        shown = [("'n'", 0, 0)] * (len(failure.texts) - 1)
    else:
        shown = [(f"'{x.dtype.kind}'", x.dtype.size, len(x.dims)) for x in node.args]
    pieces = [_braced(quoted(text), *value) for text, value in zip(failure.texts, [*shown, ("' '", 0, 0)])]
    return _braced(list(STATUSES).index(failure.status), _array("TgPiece", [*pieces, _braced()]))
