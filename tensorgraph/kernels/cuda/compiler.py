"""From a kernel's source to a cubin. With a warm cache, Numba is never imported."""

import functools
import importlib.metadata
import re
from pathlib import Path

from tensorgraph.kernels import cache
from tensorgraph.kernels.cuda.source import Source, users_in


@functools.cache
def _version() -> str:
    sources = [Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("compiler", "intrinsics", "source")]
    return cache.key(repr(sources), *map(importlib.metadata.version, ["numba", "numba-cuda", "cuda-core"]))


def link(ptx: str, capability: tuple[int, int]) -> bytes:
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


def compile_kernel(source: Source, capability: tuple[int, int]) -> list[bytes]:
    """The name of the entry, which differs from process to process, and the cubin."""
    if users_in(source.text):  # The source does not tell what their functions do.
        return _compiled(source, capability)
    if (found := cache.read(key := cache.key(_version(), repr(capability), repr(source)))) is None:
        cache.write(key, found := _compiled(source, capability))
    return found


def _compiled(source: Source, capability: tuple[int, int]) -> list[bytes]:
    from tensorgraph.kernels.cuda.intrinsics import compile_ptx

    ptx = compile_ptx(source, capability)
    [name] = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return [name.encode(), link(ptx, capability)]
