"""The top-level graph of a SavedModel: all that a Session or TF Serving reads of it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorgraph.eager.variable import Variable
from tensorgraph.formats import messages, tensors
from tensorgraph.graph.dtypes import DType, resource, string
from tensorgraph.graph.shapes import TensorShape, TensorSpec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.savedmodel.attributes import FunctionName
from tensorgraph.savedmodel.exporting import Library
from tensorgraph.savedmodel.functiondefs import node_def
from tensorgraph.savedmodel.signatures import Signature
from tensorgraph.version import VERSION

SERVING, INIT_OP = "serve", "__saved_model_init_op"
GRAPH_VERSION = 2474  # That of TensorFlow 2.22, whose meaning of each op we write.


def _object(number: int) -> str:
    return f"object_{number}"


def _info(tensor: str, spec: TensorSpec) -> Any:
    shape = tensors.shape_to_proto(spec.shape)
    return messages.TensorInfo(name=tensor, dtype=spec.dtype.as_datatype_enum, tensor_shape=shape)


class ServingGraph:
    def __init__(self) -> None:
        info = {"tags": [SERVING], "meta_graph_version": f"tensorgraph {VERSION}"}
        self.message = messages.MetaGraphDef(meta_info_def=info)
        self._variables: list[tuple[str, str, DType]] = []  # The node, the key in the bundle, the dtype.
        self._initializers: list[str] = []
        self._names: set[str] = set()

    def _add(self, name: str, kind: str, *inputs: str, **attrs: Any) -> str:
        name = re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_./-]", ".", name)
        while name in self._names:
            name += "_"
        self._names.add(name)
        self.message.graph_def.node.append(node_def(name, kind, inputs, **attrs))
        return name

    def add_variable(self, number: int, variable: Variable, key: str) -> None:
        name = _object(number)
        self._add(name, "VarHandleOp", dtype=variable.dtype, shape=variable.shape, shared_name=name)
        self._variables.append((name, key, variable.dtype))

    def add_constant(self, number: int, tensor: Tensor) -> str:
        return self._add(_object(number), "Const", dtype=tensor.dtype, value=np.asarray(tensor._array))

    def add_asset(self, number: int, filename: str) -> int:
        """A loader feeds the path only while it initializes, so a variable keeps it. Returns the asset's index."""
        name, scalar = _object(number), {"dtype": string, "shape": TensorShape([])}
        path = self._add(f"{name}/path", "Placeholder", **scalar)
        handle = self._add(f"{name}/kept", "VarHandleOp", shared_name=name, **scalar)
        self._initializers.append(self._add(f"{name}/keep", "AssignVariableOp", handle, path, dtype=string))
        self._add(name, "ReadVariableOp", handle, dtype=string)
        self.message.asset_file_def.add(tensor_info={"name": f"{path}:0"}, filename=filename)
        return len(self.message.asset_file_def) - 1

    def add_table(self, number: int, kind: str, attrs: Mapping[str, Any], initializer: FunctionName) -> None:
        table = self._add(_object(number), kind, **attrs)
        call = "StatefulPartitionedCall"
        self._initializers.append(self._add(f"{table}/fill", call, table, f=initializer, Tin=[resource], Tout=[]))

    def add_signature(self, key: str, signature: Signature, function: str, bound: Mapping[int, DType]) -> None:
        definition, fed = self.message.signature_def[key], []
        # An estimator marks its signatures for the classify and regress APIs.
        definition.method_name = getattr(signature.concrete, "_method_name", None) or "tensorflow/serving/predict"
        for name, spec in signature.inputs.items():
            fed.append(self._add(f"{key}_{name}", "Placeholder", dtype=spec.dtype, shape=spec.shape))
            definition.inputs[name].CopyFrom(_info(f"{fed[-1]}:0", spec))
        call = self._add(
            "StatefulPartitionedCall",
            "StatefulPartitionedCall",
            *fed,
            *map(_object, bound),
            f=FunctionName(function),
            Tin=[*(spec.dtype for spec in signature.inputs.values()), *bound.values()],
            Tout=[spec.dtype for spec in signature.outputs.values()],
        )
        for k, (name, spec) in enumerate(signature.outputs.items()):
            definition.outputs[name].CopyFrom(_info(f"{call}:{k}", spec))

    def finish(self, library: Library) -> Any:
        """Adds the ops that fill the variables, and returns the MetaGraphDef."""
        prefix = self._add("saver_filename", "Placeholder", dtype=string, shape=TensorShape([]))
        assignments = []
        if self._variables:
            handles, keys, dtypes = zip(*self._variables)
            lists = [np.array(texts, object) for texts in ([key.encode() for key in keys], [b""] * len(keys))]
            names, slices = (self._add("restore/names", "Const", dtype=string, value=texts) for texts in lists)
            values = self._add("restore/values", "RestoreV2", prefix, names, slices, dtypes=dtypes)
            for k, (handle, dtype) in enumerate(zip(handles, dtypes)):
                assignments.append(self._add(f"restore/{k}", "AssignVariableOp", handle, f"{values}:{k}", dtype=dtype))
        if self._initializers:
            initialize = self._add("initialize", "NoOp", *[f"^{name}" for name in self._initializers])
            self.message.signature_def[INIT_OP].outputs[INIT_OP].name = initialize
        saver = self.message.saver_def
        saver.filename_tensor_name = saver.save_tensor_name = f"{prefix}:0"
        saver.restore_op_name = self._add("restore", "NoOp", *[f"^{name}" for name in assignments])
        saver.version = saver.V2
        self.message.graph_def.library.function.extend(library.functions.values())
        self.message.graph_def.versions.producer = GRAPH_VERSION
        return self.message
