"""Builds a model's library, and calls it as a C program would: all that it knows comes from the header."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.cli import main

FULL = bool(os.environ.get("TENSORGRAPH_FULL_SWEEP"))  # Then a missing compiler is a failure.
needs_cc = pytest.mark.skipif(not (FULL or shutil.which("cc")), reason="there is no C compiler")
needs_cxx = pytest.mark.skipif(not (FULL or shutil.which("c++")), reason="there is no C++ compiler")
slow = pytest.mark.skipif(not FULL, reason="set TENSORGRAPH_FULL_SWEEP=1")

SCALARS = {"float": ctypes.c_float, "double": ctypes.c_double, "bool": ctypes.c_bool}
SCALARS |= {f"{u}int{n}_t": getattr(ctypes, f"c_{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)}
MEMBER = re.compile(r"(?:struct \{ .*shape\[(\d+)\]; \}|(\w+)) (\w+)(\[2\])?; /\* (?:\".*\": )?(\w+)\[")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def signature(function, **specs):
    """Each spec is a shape for float32, or a shape and a dtype."""
    specs = [tf.TensorSpec(*(x if type(x) is tuple else (x, tf.float32)), name) for name, x in specs.items()]
    return tf.function(function, specs)


def build(folder, root, signatures, *options, name="net"):
    tf.saved_model.save(root, folder / name, signatures)
    return compiled(folder / name, folder, *options, name=name)


def compiled(model, out, *options, name="net"):
    assert main(["compile", str(model), "--out", str(out), "--name", name, *options]) == 0
    return Library(out, name)


class Failed(Exception):
    """Its text is the status and the message."""


class Library:
    def __init__(self, folder, name):
        self.folder, self.name, self.weights = folder, name, folder / f"{name}.weights"
        self.header, self.code = (folder / f"{name}.h").read_text(), ctypes.CDLL(folder / f"lib{name}.so")
        self.statuses = {int(k): word for word, k in re.findall(rf"{name.upper()}_(\w+) = (\d+)", self.header)}
        self["error"].restype = ctypes.c_char_p
        self.structs = {
            key: _struct(MEMBER.findall(body))
            for body, key in re.findall(rf"typedef struct \{{\n(.*?)\n\}} {name}_(\w+);", self.header, re.DOTALL)
        }

    def __getitem__(self, function):
        return getattr(self.code, f"{self.name}_{function}")

    def check(self, status):
        if status:
            raise Failed(f"{self.statuses[status]}: {self['error']().decode()}")

    def create(self, weights=None, threads=2):
        return Instance(self, Path(weights or self.weights), threads)


def _struct(members):
    def member(rank, element, pair):
        if not rank:
            return SCALARS[element] * (2 if pair else 1)
        fields = [("data", ctypes.c_void_p), ("shape", ctypes.c_int64 * int(rank))]
        return type("Array", (ctypes.Structure,), {"_fields_": fields})

    fields = [(name, member(rank, element, pair)) for rank, element, name, pair, _ in members]
    dtypes = {name: tf.as_dtype(dtype).numpy for _, _, name, _, dtype in members}
    return type("Members", (ctypes.Structure,), {"_fields_": fields, "dtypes": dtypes})


class Instance:
    def __init__(self, library, weights, threads):
        self.library, self.handle = library, ctypes.c_void_p()
        library.check(library["create"](bytes(weights), threads, ctypes.byref(self.handle)))

    def __del__(self):
        self.library["destroy"](self.handle)

    def save(self, path):
        self.library.check(self.library["save"](self.handle, bytes(path)))
        return path

    def __call__(self, key, /, **arrays):
        structs = [kind() for side in ("inputs", "outputs") if (kind := self.library.structs.get(f"{key}_{side}"))]
        arrays = {name: np.array(x, structs[0].dtypes[name], order="C") for name, x in arrays.items()}
        for name, x in arrays.items():
            member = getattr(structs[0], name)
            if isinstance(member, ctypes.Array):
                ctypes.memmove(member, x.ctypes.data, x.nbytes)
            else:
                member.data, member.shape[:] = x.ctypes.data, x.shape
        self.library.check(self.library[key](self.handle, *map(ctypes.byref, structs)))
        if f"{key}_outputs" not in self.library.structs:
            return {}
        results = {name: _array(getattr(structs[-1], name), dtype) for name, dtype in structs[-1].dtypes.items()}
        self.library[f"{key}_free"](ctypes.byref(structs[-1]))
        return results


def _array(member, dtype):
    if isinstance(member, ctypes.Array):
        return np.frombuffer(bytes(member), dtype).reshape(())
    data = ctypes.string_at(member.data, int(np.prod(member.shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(member.shape)
