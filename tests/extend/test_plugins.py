"""Packages that extend us through entry points. The example in `examples/plugin` has tests of its own."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import ctypes
import tensorgraph as tf

@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_float)] * 3)
def constant(a, b, out):
    out[0] = {priority}
    return 0

def register():
    tf.extend.register_kernel("matmul", constant, name=__name__, priority={priority}, dtypes=tf.float32)
    tf.extend.scalar_op(lambda x: x, name=__name__)
    tf.extend.register_scheduler(__name__, lambda tasks, threads: tasks)
"""
CHOOSE_AND_FAIL = "    tf.config.threading.set_scheduler(__name__)\n    raise OSError('no card')"
# The module, what the package requires, and why it is skipped.
PLUGINS = {
    "good": (KERNEL.format(priority=7), ["tensorgraph>=0.2", "nothing; extra == 'test'"], None),
    "halfway": (KERNEL.format(priority=8) + CHOOSE_AND_FAIL, [], "it raised OSError: no card"),
    "newer": (KERNEL.format(priority=9), ["tensorgraph>=99"], "it needs tensorgraph>=99, but 0."),
    "needy": (KERNEL.format(priority=9), ["no-such-library"], "it needs no-such-library, which is not installed"),
    "unimportable": ("import no_such_module", [], "it raised ModuleNotFoundError: No module named 'no_such_module'"),
    "quitter": ("raise SystemExit(3)", [], "it raised SystemExit: 3"),
}
FIRST_MATMUL = "import sys, tensorgraph as tf; print(float((tf.ones([1, 2]) @ tf.ones([2, 1]))[0, 0]))\n"


@pytest.fixture
def installed(tmp_path):
    for name, (module, requirements, _) in PLUGINS.items():
        (tmp_path / f"{name}.py").write_text(module)
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {text}" for text in requirements)]
        (info / "METADATA").write_text("\n".join(lines))
        (info / "entry_points.txt").write_text(f"[tensorgraph.plugins]\n{name} = {name}:register\n")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


def python(script, settings):
    settings = {name: value for name, value in os.environ.items() if name != "TENSORGRAPH_PLUGINS"} | settings
    done = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), done.stderr


def test_the_first_matmul_finds_them_and_a_bad_one_is_skipped_whole(installed):
    script = """
from tensorgraph.kernels import registry, scheduling
print(*registry.OPS, *scheduling.SCHEDULERS, scheduling.get_scheduler(), "newer" in sys.modules)
"""
    printed, warnings = python(FIRST_MATMUL + script, installed)
    assert printed == ["7.0", "good sequential parallel good parallel False"]
    for name, (_, _, reason) in PLUGINS.items():
        warning = f"PluginWarning: The plug-in '{name}' of {name} 1.0 is skipped: {reason or ''}"
        assert (warning in warnings) == bool(reason)


def test_they_can_be_turned_off(installed):
    assert python(FIRST_MATMUL, installed | {"TENSORGRAPH_PLUGINS": ""}) == (["2.0"], "")


def test_with_none_installed_nothing_heavy_is_imported_and_matmul_goes_straight_to_numpy():
    script = """
sys.modules["tensorgraph.primitives.matmul"].MatMul.execute = None
tf.matmul(tf.ones([3, 3]), tf.ones([3, 3]))
print([name for name in ("importlib.metadata", "packaging", "llvmlite", "tensorgraph.extend") if name in sys.modules])
"""
    assert python(FIRST_MATMUL + script, {}) == (["2.0", "[]"], "")


def test_info_lists_them_without_loading_them(installed):
    printed, warnings = python("from tensorgraph.cli import main; main(['info'])", installed)
    assert any(line.startswith("Plug-ins") and "good = good:register" in line for line in printed) and not warnings
