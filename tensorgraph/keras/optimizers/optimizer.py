"""What all optimizers share: hyperparameters in variables, slots, clipping, weight decay and averaging."""

import functools
import re
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.backend import automatic_name
from tensorgraph.keras.configs import Computed, Configurable, converted, is_ours, serialize
from tensorgraph.keras.initializers import Constant
from tensorgraph.keras.weights import assign_all, new_variable

_CLIPS = ("clipnorm", "clipvalue", "global_clipnorm")
_NUMBERS = {"weight_decay", *_CLIPS, "ema_momentum", "ema_overwrite_frequency", "loss_scale_factor"}
_SWITCHES = {"use_ema", "gradient_accumulation_steps", "nesterov", "amsgrad", "centered"}
# What Keras 2 called each slot in its checkpoints, and what it may be called here.
_OLD_SLOTS = {
    "m": ["momentum"], "v": ["velocity", "norm"], "vhat": ["velocity_hat"], "rms": ["velocity"],
    "mg": ["average_gradient"], "accum_grad": ["accumulated_grad"], "accum_var": ["accumulated_delta_var"],
}  # fmt: skip


def current_rate(optimizer: Any) -> Any:
    """The variable, or what the schedule or the function gives now."""
    rate = optimizer._learning_rate
    if not callable(rate):
        return rate
    return converted(rate)() if isinstance(rate, types.FunctionType) else converted(rate)(optimizer.iterations)


class Optimizer(Configurable, tf.Module):
    """The base class. A subclass overrides `update_step`, and `build` if it needs slots.

    Numeric hyperparameters are variables. Setting one assigns to it, so that compiled steps see the new value.
    """

    learning_rate: Any = Computed(0.001, current_rate)
    weight_decay: Any = None
    clipnorm: Any = None
    clipvalue: Any = None
    global_clipnorm: Any = None
    use_ema: bool = False
    ema_momentum: Any = 0.99
    ema_overwrite_frequency: Any = None
    loss_scale_factor: Any = None
    gradient_accumulation_steps: int | None = None
    name: Any = None

    _numbers: tuple[str, ...] = ()  # The subclass's own hyperparameters.
    _first_values: dict[str, float]  # Of the hyperparameters that are variables.
    _learning_rate: Any
    _traced = built = False

    def _setup(self) -> None:
        if sum(getattr(self, name) is not None for name in _CLIPS) > 1:
            raise ValueError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        self._name = self._scope_name = self.name = self.name or automatic_name(type(self).__name__)
        self._iterations = tf.Variable(0, trainable=False, name="iteration", dtype=tf.int64)
        # Checkpoints store this list by position. Nothing else holds the slots.
        self._variables = [v for v in (self._iterations, self._learning_rate) if tf.is_tensor(v)]
        self._slots: dict[Any, dict[str, int]] = {}  # For each variable seen, the positions of its slots.
        self._undecayed: tuple[set[Any], list[str]] = set(), []

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("lr", "alpha") and is_ours(type(self)):
            raise AttributeError(f"Setting {name} would do nothing. The hyperparameter is called learning_rate.")
        name = "_learning_rate" if name == "learning_rate" else name
        numeric = name in _NUMBERS or name in self._numbers or name == "_learning_rate"
        old = vars(self).get(name)
        if numeric and isinstance(old, tf.Variable) and not (value is None or callable(value)):
            old.assign(tf.cast(value, old.dtype))
            return
        if name == "_learning_rate" and old is not None:
            if self.built or not callable(value):
                raise TypeError("A learning rate cannot change to or from a schedule. Make a new optimizer.")
            self._variables = [variable for variable in self._variables if variable is not old]
        if self._traced and (numeric or name in _SWITCHES) and value != old and (value or old is not None):
            raise ValueError(
                f"{name} cannot be turned on or off once a step has been traced. Give the optimizer a "
                "value for it from the start, however small, and change that."
            )
        if numeric and not (value is None or callable(value) or (name == "momentum" and value == 0)):
            # In float64, 1 - beta keeps its digits.
            dtype = tf.float32 if name == "_learning_rate" else tf.float64
            shared = name == "_learning_rate" and isinstance(value, tf.Variable)
            value = value if shared else tf.Variable(tf.cast(value, dtype), trainable=False, name=name.strip("_"))
            if name != "_learning_rate":
                with tf.init_scope():
                    vars(self).setdefault("_first_values", {})[name] = float(value)
        super().__setattr__(name, value)

    def _hyperparameters(self) -> dict[str, Any]:
        return {name: v for name in vars(self).get("_first_values", ()) if tf.is_tensor(v := vars(self)[name])}

    def _trained(self) -> dict[str, Any]:
        """Keras reaches some weights by no other way. They go by position, so a model's own names come first."""
        return {"_trainable_variables": [key.deref() for key in vars(self).get("_slots", ())]}

    def _trackable_children(self) -> dict[str, Any]:
        """Keras saves no hyperparameter but the learning rate. We add those that changed, so that a run can resume."""
        numbers = self._hyperparameters()
        with tf.init_scope():
            changed = {f"_{name}": v for name, v in numbers.items() if float(v) != self._first_values[name]}
        return {name: value for name, value in vars(self).items() if name not in numbers} | changed | self._trained()

    def _optional_children(self) -> dict[str, Any]:
        keras_2 = {"iter": self._iterations, "learning_rate": self._learning_rate}
        return keras_2 | self._trained() | {f"_{name}": v for name, v in self._hyperparameters().items()}

    def _checkpoint_slot(self, variable: Any, name: str) -> Any:
        positions = self._slots.get(variable.ref(), {})
        return next((self._variables[positions[own]] for own in _OLD_SLOTS.get(name, [name]) if own in positions), None)

    @property
    def iterations(self) -> Any:
        """How many updates have been made."""
        steps = self.gradient_accumulation_steps
        return self._iterations // steps if steps else self._iterations

    @property
    def variables(self) -> Any:
        """The count of steps, the learning rate unless it is a schedule, and the slots."""
        return list(self._variables)

    def get_weights(self) -> list[np.ndarray]:
        """The values of `variables`."""
        return [variable.numpy() for variable in self._variables]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assigns to `variables`. The optimizer must have been built."""
        assign_all(self._variables, weights, f"The optimizer {self.name}")

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if hasattr(self._learning_rate, "get_config"):
            config["learning_rate"] = serialize(self._learning_rate)
        return config

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        """Spares these variables, and those in whose names one of these regular expressions is found."""
        if self.built:
            raise ValueError("Call exclude_from_weight_decay before the optimizer is built.")
        self._undecayed = {variable.ref() for variable in var_list or ()}, list(var_names or ())

    def build(self, variables: Sequence[Any]) -> None:
        """Makes the slots for these variables. The first step does so by itself."""
        known = len(self._variables), len(self._slots)
        for variable in variables:
            if tf.is_symbolic_tensor(variable.handle):
                tf.Variable(0)  # It stands for an argument. Making a variable has the function traced on the real one.
            self._slots.setdefault(variable.ref(), {})
        common = [["gradient_accumulator"]] * bool(self.gradient_accumulation_steps) + [["average"]] * self.use_ema
        for names in (*common, *self._slot_names()):
            for variable in variables:
                for name in names:
                    self._slot(variable, name)
        self.built = True
        if (len(self._variables), len(self._slots)) != known:
            self._announce()

    def _slot_names(self) -> list[list[str]]:
        """In groups. `variables` has a group's slots for one variable after another, and then the next group's."""
        return []

    def _slot(self, variable: Any, name: str) -> Any:
        positions = self._slots[variable.ref()]
        if name not in positions:
            start = self.initial_accumulator_value if name == "accumulator" else 0  # type: ignore[attr-defined]
            self.add_variable_from_reference(variable, name, Constant(start))
            positions[name] = len(self._variables) - 1
        return self._variables[positions[name]]

    def add_variable(self, shape: Any, initializer: Any = "zeros", dtype: Any = None, name: Any = None) -> Any:
        """A new variable that is part of the optimizer's state."""
        variable = new_variable(shape, initializer, dtype or tf.float32, trainable=False, name=name)
        self._variables.append(variable)
        return variable

    def add_variable_from_reference(self, reference_variable: Any, name: Any = None, initializer: Any = "zeros") -> Any:
        """A new slot, with the shape and dtype of a variable."""
        stem = getattr(reference_variable, "path", reference_variable.name).removesuffix(":0").replace("/", "_")
        with (reference_variable.distribute_strategy or tf.distribute.get_strategy()).scope():
            return self.add_variable(reference_variable.shape, initializer, reference_variable.dtype, f"{stem}_{name}")

    def _get_variable_index(self, variable: Any) -> int:
        """Keras documents this name, and the three below, for subclasses."""
        return list(self._slots).index(variable.ref())

    def assign(self, variable: Any, value: Any) -> None:
        variable.assign(value)

    def assign_add(self, variable: Any, value: Any) -> None:
        (variable.scatter_add if isinstance(value, tf.IndexedSlices) else variable.assign_add)(value)

    def assign_sub(self, variable: Any, value: Any) -> None:
        (variable.scatter_sub if isinstance(value, tf.IndexedSlices) else variable.assign_sub)(value)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Updates one variable. The gradient may be IndexedSlices."""
        raise NotImplementedError(f"{type(self).__name__} must define update_step(gradient, variable, learning_rate).")

    def scale_loss(self, loss: Any) -> Any:
        """The loss times `loss_scale_factor`, by which the gradients are divided again when they are applied."""
        return loss if self.loss_scale_factor is None else loss * tf.cast(self.loss_scale_factor, loss.dtype)

    def minimize(self, loss: Any, var_list: Any, tape: Any = None) -> None:
        """One step on `loss`, which is a function, or a tensor that `tape` has recorded."""
        if callable(loss):
            with tape or tf.GradientTape() as tape:
                loss = converted(loss)()
        elif tape is None:
            raise ValueError("minimize needs a function as its loss, or else the tape that recorded the loss.")
        variables = tf.nest.flatten(var_list() if callable(var_list) else var_list)
        self.apply_gradients(zip(tape.gradient(loss, variables, self.scale_loss(tf.ones_like(loss))), variables))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]]) -> Any:
        """One step, from pairs of a gradient and its variable. Returns the count of steps."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        """One step. By default the gradients are those of the variables that the optimizer was built for.

        Inside `strategy.run`, those of the replicas are added up first.
        """
        variables = [key.deref() for key in self._slots] if trainable_variables is None else list(trainable_variables)
        if len(grads) != len(variables):
            raise ValueError(f"There are {len(grads)} gradients for {len(variables)} variables.")
        if variables and all(gradient is None for gradient in grads):
            raise ValueError(f"No gradients provided for any variable: {[v.name for v in variables]}.")
        replica, strategy = tf.distribute.get_replica_context(), variables and variables[0].distribute_strategy
        if replica is not None and replica.num_replicas_in_sync > 1:
            replica.strategy._check_alike(variables)
            replica.merge_call(lambda strategy, xs: self._apply(strategy.reduce("SUM", xs), variables), (list(grads),))
        else:  # Outside strategy.run each worker has a gradient for a whole batch, and their weights must stay equal.
            self._apply(strategy._agreed(list(grads)) if strategy else grads, variables)

    def _apply(self, grads: Sequence[Any], variables: list[Any]) -> None:
        if not self.built:
            self.build(variables)
        Optimizer.build(self, variables)  # Some may be new.
        vars(self)["_traced"] = self._traced or tf.inside_function()
        pairs = [(_fitted(g, v), v) for g, v in zip(grads, variables) if g is not None]
        if self.loss_scale_factor is not None:
            pairs = [(_scaled(g, 1 / self.loss_scale_factor), v) for g, v in pairs]
        (self._accumulate if self.gradient_accumulation_steps else self._update)(pairs)
        self._iterations.assign_add(1)

    def _accumulate(self, pairs: list[tuple[Any, Any]]) -> None:
        steps = self.gradient_accumulation_steps or 1
        sums = [(self._slot(v, "gradient_accumulator").assign_add(g), v) for g, v in pairs]

        def update() -> None:
            self._update([(total / steps, v) for total, v in sums])
            for total, _ in sums:
                total.assign(tf.zeros_like(total))

        tf.cond((self._iterations + 1) % steps == 0, update, lambda: None)

    def _update(self, pairs: list[tuple[Any, Any]]) -> None:
        rate, update_step = tf.convert_to_tensor(self.learning_rate), converted(self.update_step)
        for gradient, (_, variable) in zip(self._clipped([g for g, _ in pairs]), pairs):
            like = functools.partial(tf.cast, dtype=variable.dtype)
            if self.weight_decay is not None and self._decays(variable):
                variable.assign_sub(variable * (like(self.weight_decay) * like(rate)))
            update_step(gradient, variable, like(rate))
            if self.use_ema:
                self._average(variable)
            if variable.constraint is not None:
                variable.assign(converted(variable.constraint)(variable))

    def _decays(self, variable: Any) -> bool:
        spared, patterns = self._undecayed
        name = variable.name.removesuffix(":0")
        return variable.ref() not in spared and not any(re.search(pattern, name) for pattern in patterns)

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.clipvalue is not None:
            limits = [tf.cast(self.clipvalue, g.dtype) for g in gradients]
            return [tf.clip_by_value(summed(g), -limit, limit) for g, limit in zip(gradients, limits)]
        if self.clipnorm is not None:
            return [_within_norm([g], self.clipnorm)[0] for g in gradients]
        return gradients if self.global_clipnorm is None else _within_norm(gradients, self.global_clipnorm)

    def _average(self, variable: Any) -> None:
        average = self._slot(variable, "average")
        momentum = tf.cast(tf.where(self.iterations == 0, tf.zeros([], tf.float64), self.ema_momentum), average.dtype)
        average.assign(momentum * average + (1 - momentum) * variable)
        if self.ema_overwrite_frequency is not None:
            due = tf.cast(self.iterations + 1, tf.float64) % self.ema_overwrite_frequency == 0
            variable.assign(tf.where(due, average, variable))

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        """With `use_ema`, gives the variables their averages. `fit` does so at its end."""
        for variable in var_list if self.use_ema and self._iterations > 0 else ():
            if variable.ref() in self._slots:
                variable.assign(self._slot(variable, "average"))


def summed(gradient: Any) -> Any:
    """The same gradient, in which no row is named twice."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


def _fitted(gradient: Any, variable: Any) -> Any:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(tf.cast(gradient.values, variable.dtype), gradient.indices, tf.shape(variable))
    gradient = tf.cast(gradient, variable.dtype)
    if not gradient.shape.is_compatible_with(variable.shape):
        raise ValueError(f"{variable.name} has shape {variable.shape}, but its gradient has shape {gradient.shape}.")
    return gradient


def _scaled(gradient: Any, factor: Any) -> Any:
    return tf.scalar_mul(tf.cast(factor, gradient.dtype), gradient)


def _within_norm(gradients: list[Any], limit: Any) -> list[Any]:
    gradients = list(map(summed, gradients))
    squares = [tf.reduce_sum(tf.square(getattr(g, "values", g))) for g in gradients]
    norm = tf.sqrt(tf.add_n([tf.cast(square, tf.float64) for square in squares]))
    return [_scaled(g, tf.minimum(limit / norm, 1)) for g in gradients]
