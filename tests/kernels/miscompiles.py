"""Faults to plant in the compiler. Each changes the process for good, so it is called in a worker."""

import functools
from math import prod
from unittest import mock

from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels import compiled
from tensorgraph.kernels.cpu import launch, math
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.loops import scalar
from tensorgraph.passes import fuse, order, pipeline, simplify
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import variables, views
from tensorgraph.savedmodel import forms, importing  # noqa: F401  (The forms fill the table of rules.)

MISCOMPILES = {}
WRONG, GUARDED = "compiled", "died of SIGABRT"


def miscompile(first_steps, symptom=WRONG):
    """Names the kinds of step that are likely to show a fault, and how the report must start."""
    return lambda plant: MISCOMPILES.setdefault(plant.__name__, (plant, first_steps.split(), symptom))


def around(owner, name):
    """Replaces a function by one that gets the old one first."""

    def replace(new):
        old = getattr(owner, name)
        setattr(owner, name, functools.wraps(old)(lambda *args, **kwargs: new(old, *args, **kwargs)))

    return replace


@miscompile("round_trip")
def a_rewrite_drops_a_cast_that_rounds():
    @simplify.rule(ew.Cast)
    def drop_any_round_trip(op, spec, x):
        inner = simplify.made_by(x, ew.Cast)
        return inner.args[0] if inner and inner.args[0].dtype is op.dtype else None


@miscompile("signed_zeros")
def a_rewrite_drops_the_addition_of_a_float_zero():
    simplify.rule(ew.add)(lambda op, spec, x, y: x if simplify.is_all(y, 0) and x.dims == spec.dims else None)


@miscompile("transpose")
def a_rewrite_takes_a_transpose_for_a_reshape():
    simplify.rule(views.Transpose)(lambda op, spec, x: views.reshape(x, simplify.sizes(spec)))


@miscompile("add multiply")
def a_loop_drops_its_tail():
    @around(Scope, "_widths")
    def widths(old, scope, count, lanes):
        return old(scope, count, lanes)[:1]


@miscompile("dense")
def a_long_product_drops_its_last_term():
    @around(scalar, "dot")
    def dot(old, shape, body):
        return old([size - 1 if isinstance(size, int) and size > 100 else size for size in shape], body)


def stray_byte(position):
    """Each store also writes at `position(buffer)`, unless that is None. The values stay right: only guards show it."""

    @around(Scope, "store")
    def store(old, scope, store):
        old(scope, store)
        if all(type(size) is int for size in store.buffer.shape) and (at := position(store.buffer)) is not None:
            scope.address(store.buffer, 0)[0].at(at, "i8").store(scope.code.constant("i8", 0), 1)


@miscompile("add multiply", GUARDED)
def a_byte_is_written_after_a_result():
    stray_byte(lambda buffer: prod(buffer.shape) * buffer.dtype.size)


@miscompile("assign", GUARDED)
def a_byte_is_written_before_a_variable():
    stray_byte(lambda buffer: -1 if buffer.definition is None else None)


@miscompile("dense softmax", GUARDED)
def scratch_memory_is_an_element_too_short():
    @around(launch, "guarded")
    def guarded(old, scope, addresses, elements, *rest):
        return old(scope, addresses, {buffer: count - 1 for buffer, count in elements.items()}, *rest)


@miscompile("dense convolutional")
def a_result_takes_the_memory_of_an_operand():
    @around(pipeline, "plan_memory")
    def plan_memory(old, graph, together):
        plan = old(graph, together)
        for node in graph.walk():
            for result, operand in zip(node.outputs, [x for x in node.args if x in plan.arena]):
                if result in plan.arena:
                    plan.arena[result] = plan.arena[operand]
        plan.arena_bytes *= 2
        return plan


@miscompile("assign accumulate")
def an_assignment_need_not_wait_for_reads():
    order.assigned_by = lambda node: []


@miscompile("guarded_loop", "died of SIGSEGV")
def what_can_fail_is_hoisted():
    @around(pipeline, "hoist")
    def hoist(old, graph):
        guarded = [node for node in graph.walk() if node.guarded and not node.primitive.regions]
        for node in guarded:
            node.guarded = False
        old(graph)


@miscompile("updating_loop")
def the_read_of_a_variable_is_hoisted():
    @around(pipeline, "hoist")
    def hoist(old, graph):
        with mock.patch.object(variables.ReadVariable, "effect", Effect.NONE):
            old(graph)


@miscompile("assign accumulate")
def a_variable_is_assigned_under_a_value_that_was_read():
    around(fuse.Fuser, "settle")(lambda *args: None)


@miscompile("aliased")
def aliased_variables_count_as_distinct():
    @around(compiled, "_types")
    def types(old, args):
        return tuple(kind if isinstance(kind, Spec) else args[k].spec for k, kind in enumerate(old(args)))


@miscompile("maximum relu largest")
def a_maximum_loses_a_nan():
    @around(Scope, "operate")
    def operate(old, scope, op, dtype, *args):
        if op == "max":
            return scope.code.select(old(scope, "lt", dtype, *args[::-1]), *args)
        return old(scope, op, dtype, *args)


@miscompile("affine accumulate")
def halves_are_not_rounded_between_ops():
    @around(scalar, "cast")
    def cast(old, x, dtype):
        unrounded = x.op == "cast" and scalar.is_half(x.dtype) and x.args[0].dtype is dtype
        return x.args[0] if unrounded else old(x, dtype)


@miscompile("exp")
def a_function_is_a_hundred_ulp_off():
    exp = math.FUNCTIONS["exp"]
    math.FUNCTIONS["exp"] = lambda x: scalar.mul(exp(x), 1 + 100 * 2.0**-23)


@miscompile("maximum", "loaded")
def an_op_is_loaded_as_another():
    importing.RULES["Maximum"] = importing.RULES["Minimum"]
