"""The processor that code is generated for."""

import functools
from typing import Any, NamedTuple

import llvmlite.binding as llvm

# What each level of the x86-64 psABI adds to those before it.
LEVELS = {
    "x86-64": "sse sse2",
    "x86-64-v2": "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.has("avx512f") or not self.triple.startswith("x86") else 16

    def machine(self, effort: int = 2) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=effort, reloc="pic", codemodel="small")


@functools.cache
def host() -> Target:
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def named(cpu: str) -> Target:
    """This processor for "native", or else what all those of a level have."""
    levels = list(LEVELS) if host().triple.startswith("x86_64") else []
    if cpu == "native":
        return host()
    if cpu not in levels:
        raise ValueError(f"The CPU must be one of {', '.join(['native', *levels])}, not {cpu!r}.")
    features = [f"+{name}" for level in levels[: levels.index(cpu) + 1] for name in LEVELS[level].split()]
    return Target(host().triple, cpu, ",".join(features))
