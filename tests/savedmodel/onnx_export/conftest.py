import os

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorgraph as tf


class File:
    """An exported file in ONNX Runtime. It takes and gives complex arrays where the file has pairs."""

    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session, self.graph = onnxruntime.InferenceSession(path, options), onnx.load(path).graph
        self.shapes = {x.name: x.shape for x in self.session.get_inputs() + self.session.get_outputs()}

    def __call__(self, *args, like=()):
        arrays = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in map(np.asarray, args)]
        results = self.session.run(None, {x.name: y for x, y in zip(self.session.get_inputs(), arrays, strict=True)})
        for k, dtype in enumerate(like):
            results[k] = results[k].view(dtype)[..., 0] if np.dtype(dtype).kind == "c" else results[k]
        return results

    def ops(self, graph=None):
        inner = [[x.g for x in node.attribute if x.HasField("g")] for node in (graph or self.graph).node]
        return [
            op
            for node, gs in zip((graph or self.graph).node, inner)
            for op in [node.op_type, *(op for g in gs for op in self.ops(g))]
        ]


@pytest.fixture
def exported(tmp_path, monkeypatch):
    def export(*args, **options):
        tf.onnx.export(args[0], tmp_path / "model.onnx", *args[1:], **options)
        return File(tmp_path / "model.onnx")

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return export
