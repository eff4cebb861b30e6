"""An iterator's position as checkpoint values: JSON, and the tensors in its buffers as TensorProtos.

The names of stages and of the attributes of their states are stored, so they can never change once released.
"""

import collections
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorgraph.data.stages import Listed, Stage, State
from tensorgraph.data.structure import OBJECT
from tensorgraph.data.workers import Task
from tensorgraph.formats import messages
from tensorgraph.formats.tensors import from_proto, to_proto
from tensorgraph.graph import errors
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.tensor import EagerTensor, Handle

_ERRORS = {kind.error_code: kind for kind in errors.OpError.__subclasses__()}


def _outline(stage: Stage) -> list[str]:
    return [type(each).__name__ for each in stage.walk()]


def seeds_of(stage: Stage) -> list[Any]:
    return [vars(each)["seeds"] for each in stage.walk() if "seeds" in vars(each)]


def save(stage: Stage, at: State) -> dict[str, np.ndarray]:
    tensors: list[bytes] = []

    def plain(value: Any) -> Any:
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, State):
            return {"state": {name: plain(item) for name, item in vars(value).items() if name[0] != "_"}}
        if isinstance(value, Task):
            value.wait()
            error = value.error
            return {"task": [plain(value.result), error and [getattr(error, "error_code", 2), str(error)]]}
        if isinstance(value, Handle):
            if not isinstance(value._array, Listed):
                raise errors.UnimplementedError(
                    None, None, "Cannot save an iterator that holds datasets or TensorArrays in a buffer."
                )
            return {"window": plain(value._array.items)}
        if isinstance(value, EagerTensor):
            tensors.append(to_proto(value._array).SerializeToString())
            return {"tensor": len(tensors) - 1}
        if isinstance(value, dict):
            return {"dict": plain(value.items())}
        items = list(map(plain, value))
        return {"deque": items} if isinstance(value, collections.deque) else items

    saved = {"stages": _outline(stage), "at": plain(at)}
    saved["seeds"] = [[seeds.pair, seeds.passes] for seeds in seeds_of(stage)]
    return {"POSITION": np.array(json.dumps(saved).encode(), object), "TENSORS": np.array(tensors, object)}


def load(stage: Stage, values: Mapping[str, np.ndarray]) -> Callable[[], State]:
    """Checks saved values. The function that it returns sets the pipeline's seeds, and gives the position."""
    if set(values) != {"POSITION", "TENSORS"}:
        raise ValueError(f"The checkpoint has {list(values)}, which is not an iterator saved by tensorgraph.")

    def tensor(index: int) -> EagerTensor:
        array = from_proto(messages.parse(messages.TensorProto, values["TENSORS"][index], "A saved iterator"))
        return EagerTensor(array, as_dtype(array.dtype))

    def task(result: Any, error: Any) -> Task:
        return Task().finish(result, error and _ERRORS[error[0]](None, None, error[1]))

    makers: dict[str, Callable[[Any], Any]] = {
        "state": lambda fields: State(**{name: revive(item) for name, item in fields.items()}),
        "task": lambda parts: task(*revive(parts)),
        "window": lambda items: Handle(Listed(revive(items)), OBJECT),
        "tensor": tensor,
        "dict": lambda pairs: dict(revive(pairs)),
        "deque": lambda items: collections.deque(revive(items)),
    }

    def revive(value: Any) -> Any:
        if isinstance(value, dict):
            [(kind, content)] = value.items()
            return makers[kind](content)
        return list(map(revive, value)) if isinstance(value, list) else value

    try:
        saved = json.loads(values["POSITION"].item())
        stages, at, streams = saved["stages"], revive(saved["at"]), [(pair, n) for pair, n in saved["seeds"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise errors.DataLossError(None, None, f"The saved position of an iterator is damaged: {error!r}.") from None
    if stages != _outline(stage):
        raise ValueError(f"The iterator was saved from the stages {stages}, not {_outline(stage)}.")

    def apply() -> State:
        for seeds, (pair, passes) in zip(seeds_of(stage), streams):
            seeds.pair, seeds.passes = pair, passes
        return at

    return apply
