"""What one iteration does."""

import collections
import contextlib
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import tensorgraph as tf
from tensorgraph.training.classifier import call_on_batch
from tensorgraph.training.epochs import Epochs, as_arguments, is_endless
from tensorgraph.training.replicas import prepared, share
from tensorgraph.training.reporter import Step, by_name, strategy_for
from tensorgraph.training.serialization import Serializer, is_trackable
from tensorgraph.training.triggers import IntervalTrigger

if TYPE_CHECKING:
    from tensorgraph.training.trainer import Trainer

_is_trainable = operator.attrgetter("trainable")


class Updater:
    """The base of updaters. `update` takes one step, and keeps the four counters up to date."""

    iteration = 0
    epoch = 0  # How many passes are complete.
    progress = 0.0  # The part of the current pass that is done.
    is_new_epoch = False  # The last update has completed a pass.
    previous_epoch_detail = 0.0  # The trainer sets it before each update.
    _replicated_by: Any = None  # A strategy.

    @property
    def epoch_detail(self) -> float:
        """The epoch with its fraction."""
        return self.epoch + self.progress

    def update(self) -> None:
        raise NotImplementedError(f"The updater {type(self).__name__} must define update(self).")

    def connect_trainer(self, trainer: "Trainer") -> None:
        """Called when a trainer is made with this updater."""

    def finalize(self) -> None:
        """Called at the end of the run."""

    def serialize(self, serializer: Serializer) -> None:
        """Saves or loads the state."""
        for name in ("iteration", "epoch", "progress", "is_new_epoch", "previous_epoch_detail"):
            setattr(self, name, serializer(name, getattr(self, name)))


class StandardUpdater(Updater):
    """Takes a batch, and in one compiled step lowers the loss that `target` (or `loss_func`) gives for it.

    `dataset` is a Dataset or any other iterable of batches, and `converter(batch, device)` may change each in
    Python. The step trains the target's `trainable_variables`, or if it has none, all that the loss uses.
    For anything else, override `update_core`. The first three arguments may then be dicts.

    If it or its target was made in a strategy's scope, each replica gets its rows of a batch, for which the target
    gives a mean loss as usual.
    """

    def __init__(
        self,
        dataset: Iterable[Any] | dict[str, Iterable[Any]],
        optimizer: Any,
        target: Any = None,
        converter: Callable[..., Any] | None = None,
        device: str | None = None,
        loss_func: Callable[..., Any] | None = None,
    ) -> None:
        self._replicated_by = strategy_for([target, optimizer])
        self._iterators = {name: Epochs(prepared(self._replicated_by, each)) for name, each in by_name(dataset).items()}
        self._optimizers, self._targets = by_name(optimizer), by_name(target)
        self.converter, self.device, self.loss_func = converter, device, loss_func or self._targets.get("main")
        self._main = self._iterators.get("main") or next(iter(self._iterators.values()))
        self._is_standard = type(self).update_core is StandardUpdater.update_core
        if self._is_standard and not callable(self.loss_func):
            raise TypeError(f"The target must be callable and give a loss, as Classifier(model) does, not {target!r}.")
        if self._is_standard and not hasattr(self._optimizers.get("main"), "apply_gradients"):
            raise TypeError(f"Expected an optimizer, such as tf.optimizers.Adam(), but got {optimizer!r}.")
        self._step = self._new_step()
        self._sample: tuple[Any, ...] | None = None  # The first batch.
        self._used: list[tf.Variable] = []  # By the step, and whether each was trainable when that was traced.
        self._trainable: list[bool] = []

    def _new_step(self) -> Step:
        return Step(self._train, self._targets, self._replicated_by, self._main.dataset)

    def get_iterator(self, name: str) -> Epochs:
        """The endless iterator over the dataset of this name."""
        return self._iterators[name]

    def get_optimizer(self, name: str) -> Any:
        """The optimizer of this name. A single one is called `main`."""
        return self._optimizers[name]

    def get_all_optimizers(self) -> dict[str, Any]:
        return dict(self._optimizers)

    def connect_trainer(self, trainer: "Trainer") -> None:
        stop = trainer.stop_trigger
        if isinstance(stop, IntervalTrigger) and stop.unit == "epoch" and is_endless(self._main.dataset):
            raise ValueError("The dataset is endless, so no epoch would end. Leave out `repeat`, or count iterations.")
        for name, target in self._targets.items():
            trainer.reporter.add_observer(name, target)

    def update(self) -> None:
        self.update_core()
        main = self._main
        self.iteration += 1
        self.epoch, self.progress, self.is_new_epoch = main.epoch, main.progress, main.is_new_epoch

    def update_core(self) -> None:
        """Takes one step."""
        batch = self._main.peek()
        if self.converter is not None or type(batch) is not tuple:
            batch = as_arguments(batch, self.converter, self.device)
        if self._sample is None:
            self._sample = batch
        if [*map(_is_trainable, self._used)] != self._trainable:  # A layer has been frozen or thawed.
            self._step, self._used, self._trainable = self._new_step(), [], []
        if self.device is None:
            self._step(batch)
        else:
            with tf.device(self.device):
                self._step(batch)
        if not self._used:
            self._note_trainable()
        self._main.next()  # After the step, so that the batch which this reads is still in the cache for the next.

    def _note_trainable(self) -> None:
        self._used = self._step.variables()
        self._trainable = [*map(_is_trainable, self._used)]

    def _train(self, *batch: Any) -> None:
        with tf.GradientTape() as tape:
            loss = call_on_batch(self.loss_func, True, batch)  # type: ignore[arg-type]
        if not tf.is_tensor(loss):
            raise TypeError(f"The target must return its loss as a tensor, but it returned {loss!r}.")
        variables = getattr(self._targets.get("main"), "trainable_variables", ()) or tape.watched_variables()
        gradients = tape.gradient(loss, list(variables), self._replicated_by and share(loss.dtype))
        pairs = [(g, v) for g, v in zip(gradients, variables) if g is not None]
        if not pairs:
            raise ValueError("The loss depends on no trainable variable, so there is nothing to train.")
        self._optimizers["main"].apply_gradients(pairs)

    def _trace(self) -> Any:
        """The concrete function of the step. All variables exist once it does."""
        if self._sample is None:
            self._sample = as_arguments(self._main.peek(), self.converter, self.device)
        with tf.device(self.device) if self.device else contextlib.nullcontext():
            trace = self._step.trace(self._sample)
        if not self._used:
            self._note_trainable()
        return trace

    def _loose_variables(self) -> dict[str, tf.Variable]:
        """Those that the step reaches by other ways than the target and the optimizer, such as a closure."""
        owners = filter(is_trackable, [*self._targets.values(), *self._optimizers.values()])
        owned = {id(variable) for owner in owners for variable in getattr(owner, "variables", ())}
        found, counts = {}, collections.Counter[str]()
        for variable in self._trace().variables if self._is_standard else ():
            if id(variable) not in owned:
                name = variable.name.removesuffix(":0")
                found[f"{name}:{counts[name]}"] = variable
                counts[name] += 1
        return found

    def serialize(self, serializer: Serializer) -> None:
        super().serialize(serializer)
        groups = {"variables": self._loose_variables(), "targets": self._targets, "optimizers": self._optimizers}
        for kind, group in (groups | {"iterators": self._iterators}).items():
            for name, member in group.items():
                if is_trackable(member) or hasattr(member, "serialize"):
                    serializer[kind](name, member)
