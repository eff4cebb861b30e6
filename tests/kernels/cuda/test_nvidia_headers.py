"""Our signatures, constants and structures against the headers in NVIDIA's wheels, by way of the C compiler."""

import ctypes
import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tensorgraph.kernels.cuda.libraries import CUBLAS, CUDNN, DRIVER, Algorithm, C, ConditionalNode

WHEELS = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", [])
FOLDERS = [folder for root in WHEELS for folder in Path(root).glob("*/include")]
NEEDED = "cuda.h", "cublas_v2.h", "cudnn.h", "crt/host_defines.h"
pytestmark = pytest.mark.skipif(
    not shutil.which("cc") or not all(any((folder / name).exists() for folder in FOLDERS) for name in NEEDED),
    reason="It needs a C compiler, the cuda extra and cuda-toolkit[crt].",
)
HEAD = "".join(f"#include <{name}>\n" for name in ("stddef.h", *NEEDED[:3]))
KINDS = {"p": "IS_POINTER({0})", "i": "IS_INTEGER({0}, 4)", "u": "IS_INTEGER({0}, 4) && ({0}) -1 > 0"}
KINDS |= {"q": "IS_INTEGER({0}, 8) && ({0}) -1 < 0", "z": "IS_INTEGER({0}, 8) && ({0}) -1 > 0"}
MACROS = """
#define IS_POINTER(T) (__builtin_classify_type((T) 0) == __builtin_classify_type((void *) 0))
#define IS_INTEGER(T, size) (!IS_POINTER(T) && sizeof(T) == size && (T) 1 / 2 == 0)
"""


def cc(text, option):
    command = ["cc", option, "-w", "-xc", "-", *(f"-I{folder}" for folder in FOLDERS)]
    return subprocess.run(command, input=HEAD + text, capture_output=True, text=True)


def untrue(claims):
    """The compiler's errors, unless each is true."""
    return cc(MACROS + "\n".join(f'_Static_assert({claim}, "");' for claim in claims), "-fsyntax-only").stderr


def claims_about(signatures):
    declarations = " ".join(re.sub(r"(?m)^#.*", "", cc("", "-E").stdout).split())
    for name, letters in signatures.items():
        [(result, parameters)] = re.findall(
            rf"(\w+|const char ?\*) ?{name} ?\(([^()]*)\) ?;", declarations.replace("return " + name, "")
        )
        kinds = [
            re.sub(r"\w+$", "", parameter.strip()) for parameter in re.sub(r"(\w+)\[\]", r"*\1", parameters).split(",")
        ]
        ours = letters.replace(":", "") if ":" in letters else "i" + letters
        yield from (KINDS[letter].format(kind) for letter, kind in zip(ours, [result, *kinds], strict=True))


def test_signatures():
    assert untrue(claims_about(DRIVER | CUBLAS | CUDNN)) == ""


def test_constants():
    assert untrue(f"{name} == {value}" for name, value in C.__members__.items()) == ""


def test_structures():
    claims = [
        f"sizeof(CUgraphNodeParams) == {ctypes.sizeof(ConditionalNode)}",
        "offsetof(CUgraphNodeParams, type) == 0",
    ]
    for name in "handle", "type", "size", "phGraph_out", "ctx":
        field = getattr(ConditionalNode, name)
        claims.append(f"offsetof(CUgraphNodeParams, conditional.{name}) == {field.offset}")
        claims.append(f"sizeof(((CUgraphNodeParams *) 0)->conditional.{name}) == {field.size}")
    for kind in (f"cudnnConvolution{way}AlgoPerf_t" for way in ("Fwd", "BwdData", "BwdFilter")):
        claims.append(f"sizeof({kind}) == {ctypes.sizeof(Algorithm)}")
        claims += [f"offsetof({kind}, {name}) == {getattr(Algorithm, name).offset}" for name, _ in Algorithm._fields_]
    assert untrue(claims) == ""


@pytest.mark.parametrize("letters", ["pip", "zzp", "pzz", "pqp"])
def test_a_wrong_signature_is_caught(letters):
    assert "static assert" in untrue(claims_about({"cuMemAllocAsync": letters}))
