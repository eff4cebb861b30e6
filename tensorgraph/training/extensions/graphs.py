"""The graph of a reported value, in Graphviz's DOT language."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorgraph as tf
from tensorgraph.training.extension import Extension
from tensorgraph.training.extensions.logs import output, write
from tensorgraph.training.extensions.weights import weights
from tensorgraph.training.trainer import Trainer
from tensorgraph.training.triggers import OnceTrigger


class DumpGraph(Extension):
    """Writes the ops that lead to the key `root_name`, once. `out_name` is an older spelling of `filename`."""

    default_name = "dump_graph"

    def __init__(self, root_name: str = "main/loss", filename: str | None = None, *, out_name: str = "cg.dot") -> None:
        self._root, self._filename, self.trigger = root_name, filename or out_name, OnceTrigger()

    def __call__(self, trainer: Trainer) -> None:
        updater: Any = trainer.updater
        if not getattr(updater, "_is_standard", False):
            raise TypeError("dump_graph draws the step of a StandardUpdater. For a tf.function, use its `explain`.")
        step = updater._trace()
        if self._root not in (reported := dict(zip(updater._step.keys, step.structured_outputs))):
            raise ValueError(f"dump_graph reads {self._root!r}, but the step reports {', '.join(reported)}.")
        names = {id(variable.handle): variable.name.removesuffix(":0") for variable in step.variables}
        names |= {id(variable.handle): name for name, variable in weights(trainer).items()}
        captures = zip(reversed(step.graph.inputs), reversed(step.captured_inputs))
        labels = {id(inner): names.get(id(outer), "constant") for inner, outer in captures}
        text = "\n".join(["digraph {", *_statements(reported[self._root], self._root, labels), "}\n"])
        write(output(trainer, self._filename), text.encode())


def _statements(root: Any, key: str, labels: Mapping[int, str]) -> Iterator[str]:
    """A box for each op and an oval for each input, leaving out the scalar constants."""
    yield f"  root [label={_quoted(key)}, shape=doubleoctagon];\n  n0 -> root;"
    queue, numbers = [root], {id(root): 0}
    for number, value in enumerate(queue):
        node = value.node
        if node is not None and node.type == "ReadVariable":
            title, node = labels.get(id(node.args[0]), "variable"), None
        else:
            title = node.type if node else labels.get(id(value), "input")
        shape, color = ("box", "lightblue") if node else ("oval", "lightyellow")
        label = _quoted(title, f"{value.dtype.name} {value.shape}")
        yield f"  n{number} [label={label}, shape={shape}, style=filled, fillcolor={color}];"
        for source in filter(tf.is_symbolic_tensor, node.args if node else ()):
            if source.node is None or source.node.args or source.shape.rank:
                if id(source) not in numbers:
                    numbers[id(source)] = len(queue)
                    queue.append(source)
                yield f"  n{numbers[id(source)]} -> n{number};"


def _quoted(*lines: str) -> str:
    return '"' + r"\n".join(line.replace("\\", "\\\\").replace('"', r"\"") for line in lines) + '"'
