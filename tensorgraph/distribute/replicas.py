"""Runs a function in each replica of this process, and lets the replicas meet in `merge_call`.

The first runs on the caller's thread, and each of the others on a thread of its own. They take turns, so Python
runs in one order every time, and in a trace they all add to the same graph.
"""

import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.distribute.values import ReduceOp, regroup, select
from tensorgraph.eager.devices import GPUS
from tensorgraph.eager.replicas import Place, at
from tensorgraph.function.trace import Trace, converted
from tensorgraph.graph import nest
from tensorgraph.graph.basics import dims
from tensorgraph.graph.context import on_device, state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.custom import CustomGradient
from tensorgraph.primitives.devices import MoveTo
from tensorgraph.primitives.reductions import reduce

_team = contextvars.ContextVar["Team"]("team")


class ReplicaContext(Place):
    """What a function that `strategy.run` calls can know of its replica, and how it reaches the others."""

    index: int

    def __init__(self, strategy: Any, index: int, role: str = "run") -> None:
        super().__init__(strategy)
        self.index, self.number = index, strategy._numbers[index]
        self.num_replicas_in_sync: int = strategy.num_replicas_in_sync
        # In "fit", metrics give their results for all replicas. In "mean", losses are as if there were no others.
        self._role = role

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """The number of this replica among those of all workers."""
        return convert(self.number, int32)

    @property
    def devices(self) -> tuple[str]:
        return (self.strategy.extended.worker_devices[self.index],)

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Waits for the replicas of this process, and calls `merge_fn(strategy, *args, **kwargs)` once, across them."""
        if (team := _team.get(None)) is None or team.strategy is not self.strategy:
            team = Team(self.strategy)  # The default strategy, or a gradient that is taken after `run`.
        return team.meet(self.index, merge_fn, (tuple(args), kwargs or {}))

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """The sum or the mean over all replicas, for each tensor of a structure. It has a gradient."""
        leaves, tree = nest.split(value)
        leaves = [x if x is None or hasattr(x, "indices") else convert(x) for x in leaves]
        with using(recorders=()):
            totals = self.merge_call(lambda strategy, xs: strategy.reduce(reduce_op, xs, None), (leaves,))
        return tree.build(self._linked(totals, leaves, lambda *cotangents: self.all_reduce(reduce_op, cotangents)))

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """The values of all replicas joined along an axis, for each tensor of a structure. It has a gradient."""

        def gathered(leaf: Any) -> Tensor:
            def backward(cotangent: Tensor, x: Tensor) -> list[Tensor]:
                counts = self.all_gather(views.reshape(convert(count := dims(x)[axis]), [1]), 0)
                start = reduce("add", slicing.slice_axis(counts, 0, 0, self.number))
                return [slicing.slice_axis(self.all_reduce("SUM", cotangent), axis, start, count)]

            x = convert(leaf)
            with using(recorders=()):
                whole = self.merge_call(lambda strategy, x: strategy.gather(x, axis), (x,))
            return self._linked([whole], [x], backward, x)[0]

        return nest.map_structure(gathered, value)

    def _linked(self, results: list[Any], inputs: list[Any], backward: Any, *needed: Tensor) -> list[Any]:
        """Each replica has its own tape, and their backward passes meet where their forward ones did."""
        floats = [k for k, x in enumerate(inputs) if isinstance(x, Tensor) and x.spec.differentiable]
        if floats and (state.recorders or state.builder):
            ys, xs = [results[k] for k in floats], [inputs[k] for k in floats]
            linked = dict(zip(floats, CustomGradient(backward, len(ys), len(xs))(*ys, *xs, *needed)))
            return [linked.get(k, y) for k, y in enumerate(results)]
        return results

    def _all_get_here(self) -> bool:
        """Whether the other replicas are sure to come to this point, so that the library may wait for them."""
        if self.num_replicas_in_sync == 1:
            return False
        builder, team = state.builder, _team.get()
        while len(self.strategy._numbers) == 1 and builder is not team.builder and isinstance(builder, Trace):
            builder = builder.parent
        return builder is team.builder

    def _replicas(self) -> int:
        return 1 if self._role == "mean" else self.num_replicas_in_sync

    def _unshared(self) -> contextlib.AbstractContextManager[None]:
        return at(self.strategy._contexts("mean")[self.index])

    def _total(self, count: Any) -> Any:
        if self._replicas() == 1:
            return count
        return self.all_reduce("SUM", count) if self._all_get_here() else count * self.num_replicas_in_sync


def note_device() -> None:
    """Tells the trace that its next nodes are for the current device."""
    if state.builder is not None and GPUS:
        MoveTo(state.device)()


class _Abandoned(BaseException):
    """Ends a replica because another has failed."""


class _Replica(threading.Thread):
    """It runs only while the caller's thread waits in `resume`."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self._work, self._context = work, contextvars.copy_context()
        self._inbox, self._outbox = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        self.answer: Any = None
        self.start()

    def run(self) -> None:
        try:
            self._wait()
            self._outbox.put(("returned", self._context.run(self._work)))
        except BaseException as error:
            self._outbox.put(("raised", error))

    def _wait(self) -> None:
        if not self._inbox.get():
            raise _Abandoned

    def pause(self, arguments: Any) -> Any:
        self._outbox.put(("waits", arguments))
        self._wait()
        return self.answer

    def resume(self, expected: str) -> Any:
        self._inbox.put(True)
        outcome, value = self._outbox.get()
        if outcome == "raised":
            raise value
        if outcome != expected:
            raise RuntimeError("The replicas have made different numbers of calls to merge_call or all_reduce.")
        return value

    def end(self) -> None:
        self._inbox.put(False)
        self.join()


class Team:
    """One call of `strategy.run`."""

    def __init__(self, strategy: Any) -> None:
        self.strategy, self.builder, self._device = strategy, state.builder, state.device
        self._handlers = {x: getattr(state, x) for x in ("builder", "recorders", "interpreting", "trace_context")}
        self._others: list[_Replica] = []

    def run(self, contexts: Sequence[ReplicaContext], fn: Callable[..., Any], arguments: Any) -> Any:
        def work(context: ReplicaContext) -> Any:
            args, kwargs = select(arguments, context.index)
            with (
                on_device(self._device),
                using(**self._handlers),
                self.strategy._on_device(context.index),
                at(context),
            ):
                return converted(fn)(*args, **kwargs)

        with contextlib.ExitStack() as stack:
            stack.callback(_team.reset, _team.set(self))
            for context in contexts[1:]:
                self._others.append(_Replica(lambda context=context: work(context)))  # type: ignore[misc]
                stack.callback(self._others[-1].end)
            return regroup([work(contexts[0]), *(other.resume("returned") for other in self._others)])

    def meet(self, index: int, merge_fn: Callable[..., Any], arguments: Any) -> Any:
        if len(self._others) + 1 < len(self.strategy._numbers):
            raise RuntimeError("merge_call and all_reduce, and their gradients, work only inside strategy.run.")
        if self._others and state.builder is not self.builder:
            raise RuntimeError(
                "The replicas of one process cannot meet inside a branch, a loop or a nested tf.function, as they "
                "do in merge_call, all_reduce and apply_gradients. Move that out, or put tf.function around "
                "strategy.run and take it off the inner function."
            )
        if index:
            answer = self._others[index - 1].pause(arguments)
            note_device()
            return answer
        args, kwargs = regroup([arguments, *(other.resume("waits") for other in self._others)])
        note_device()
        with at(self.strategy._across), using(recorders=() if self._others else state.recorders):
            result = converted(merge_fn)(self.strategy, *args, **kwargs)
        for k, other in enumerate(self._others, 1):
            other.answer = select(result, k)
        return select(result, 0)
