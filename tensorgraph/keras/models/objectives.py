"""What `compile` makes of its losses and metrics: which belongs to which output, and under which name it is logged."""

import functools
from typing import Any

import tensorgraph as tf
from tensorgraph.keras import losses, metrics
from tensorgraph.keras.configs import converted, remade
from tensorgraph.training.replicas import unshared, unweighted


class Outputs:
    """The outputs of one batch, in a row. Labels, weights, losses and metrics go by their position or their name."""

    def __init__(self, y_pred: Any, names: list[str] | None) -> None:
        if isinstance(y_pred, dict):
            self.names, self.values = list(y_pred), list(y_pred.values())
        else:
            self.values = list(y_pred) if isinstance(y_pred, list | tuple) else [y_pred]
            self.names = names or [f"output_{k + 1}" for k in range(len(self.values))]

    def matched(self, role: str, given: Any, strict: bool = True) -> list[Any]:
        """One for each output. A single one serves them all."""
        if isinstance(given, dict) and (strict or given.keys() & self.names or len(self.names) > 1):
            if strict and (unknown := [key for key in given if key not in self.names]):
                raise ValueError(f"{role} names the output {unknown[0]!r}, but the outputs are {self.names}.")
            return [given.get(name) for name in self.names]
        if not isinstance(given, list | tuple) or (len(self.names) == 1 and len(given) != 1):
            return [given] * len(self.names)
        if len(given) != len(self.names):
            raise ValueError(f"{role} has {len(given)} entries, but the model has the outputs {self.names}.")
        return list(given)

    def rows(self, y_true: Any, sample_weight: Any) -> list[tuple[Any, Any, Any]]:
        return list(
            zip(self.matched("y", y_true, False), self.values, self.matched("sample_weight", sample_weight, False))
        )


def _as_loss(identifier: Any) -> Any:
    loss = losses.get(identifier)
    return loss if loss is None or isinstance(loss, losses.Loss) else losses.FunctionLoss(loss)


def _as_metric(identifier: Any, y_true: Any, y_pred: Any) -> Any:
    if identifier in ("accuracy", "acc", "crossentropy", "ce"):
        sparse = y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1
        kind = "binary" if y_pred.ndim == 1 or y_pred.shape[-1] == 1 else "sparse_" * sparse + "categorical"
        function = metrics.get(f"{kind}_{'accuracy' if identifier[0] == 'a' else 'crossentropy'}")
        return metrics.MeanMetricWrapper(function, identifier)
    metric = metrics.get(identifier)
    if isinstance(metric, metrics.Metric):
        metric.name = identifier if isinstance(identifier, str) else metric.name
        return metric
    return metrics.MeanMetricWrapper(metric, identifier if isinstance(identifier, str) else None)


class CompiledMetrics(metrics.Metric):
    """All the metrics that were given to `compile`, as one. They are made when the outputs are first seen."""

    def __init__(self, plain: Any, weighted: Any, output_names: list[str] | None) -> None:
        super().__init__(name="compile_metrics")
        for name in tf.nest.flatten([plain, weighted]):  # A misspelt one is reported at once.
            if isinstance(name, str) and name not in ("accuracy", "acc", "crossentropy", "ce"):
                metrics.deserialize(name)
        self._given, self._output_names = functools.partial(zip, (plain, weighted), (False, True)), output_names
        self._members: dict[str, tuple[int, Any, bool]] = {}  # By log name: the output, the metric, whether weighted.

    def _build(self, outputs: Outputs, rows: list[Any]) -> None:
        several = len(rows) > 1
        for given, weighted in self._given():
            if several and isinstance(given, list | tuple) and not any(map(tf.nest.is_nested, given)):
                given = given if len(given) == len(rows) else [given] * len(rows)
            for k, own in enumerate(outputs.matched("metrics", given)):
                for identifier in filter(None, tf.nest.flatten(own)):
                    metric = _as_metric(identifier, *rows[k][:2])
                    if any(metric is other for _, other, _ in self._members.values()):
                        metric = remade(metric)
                    name = f"{outputs.names[k]}_" * several + metric.name
                    if name in self._members:
                        name = f"weighted_{name}" if weighted else f"{name}_{len(self._members)}"
                    self._members[name] = k, metric, weighted
        if several:  # The order in which Keras's `evaluate` returns them.
            self._members = dict(sorted(self._members.items()))

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        outputs = Outputs(y_pred, self._output_names)
        rows = outputs.rows(y_true, sample_weight)
        if not self._members:
            with tf.init_scope():
                self._build(outputs, rows)
        for k, metric, weighted in self._members.values():
            y, predicted, weights = rows[k]
            options = {"sample_weight": weights} if weighted and weights is not None else {}
            with unshared():
                converted(metric.update_state)(y, predicted, **options)

    def result(self) -> dict[str, Any]:
        return {name: converted(metric.result)() for name, (_, metric, _) in self._members.items()}

    def reset_state(self) -> None:
        for _, metric, _ in self._members.values():
            metric.reset_state()


class MeanLoss(metrics.Mean):
    """It is given losses as a step has them, which under a strategy are the replicas' shares."""

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        super().update_state(unweighted(values), sample_weight)

    def add_batch(self, loss: Any, batch: Any) -> None:
        """A batch counts by its rows. Without any, the mean of its losses is NaN."""
        rows = tf.shape(next(x for x in tf.nest.flatten(batch) if x is not None))[0]
        super().update_state(tf.where(rows > 0, tf.reduce_mean(unweighted(loss)), 0), rows)


class Objectives:
    """A model's losses and metrics. They are not part of its checkpoints."""

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any, output_names: Any) -> None:
        self.config = {"loss": loss, "loss_weights": loss_weights, "metrics": plain, "weighted_metrics": weighted}
        self.losses, self.loss_weights = tf.nest.map_structure(_as_loss, loss), loss_weights
        self.output_names = output_names
        self.total = MeanLoss("loss")
        self.parts: dict[str, Any] = {}  # The mean loss of each output, if there are several.
        self.compiled = CompiledMetrics(plain, weighted, output_names) if plain or weighted else None

    @property
    def metrics(self) -> list[Any]:
        return [self.total, *self.parts.values(), *[self.compiled] * (self.compiled is not None)]

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Any]:
        """The weighted loss of each output that has one."""
        if self.losses is None:
            return []
        outputs, terms = Outputs(y_pred, self.output_names), []
        functions, factors = outputs.matched("loss", self.losses), outputs.matched("loss_weights", self.loss_weights)
        for name, loss, factor, row in zip(outputs.names, functions, factors, outputs.rows(y_true, sample_weight)):
            if loss is None:
                continue
            if row[0] is None:
                raise ValueError(f"The loss of the output {name!r} needs labels. Pass y, or batches that are (x, y).")
            value = loss(*row)
            if sum(other is not None for other in functions) > 1:
                if name not in self.parts:
                    self.parts[name] = MeanLoss(f"{name}_loss")
                self.parts[name].add_batch(value, row[0])
            terms.append(value if factor is None else value * tf.cast(factor, value.dtype))
        return terms
