"""Runs random programs in every mode, and reports those whose modes disagree.

    python tests/kernels/differential.py 0:20000 --processes 2

Each program is traced, and the interpreter's results are the standard. They are compared with eager ops, with compiled
code, and for half of the seeds with a copy that was saved and loaded. The seed also decides how the program is
compiled: which sizes are left to run time, for which vector width, whether with guard bytes, and in which order.
"""

import argparse
import collections
import contextlib
import faulthandler
import gc
import multiprocessing.connection
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import reach
from random_orders import shuffled
from random_programs import Program
from rounding import Tolerance

import tensorgraph as tf
from tensorgraph.graph.context import using
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels import executable, loader
from tensorgraph.kernels.cpu import objects, runtime, target
from tensorgraph.kernels.executable import Executable

HOST = target.host()
OPTIMISED = 0.125  # The share of programs that LLVM optimises, which takes longer than all the rest.
RETIRE = 500  # Seeds after which a worker is replaced, so that its caches do not add up.
PATIENCE = 600  # Seconds after which a program is taken to hang.


class Disagreement(AssertionError):
    pass


def processor(cpu, features, wide, optimised):
    """A target. A `wide` one has the tiles and vectors of AVX-512, which LLVM cuts up to fit."""

    class Processor(target.Target):
        if wide:
            vector_bytes, registers = 64, 32

        def machine(self, *level):
            return super().machine(*level if optimised else [0])

        def __repr__(self):  # It is part of the key of the code cache.
            return f"{cpu} with {self.vector_bytes}-byte vectors, {'' if optimised else 'not '}optimised by LLVM"

    return Processor(HOST.triple, cpu, features)


@contextlib.contextmanager
def compiling(chance, share_optimised):
    """Draws how to compile, and gives that in words."""
    guards, optimised, width = chance() < 0.7, chance() < share_optimised, chance()
    cpu = ("x86-64", "+sse2") if width < 0.1 and HOST.triple.startswith("x86") else HOST[1:]
    chosen = processor(*cpu, width > 0.9, optimised)
    order = int(width * 2**30) % 1000  # Of the kernels.
    scheduling = (shuffled(order), 2, 0) if order % 2 else executable.scheduling()
    with (
        mock.patch.object(executable, "scheduling", lambda: scheduling),
        mock.patch.dict(os.environ, TENSORGRAPH_GUARDS="1" * guards),
        mock.patch.object(target, "host", lambda: chosen),
        contextlib.nullcontext() if optimised else mock.patch.object(objects, "_optimise", lambda *args: None),
    ):
        yield f"for {chosen}, {'with' if guards else 'no'} guards{', shuffled' * (order % 2)}"


def outcome(program, function, interpreting=True):
    """All that a caller can see. A program that assigns is called twice, while the first results are still alive."""
    program.reset()
    with using(interpreting=interpreting):
        arguments = program.arguments()
        seen = [*function(*arguments), *arguments[:2]]
        if program.writes or program.trains:
            seen += function(*program.arguments())
        return [np.array(x) for x in (*seen, *program.variables)]


def with_run_time_sizes(concrete, arguments, chance):
    """Compiles the version that calls of varying shapes end up with."""
    symbols, specs, captured = {}, [], concrete.captured_inputs

    def tensors(arguments):
        taken = arguments[: len(concrete.graph.inputs) - len(captured)]  # A trace may have captured the variables.
        return [x.handle if isinstance(x, tf.Variable) else x for x in taken] + captured

    for k, x in enumerate(given := tensors(arguments)):
        if k < 2:
            dims = [symbols.setdefault(n, -1 - len(symbols)) if chance() < 0.7 else n for n in x.shape]
            specs.append(Spec(x.dtype, tuple(dims)))
        else:
            first = next(j for j in range(2, k + 1) if given[j]._array is x._array)
            specs.append(first if first < k and x.spec.is_variable else x.spec)
    run = Executable(concrete.graph, specs, len(symbols)).runner(list(symbols))
    return lambda *arguments: run(*tensors(arguments))


def saved_and_loaded(program, concrete, signature):
    root = tf.Module()
    root.state = program.variables
    root.run = tf.function(lambda x, y: concrete(x, y, *program.passed), signature, autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(root, folder, signatures={})
        loaded = tf.saved_model.load(folder)

    def run(x, y, *passed):
        for own, original in zip(loaded.state, program.variables):
            own.assign(original)
        results = loaded.run(x, y)
        for own, original in zip(loaded.state, program.variables):
            original.assign(own)
        return results

    return run


@contextlib.contextmanager
def one_thread():
    table, word = loader.the_runtime().table, runtime.WORDS["threads"]
    before, table[word] = table[word], 1
    try:
        yield
    finally:
        table[word] = before


def compare(mode, results, tolerance, nan_excused=False):
    for k, (got, want) in enumerate(zip(results, tolerance.expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Disagreement(f"{mode}: result {k} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        if (wrong := tolerance.unexplained(k, np.where(want != want, want, got) if nan_excused else got)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            where = f"{wrong.sum()} of {wrong.size} elements of result {k}"
            raise Disagreement(f"{mode}: {where} differ, such as {got[at]} for {want[at]} at {at}")


def check(seed, program, share_optimised=OPTIMISED):
    """Raises unless all modes agree."""
    chance = random.Random(f"modes {seed}").random
    general = chance() < 0.4
    signature = [tf.TensorSpec([None] * x.ndim if general else x.shape, x.dtype) for x in program.inputs]
    # Traced with other variables, the graph cannot know that its arguments are those that it captures.
    others = {v.ref(): v if program.differentiates else tf.Variable(v) for v in program.passed}
    traced = tf.function(program.__call__, autograph=False)
    concrete = traced.get_concrete_function(*signature, *[others[v.ref()] for v in program.passed])
    expected = outcome(program, concrete)
    tolerance = Tolerance(lambda: outcome(program, concrete), expected)

    # A tape sees only the path that was taken. So it adds cotangents in another order than the gradient of an If or a
    # While does, and it has none where that has zeros, which a NaN or an infinity turns into NaN.
    unrolled = program.branches and (program.differentiates or "gradient" in str(program))
    with compiling(chance, 0) as how:  # Unless it is interpreting, a large eager op is a program of its own.
        results = outcome(program, program, interpreting=chance() < 0.85)
    loose = Tolerance(tolerance.run, expected, reordered=True)
    compare(f"eager, {how}", results, loose if unrolled else tolerance, nan_excused=unrolled)

    with compiling(chance, share_optimised) as how:
        varying = general and chance() < 0.8
        compiled = with_run_time_sizes(concrete, program.arguments(), chance) if varying else concrete
        results = outcome(program, compiled, interpreting=False)
    mode = f"compiled with {'run-time' if varying else 'fixed'} sizes, {how}"
    compare(mode, results, tolerance)
    with one_thread():
        if [x.tobytes() for x in outcome(program, compiled, interpreting=False)] != [x.tobytes() for x in results]:
            raise Disagreement(f"{mode}: one thread gives other bits")

    if chance() < 0.5:
        loaded = saved_and_loaded(program, concrete, signature)
        with compiling(chance, 0) as how:
            interpreting = chance() < 0.95
            results = outcome(program, loaded, interpreting)
        compare("loaded" if interpreting else f"loaded and compiled {how}", results, tolerance)


class Report(NamedTuple):
    seed: int
    problem: str | None
    reached: frozenset = frozenset()  # The primitives and rewrite rules that its worker has met so far.
    seconds: float = 0


def work(pipe, prepare, share_optimised):
    faulthandler.enable(sys.__stderr__)
    os.environ["TENSORGRAPH_VERIFY"] = "1"
    reach.record()
    prepare()
    warnings.filterwarnings("ignore", "Every gradient is None|The model uses the custom ops")
    gc.freeze()
    gc.set_threshold(50_000)  # A program's objects live until it is done.
    while (seed := pipe.recv()) is not None:
        signal.alarm(PATIENCE)
        start, program, problem = time.process_time(), "", None
        try:
            check(seed, program := Program(seed), share_optimised)
        except Disagreement as error:
            problem = f"{error}\n{program}"
        except Exception:
            problem = f"error\n{traceback.format_exc(-6)}{program}"
        pipe.send(Report(seed, problem, frozenset(reach.reached), time.process_time() - start))


def reports(seeds, processes=1, prepare=lambda: None, share_optimised=OPTIMISED):
    """Checks the seeds in other processes, of which one that dies is replaced. Each first calls `prepare`."""
    waiting, busy, context = collections.deque(seeds), {}, multiprocessing.get_context("fork")
    tf.function(lambda x: x + 1)(tf.ones([]))  # Each worker then starts with the compiler loaded.
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                pipe, theirs = context.Pipe()
                (worker := context.Process(target=work, args=(theirs, prepare, share_optimised), daemon=True)).start()
                theirs.close()
                pipe.send(waiting[0])
                busy[pipe] = worker, waiting.popleft()
            for pipe in multiprocessing.connection.wait(busy):
                worker, seed = busy.pop(pipe)
                try:
                    report = pipe.recv()
                except EOFError:
                    worker.join()
                    cause = signal.Signals(-worker.exitcode).name if worker.exitcode < 0 else "an exit"
                    report = Report(seed, f"died of {cause}\n{Program(seed)}")
                else:
                    goes_on = waiting and seed % RETIRE != RETIRE - 1
                    pipe.send(following := waiting.popleft() if goes_on else None)
                    busy |= {} if following is None else {pipe: (worker, following)}
                yield report
    finally:
        for worker, _ in busy.values():
            worker.kill()


def parse_seeds(text):
    """From a list such as 0:100,417."""
    ends = [list(map(int, part.split(":"))) for part in text.split(",")]
    return [seed for pair in ends for seed in (range(*pair) if len(pair) > 1 else pair)]


def main():
    own_cache = tempfile.TemporaryDirectory()  # So many programs would push the user's out.
    os.environ.setdefault("TENSORGRAPH_CACHE_DIR", own_cache.name)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", type=parse_seeds, help="ranges and single seeds, such as 0:100,417")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--optimised", type=float, default=OPTIMISED, help="the share that LLVM optimises")
    options, failed, seconds = parser.parse_args(), [], 0
    for count, report in enumerate(reports(options.seeds, options.processes, share_optimised=options.optimised), 1):
        seconds += report.seconds
        if report.problem:
            failed.append(report.seed)
            print(f"seed {report.seed}: {report.problem}\n", flush=True)
        if count % 1000 == 0 or count == len(options.seeds):
            print(f"{count} programs, {len(failed)} failed, {seconds / count:.3f} CPU-seconds each", flush=True)
    sys.exit(f"failed: {','.join(map(str, sorted(failed)))}" if failed else 0)


if __name__ == "__main__":
    main()
