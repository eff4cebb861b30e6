"""The table that `Model.summary` prints."""

import math
from collections.abc import Iterator
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.layers.layer import shapes_of


def summary(
    model: Any,
    line_length: int | None = None,
    positions: Any = None,
    print_fn: Any = None,
    expand_nested: bool = False,
    show_trainable: bool = False,
) -> None:
    """Prints each layer's output shape and number of weights. The columns are as wide as they need to be."""
    titles = ["Layer (type)", "Output Shape", "Param #", "Connected to", "Trainable"]
    calls = model._wiring.calls if model._wiring else []
    branches = any(len(call.inputs) > 1 for call in calls) or (calls and len(model.inputs + model.outputs) > 2)
    columns = [0, 1, 2, *[3] * bool(branches), *[4] * show_trainable]
    rows = [[row[k] for k in columns] for row in (titles, *_rows(model, expand_nested, ""))]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(
            cell.rjust(width) if k == 2 else cell.ljust(width) for k, (cell, width) in enumerate(zip(row, widths))
        )
        for row in rows
    ]
    rule = "─" * max(len(lines[0]), line_length or 0)
    kinds = {"Total": model.weights, "Trainable": model.trainable_weights, "Non-trainable": model.non_trainable_weights}
    totals = [f"{kind} params: {_count(weights):,} ({_size(weights)})" for kind, weights in kinds.items()]
    for line in (f'Model: "{model.name}"', rule, lines[0], rule, *lines[1:], rule, *totals):
        (print_fn or print)(line.rstrip())


def _rows(model: Any, expand: bool, indent: str) -> Iterator[list[str]]:
    graph = model._wiring
    for layer in model.layers:
        calls = [call for call in graph.calls if call.layer is layer] if graph else []
        shape = shapes_of(calls[0].outputs) if calls else layer._output_shape
        sources = ", ".join(graph.origin(x).layer.name for call in calls for x in call.inputs)
        count = f"{_count(layer.weights):,}" + " (unbuilt)" * (not layer.built)
        trainable = "NY"[layer.trainable] if layer.weights else "-"
        yield [f"{indent}{layer.name} ({type(layer).__name__})", str(shape or "?"), count, sources or "-", trainable]
        if expand and hasattr(layer, "layers"):
            yield from _rows(layer, expand, indent + "  ")


def _count(weights: list[Any]) -> int:
    return sum(math.prod(variable.shape) for variable in weights)


def _size(weights: list[Any]) -> str:
    size = sum(_count([variable]) * tf.as_dtype(variable.dtype).size for variable in weights)
    power = min(int(math.log(max(size, 1), 1024)), 3)
    return f"{size / 1024**power:.2f} {['B', 'KB', 'MB', 'GB'][power]}"
