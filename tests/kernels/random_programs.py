"""Seeded random programs, for comparing the ways in which one can be run.

A program is drawn by running it eagerly. Each step keeps a seed and the types of the values that it saw, so it makes
the same choices whenever it is replayed, also in a trace that does not know the shapes.
"""

import math
import random
from typing import NamedTuple

import numpy as np
from random_steps import KINDS, SIZES, Kind

import tensorgraph as tf
from tensorgraph.graph.context import using

DTYPES = [tf.float32] * 9 + [tf.float64] * 7 + [tf.float16, tf.bfloat16, tf.complex64, tf.complex128, tf.int32] * 2
DTYPES += [tf.bool, tf.int8, tf.int16, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64]
EDGES = [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


class Program:
    """Call it with `arguments()`, after `reset()`. A `small` one has no tensor of more than a few hundred elements.

    The seeds take turns to start with each kind of step, so the first round of them is sure to reach all.
    """

    def __init__(self, seed, small=False):
        self.seed, self.random, self.most = seed, random.Random(seed), 300 if small else 120_000
        first = KINDS[seed % len(KINDS)]
        with using(interpreting=True):
            while not (self.start(first) and (self.inputs[0].size > 1 or seed >= len(KINDS))):
                pass
            self.steps += self.draw(
                self.values, self.random.randint(1, 3) if first.heavy else self.random.randint(2, 6)
            )
        # What no step has read is a result, so that nothing is dead. Now and then so is another value.
        self.results = [k for k in range(2, len(self.values)) if k not in self.read or self.random.random() < 0.1]
        self.results += [2] * (seed < len(KINDS) and 2 not in self.results)  # A later step may ignore its operand.
        inexact = any(self.values[k].dtype.kind in "fc" for k in self.results)
        self.differentiates = inexact and self.random.random() < (0.8 if first.heavy else 0.25)
        self.trains = self.differentiates and not self.wild and self.random.random() < 0.3
        self.seeded = self.random.random() < 0.7  # Else each cotangent is 1.
        del self.values

    def start(self, kind):
        """Draws the inputs and the variables, and says whether they suit a first step of this kind."""
        chance, pick = self.random.random, self.random.choice
        self.dtype = dtype = pick([dtype for dtype in DTYPES if dtype.kind in kind.dtypes])
        self.wild = dtype.is_floating and chance() < 0.25  # With NaN, infinity and operands out of range.
        self.log, self.read, self.depth, self.branches, self.writes = [], set(), 0, False, False
        shape = self.shape(kind.ranks)
        self.inputs = [self.data(s, dtype, self.random) for s in (shape, pick([shape, shape[1:], self.shape()]))]
        self.initial = [self.inputs[0], self.data(pick([shape, self.shape()]), dtype, self.random)]
        self.variables = list(map(tf.Variable, self.initial))
        self.passed = [pick(self.variables) for _ in range(pick([0, 2]))]  # Perhaps the same one twice.
        self.in_reach = [*self.variables, *self.passed]
        self.values = list(map(tf.constant, self.inputs))
        self.steps = [self.attempt(kind, 0, self.values)]
        return self.steps[0]

    def shape(self, ranks=range(5)):
        pick = self.random.choice
        while True:
            shape = [pick(SIZES) for _ in range(pick([rank for rank in (0, 1, 2, 2, 2, 3, 3, 4, 4) if rank in ranks]))]
            if shape and self.random.random() < 0.15:
                shape[self.random.randrange(len(shape))] = pick([0, 0, 130, 700, 5000, 40000])
            if math.prod(max(size, 1) for size in shape) <= self.most:
                return shape

    def data(self, shape, dtype, source, edges=True):
        rng = np.random.default_rng(source.getrandbits(32))
        x = rng.standard_normal(math.prod(shape))
        if dtype.is_complex:
            x = x + 1j * rng.standard_normal(x.size)
        elif dtype.is_floating:
            x = np.rint(x * 2) / 2 if source.random() < 0.2 else x  # With ties and zeros.
        else:
            x = x > 0 if dtype.is_bool else (x * 5).astype(np.int64)
        x = x.astype(dtype.numpy)
        if edges and x.size and (dtype.is_integer or (dtype.is_floating and self.wild)):
            for _ in range(source.randint(0, min(x.size // 2 + 1, 12))):
                x[source.randrange(x.size)] = source.choice([dtype.min, dtype.max] if dtype.is_integer else EDGES)
        return x.reshape(shape)

    def draw(self, values, count):
        """Draws steps, and adds their results to the values."""
        steps = []
        while len(steps) < count:
            k = max(0, len(values) - 1 - int(self.random.expovariate(1.2)))
            kinds = [kind for kind in KINDS if values[k].dtype.kind in kind.dtypes and values[k].ndim in kind.ranks]
            [kind] = self.random.choices(kinds, [kind.weight for kind in kinds])
            steps += filter(None, [self.attempt(kind, k, values)])
        return steps

    def attempt(self, kind, k, values):
        types = [(value.dtype, value.shape.as_list()) for value in values]
        step, line = Step(kind, k, self.random.getrandbits(32), types, []), len(self.log)
        choices = Choices(self, step, values)
        if (result := kind.function(choices, values[k])) is None:
            return None
        self.read |= {j for j in choices.read if j < len(self.values)}
        self.log.insert(line, f"{'    ' * self.depth}v{len(values)} = {kind.name}(v{k}: {values[k].spec})")
        values.append(tf.convert_to_tensor(result))
        return step

    def replay(self, steps, values):
        values = list(values)
        for step in steps:
            result = step.kind.function(Choices(self, step, values), values[step.operand])
            values.append(tf.convert_to_tensor(result))
        return values

    def reset(self):
        for variable, value in zip(self.variables, self.initial):
            variable.assign(value.copy())

    def arguments(self):
        """The first is the value that a variable has now, which assigning to that variable must not change."""
        return [self.variables[0].read_value(), tf.constant(self.inputs[1].copy()), *self.passed]

    def __call__(self, x, y, *passed):
        self.in_reach = [*self.variables[:2], *passed]
        if not self.differentiates:
            values = self.replay(self.steps, [x, y])
            return [values[k] for k in self.results]
        variables = [v for v in self.variables if v.dtype.kind in "fc"]
        sources = [*([x, y] if x.dtype.kind in "fc" else []), *variables]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            values = self.replay(self.steps, [x, y])
        results = [values[k] for k in self.results]
        targets = [result for result in results if result.dtype.kind in "fc"]
        gradients = tape.gradient(targets, sources, [target + 1 for target in targets] if self.seeded else None)
        dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        for variable, gradient in zip(variables[::-1], dense[::-1]) if self.trains else ():
            if gradient is not None:
                variable.assign_sub(gradient * 2.0**-10)
        return results + [tf.zeros_like(x) if gradient is None else gradient for x, gradient in zip(sources, dense)]

    def __str__(self):
        traits = [name for name in ("wild", "differentiates", "trains", "passed") if getattr(self, name)]
        return "\n".join([*self.log, f"return {', '.join(f'v{k}' for k in self.results)}  # {' '.join(traits)}"])


class Step(NamedTuple):
    kind: Kind
    operand: int
    seed: int
    types: list  # The dtype and shape of each value before it.
    kept: list  # The blocks and variables that it made when it was drawn.


class Choices(random.Random):
    """What a step decides with. It must ask in the same order each time, so never inside a branch or a loop."""

    def __new__(cls, *args):
        return super().__new__(cls, 0)

    def __init__(self, program, step, values):
        super().__init__(step.seed)
        self.program, self.step, self.values = program, step, values
        self.dtype, self.shape = step.types[step.operand]
        self.size, self.most, self.wild = math.prod(self.shape), program.most, program.wild
        self.read, self.asked = {step.operand}, 0

    def pick(self, *options):
        return self.choice(options)

    def chance(self, probability=0.5):
        return self.random() < probability

    def axis(self):
        return self.randrange(len(self.shape))

    def once(self, make):
        """Makes something when the step is drawn, and gives the same again in a replay."""
        if self.asked == len(self.step.kept):
            self.step.kept.append(make())
        self.asked += 1
        return self.step.kept[self.asked - 1]

    def constant(self, shape):
        return tf.constant(self.program.data(shape, self.dtype, self))

    def partner(self):
        """A value of the operand's dtype that broadcasts against it."""

        def fits(shape):
            pairs = list(zip(shape[::-1], self.shape[::-1]))
            agree = all(1 in pair or pair[0] == pair[1] for pair in pairs)
            return agree and math.prod(np.broadcast_shapes(shape, self.shape)) <= max(self.size, self.most)

        fitting = [k for k, (dtype, shape) in enumerate(self.step.types) if dtype is self.dtype and fits(shape)]
        if self.chance(0.8 if len(fitting) > 1 else 0.2):
            self.read.add(k := self.choice(fitting))
            return self.values[k]
        return self.constant([self.pick(1, size, size) for size in self.shape[self.randint(0, len(self.shape)) :]])

    def weights(self, *shape):
        """A new variable, scaled so that a product with it keeps its size."""
        source, program = random.Random(self.random()), self.program

        def make():
            scale = 1 / math.sqrt(max(1, math.prod(shape[:-1])))
            value = program.data(shape, self.dtype, source, edges=source.random() < 0.2)
            program.initial.append((value * scale).astype(value.dtype) if self.dtype.kind in "fc" else value)
            program.variables.append(tf.Variable(program.initial[-1]))
            return program.variables[-1]

        return self.once(make)

    def variable(self):
        """One to assign, which is captured or an argument, and the operand in its shape."""
        self.program.writes = True
        v = self.choice(self.program.in_reach)
        return v, fitted(self.values[self.step.operand], self.shape, v.dtype, v.shape.as_list())

    def fit(self, x, shape):
        return fitted(x, self.shape, self.dtype, shape)

    def nests(self):
        """Whether there is room for control flow here."""
        room = self.once(lambda: self.program.depth < 2 and self.size <= self.most // 4)
        self.program.branches |= room
        return room

    def block(self):
        """A few steps, as a function from a value like the operand to another, for a branch or a loop's body."""
        program = self.program

        def make():
            program.depth += 1
            values = [*self.values, self.values[self.step.operand]]
            steps = program.draw(values, program.random.randint(1, 3))
            program.depth -= 1
            return steps, values[-1].shape.as_list()

        steps, shape = self.once(make)

        def run(x):
            y = fitted(program.replay(steps, [*self.values, x])[-1], shape, self.dtype, self.shape)
            return y if y.shape == x.shape else tf.ensure_shape(y, x.shape)

        return run

    def cast(self, x, dtype):
        return fitted(x, self.shape, dtype, self.shape)


def fitted(x, shape, dtype, wanted):
    """A tensor of a shape as one of any dtype and shape. A complex number is always finite."""
    if dtype.is_complex and x.dtype.is_floating:
        x = tf.where(tf.abs(x) < 1000, x, tf.ones_like(x))
    x, size, count = tf.cast(x, dtype), math.prod(shape), math.prod(wanted)
    if list(shape) == list(wanted):
        return x
    if size == 0:
        return tf.ones(wanted, dtype)
    flat = tf.reshape(x, [-1]) if size >= count else tf.tile(tf.reshape(x, [-1]), [-(-count // size)])
    return tf.reshape(flat if size == count else flat[:count], wanted)
