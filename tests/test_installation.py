"""`tensorgraph info` and `tensorgraph cache clear`."""

import os
import platform

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.cli import main
from tensorgraph.kernels import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGRAPH_CACHE_DIR", str(tmp_path / "my [cache]"))
    return tmp_path / "my [cache]"


def output(capsys, *words):
    assert main(words) == 0
    return capsys.readouterr().out


def test_info(folder, capsys):
    assert "0.00 MiB in 0 files" in output(capsys, "info") and not folder.exists()
    cache.write(cache.key("a"), [bytes(2**19)])
    text = output(capsys, "info")
    for fact in (
        tf.__version__,
        platform.python_version(),
        f"numpy {np.__version__}",
        str(folder),
        "0.50 MiB in 1 file",
    ):
        assert fact in text
    assert ("sse2" if platform.machine() == "x86_64" else "neon") in text and "CPU:0" in text and "\nGPU" in text


def test_clear_removes_our_files_alone(folder, capsys, monkeypatch):
    assert "0 files" in output(capsys, "cache", "clear")
    cache.write(cache.key("a"), [b"code"])
    monkeypatch.setattr(os, "replace", lambda *paths: None)  # As if the process had been killed.
    cache.write(cache.key("b"), [b"code"])
    others = [folder / name for name in ("notes.txt", "main.o", "tmp1234.o", "a" * 40, "a" * 40 + ".o.bak")]
    (inner := folder / ("b" * 40 + ".o")).mkdir()
    for path in (*others, inner / ("c" * 40 + ".o")):
        path.write_text("mine")
    (link := folder / ("d" * 40 + ".o")).symlink_to(others[0])
    assert f"in 2 files from {folder}" in output(capsys, "cache", "clear")
    assert set(folder.iterdir()) == {*others, inner, link} and len(list(inner.iterdir())) == 1
