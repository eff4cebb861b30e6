"""The processor that code is generated for."""

import functools
from typing import Any, NamedTuple

import llvmlite.binding as llvm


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
