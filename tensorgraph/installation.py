"""`tensorgraph info` and `tensorgraph cache clear`."""

import contextlib
import os
import platform
import sys
import textwrap
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

from tensorgraph.eager import devices
from tensorgraph.graph.context import PACKAGE
from tensorgraph.kernels import cache, plugins, settings
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.inspection.text import counted, printable
from tensorgraph.version import VERSION

REQUIRED = "numpy numba llvmlite protobuf ml_dtypes".split()
OPTIONAL = "numba-cuda grpcio uvicorn onnx mpi4py matplotlib".split()


def describe() -> None:
    cpu, gpus = target.host(), devices.get_visible_devices("GPU")
    threads, limit = counted(settings.threads_wanted(), "thread"), cache.LIMIT_BYTES // 2**20
    rows = [
        ("tensorgraph", f"{VERSION} in {Path(PACKAGE)}"),
        ("Python", f"{platform.python_version()} at {sys.executable}"),
        ("System", platform.platform()),
        ("Libraries", ", ".join([*_versions(REQUIRED), "LLVM " + ".".join(map(str, llvm.llvm_version_info))])),
        ("For extras", ", ".join(_versions(OPTIONAL)) or "none"),
        ("Plug-ins", ", ".join(f"{x.name} = {x.value}" for x in metadata.entry_points(group=plugins.GROUP)) or "none"),
        ("CPU:0", f"{cpu.cpu} ({cpu.triple}), {threads}, {8 * cpu.vector_bytes}-bit vectors"),
        ("CPU features", " ".join(sorted(name[1:] for name in cpu.features.split(",") if name.startswith("+")))),
        *[(f"GPU:{k}", _gpu(**devices.get_device_details(gpu))) for k, gpu in enumerate(gpus)],
        *[("GPU", "none." + devices._why_not)] * (not gpus),
        ("Code cache", str(cache.directory().absolute())),
        ("Cache size", f"{_amount(cache.entries())}, of at most {limit} MiB"),
    ]
    for name, value in rows:
        lines = textwrap.wrap(value, 100) if name == "CPU features" else [printable(value)]
        print(f"{name:<14}" + ("\n" + " " * 14).join(lines))


def clear_cache() -> None:
    for path in (files := cache.entries()):
        path.unlink(missing_ok=True)
    print(f"Removed {_amount(files)} from {printable(str(cache.directory().absolute()))}")


def _versions(names: list[str]) -> Iterator[str]:
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(name)}"


def _gpu(device_name: str, compute_capability: tuple[int, int]) -> str:
    return "{}, compute capability {}.{}".format(device_name, *compute_capability)


def _amount(files: Mapping[Path, os.stat_result]) -> str:
    return f"{sum(status.st_size for status in files.values()) / 2**20:.2f} MiB in {counted(len(files), 'file')}"
