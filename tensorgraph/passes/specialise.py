"""Replays a trace on the types of one call. On the way it folds, simplifies and merges common subexpressions.

These go together because each feeds the others: a folded constant fixes a shape, and two run-time sizes
are known to be equal when they are the same value. In the result every rank is known or the value is opaque,
every check is a node, and regions read outer values directly. An error that is found here is raised
when the program gets to that point.
"""

import itertools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph import known
from tensorgraph.graph.basics import Check, Constant, Size
from tensorgraph.graph.builder import Builder, bind
from tensorgraph.graph.context import eagerly, state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import OpError, UnimplementedError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Spec, as_operand
from tensorgraph.passes.boundary import Host, is_array, is_native_variable, same_layout
from tensorgraph.passes.simplify import simplify
from tensorgraph.primitives import lists, variables, views
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.devices import placed
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.host import Callback, Raise
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.native import Element, Native

DEEPEST_REST = 16
_LIST_OPS = (lists.ListNew, lists.ListLength, lists.ListHas, lists.ListGet, lists.ListSet)
_TAKES_ANY_RANK = (views.EnsureShape, views.Identity, Callback)


class Diverges(Exception):
    """The region has raised for certain, so the rest of it is never reached."""


def _unless_diverged(outputs: list[Value] | None) -> list[Value]:
    if outputs is None:
        raise Diverges
    return outputs


def _loses_rank(node: Node) -> bool:
    """Whether a traced node may give an unknown rank even when those of its operands are known."""
    inherits = any(isinstance(x, Value) and x.dims is None for x in node.args)
    unranked = any(y.dims is None for y in node.outputs)
    return unranked and (not inherits or bool(node.primitive.effect or node.primitive.regions))


def specialise(graph: Graph, specs: Sequence[Spec | int], symbols: int = 0) -> Graph:
    """The graph for these types of input. An int in place of a type says that it repeats that earlier input.

    A size of -1 - k is the k-th of `symbols` run-time sizes, which become the last inputs.
    """
    with eagerly(), using(source=None), Specialiser(graph.name) as builder:
        sizes = [Value(Spec(int64), builder.graph) for _ in range(symbols)]
        for size in sizes:
            size.known = known.partly(size)
        args: list[Value] = []
        for spec in specs:
            if isinstance(spec, int):
                builder.input(args[spec].spec)
                args.append(args[spec])
            else:
                dims = [size if size >= 0 else sizes[-1 - size].as_dim() for size in spec.dims]
                args.append(builder.input(spec._replace(dims=tuple(dims))))
        builder.graph.inputs += sizes
        builder.graph.outputs = builder.run(graph, args) or []
    builder.graph.changes = [("specialise", verb, primitive.name) for verb, primitive in builder.changes]
    return builder.graph


class Specialiser(Builder):
    defers = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        outer = self.parent if isinstance(self.parent, Specialiser) else None
        self.done: ChainMap[Any, Sequence[Value]] = outer.done.new_child() if outer else ChainMap()
        self.contents: dict[Value, Value] = dict(outer.contents) if outer else {}  # Of variables, where known.
        self.checks = 0
        self.changes: list[tuple[str, Primitive]] = outer.changes if outer else []  # For `explain`.

    def run(self, graph: Graph, args: Sequence[Value]) -> list[Value] | None:
        """Applies a traced graph, and returns its outputs unless it diverges."""
        env: dict[Any, Any] = {}
        outer, graph = state.source, placed(graph)
        try:
            bind(env, graph.inputs, args)
            for position, node in enumerate(graph.nodes):
                state.source = node.source or outer
                operands = [env.get(arg, arg) for arg in node.args]
                unranked = any(isinstance(x, Value) and x.dims is None for x in operands)
                if unranked and not isinstance(node.primitive, _TAKES_ANY_RANK):
                    return self._rest(graph, position, env)
                bind(env, node.outputs, node.primitive.apply(*operands))
            return [env[output] for output in graph.outputs]
        except (OpError, ValueError) as error:
            self._host(Raise(error.with_traceback(None)), (), ())
            return None
        except Diverges:
            return None
        finally:
            state.source = outer

    def _rest(self, graph: Graph, position: int, env: dict[Any, Any]) -> list[Value]:
        """A rank is still unknown, so the rest of the graph is compiled when it is reached.

        It may have a rest of its own. So that such calls do not nest without end, it is cut into pieces.
        """
        constants = {node.outputs[0]: node for node in graph.nodes if isinstance(node.primitive, Constant)}
        nodes = [node for node in graph.nodes[position:] if not isinstance(node.primitive, Constant)]
        cuts = [k for k, node in enumerate(nodes) if _loses_rank(node)][DEEPEST_REST::DEEPEST_REST]
        for start, end in itertools.pairwise([0, *cuts, len(nodes)]):
            piece = Graph(graph.name)
            piece.nodes = [*constants.values(), *nodes[start:end]]
            later = {*graph.outputs, *(arg for node in nodes[end:] for arg in node.args)}
            made = [y for node in nodes[start:end] for y in node.outputs if y in later]
            piece.outputs = made if end < len(nodes) else graph.outputs
            used = [arg for node in piece.nodes for arg in node.args] + piece.outputs
            piece.inputs = [value for value in dict.fromkeys(used) if value in env and value not in constants]
            results = self._host(Call(piece), [env[value] for value in piece.inputs], [y.spec for y in piece.outputs])
            env.update(zip(piece.outputs, results))
        return list(results)

    def lift(self, tensor: Any) -> Value:
        if not isinstance(tensor, Value):
            return self.apply(Constant(tensor._array, tensor.dtype), ())[0]
        if not self.sees(tensor.graph):
            raise tensor.out_of_scope()
        return tensor

    def lift_size(self, size: Any) -> Any:
        size = super().lift_size(size)
        if type(size) is not int:
            size = self.lift(cast(size, int64)).as_dim()
        return as_operand(size)

    def dim(self, size: Value) -> Dim:
        return size.as_dim()

    def apply(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        args = self.lift_args(primitive, args)
        if isinstance(primitive, If):
            return self._if(primitive, *args)
        if isinstance(primitive, While):
            return self._while(primitive, args)
        if isinstance(primitive, Size):
            self.changes.append(("resolved", primitive))
            return [self.lift(convert(as_operand(args[0].dims[primitive.axis]), int64))]
        if isinstance(primitive, Check):
            if known.constant_value(args[0]):
                self.changes.append(("resolved", primitive))
                return []
            self.checks += 1
        elif primitive.effect:
            return self._effect(primitive, args)
        key = (primitive, *[arg if type(arg) is int else (id(arg),) for arg in args])
        if key not in self.done:
            self.done[key] = (self._new if primitive.choose is None else self._chosen)(primitive, args)
        elif args:
            self.changes.append(("merged", primitive))
        return self.done[key]

    def _chosen(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        """An op for which users may register kernels. The reasons for the choice go with the node that runs."""
        start = len(self.graph.nodes)
        call, reasons = primitive.choose(*args)
        outputs = list(map(self.lift, call(*args))) if call else self._new(primitive, args)
        for node in self.graph.nodes[start:]:
            for reason in reasons if isinstance(node.primitive, type(primitive) | Host | Native | Element) else ():
                node.note(reason)
        return outputs

    def _new(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        checks = self.checks
        specs = self.infer(primitive, args)
        tensors = args[: primitive.operands]
        arrays = all(is_array(spec) for spec in (*specs, *(x.spec for x in tensors)))
        if arrays and not primitive.multiple and not isinstance(primitive, Constant):
            value = known.evaluate(primitive, args, specs[0])
            if value is not None and value.dtype != object:
                self.changes.append(("folded", primitive))
                return self.apply(Constant(np.array(value, order="C"), specs[0].dtype), ())
            if (simpler := simplify(primitive, specs[0], args)) is not None:
                self.changes.append(("simplified", primitive))
                return [self.lift(simpler)]
        if (expanded := self._expanded(primitive, args)) is not None:
            return expanded
        if isinstance(primitive, lists.ListSet):
            native = same_layout(args[0].spec, specs[0]) and same_layout(args[1].spec, specs[0].element)
        else:
            lowers = primitive.lower is not None or isinstance(primitive, Constant | Check)
            native = isinstance(primitive, _LIST_OPS) or (arrays and lowers)
        if not native:
            return self._host(primitive, args, specs)
        if primitive.guard is not None:
            primitive.guard(*args)
        if isinstance(primitive, lists.ListGet) and args[0].spec.empty:
            raise Diverges
        foreign = isinstance(
            primitive, Native | Element
        )  # It may never end for operands that the program keeps from it.
        return self._emit(primitive, args, specs, guarded=self.checks > checks or foreign)

    def _expanded(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value] | None:
        if primitive.expand is None or (expanded := primitive.expand(*args)) is None:
            return None
        self.changes.append(("expanded", primitive))
        return list(map(self.lift, expanded if primitive.multiple else [expanded]))

    def _effect(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        checks = self.checks
        specs = self.infer(primitive, args)
        if (expanded := self._expanded(primitive, args)) is not None:
            return expanded
        if primitive not in (variables.read, variables.assign) or not is_native_variable(args[0].spec):
            outputs = self._host(primitive, args, specs)
            if isinstance(primitive, Raise):
                raise Diverges
            return outputs
        if primitive == variables.assign:
            self.contents[args[0]] = value = self.lift(views.ensure_shape(args[1], args[0].spec.element.dims))
            return self._emit(primitive, (args[0], value), specs, guarded=self.checks > checks)
        if args[0] not in self.contents:
            [self.contents[args[0]]] = self._emit(primitive, args, specs)
        else:
            self.changes.append(("merged", primitive))
        return [self.contents[args[0]]]

    def _host(self, primitive: Primitive, args: Sequence[Any], specs: Sequence[Spec]) -> Sequence[Value]:
        self._forget(primitive.effect, args)
        return self._emit(Host(primitive), args, specs, guarded=True)

    def _forget(self, effect: Effect, args: Sequence[Any]) -> None:
        """Forgets the contents of the variables that an effect may change."""
        for handle in list(self.contents) if effect & Effect.WORLD else args if effect & Effect.WRITE else ():
            self.contents.pop(handle, None)

    def _emit(
        self, primitive: Primitive, args: Sequence[Any], specs: Sequence[Spec], guarded: bool = False
    ) -> Sequence[Value]:
        node = self.add(primitive, args, specs)
        node.guarded = guarded
        return [self._measured(output) for output in node.outputs]

    def _measured(self, value: Value) -> Value:
        """Gives a name to each size that no rule could infer."""
        dims = list(value.dims or ())
        for axis in range(len(dims)):
            if dims[axis] is UNKNOWN:
                [size] = self._emit(Size(axis), (value,), [Spec(int64)])
                size.known = known.partly(size)
                dims[axis] = size.as_dim()
                value.retype(Spec(value.dtype, tuple(dims)))
        return value

    def _visible(self, spec: Spec) -> Spec:
        """The type of a region's value, as seen from here."""
        if spec.is_variable:
            raise UnimplementedError(None, None, "A branch or a loop cannot choose between variables.")
        return spec.forgetting(lambda size: size is UNKNOWN or not self.sees(size.value.graph))

    def _held_as(self, value: Value, spec: Spec) -> Value:
        """The value in the layout of a wider type."""
        return value if same_layout(value.spec, spec) else self._host(views.identity, [value], [spec])[0]

    def _adopt(self, region: "Specialiser", outputs: list[Value] | None) -> list[Value]:
        """Moves the nodes of a region into this graph."""
        for node in region.graph.nodes:
            for output in node.outputs:
                output.graph = self.graph
        self.graph.nodes += region.graph.nodes
        self.contents = region.contents
        return _unless_diverged(outputs)

    def _if(self, primitive: If, condition: Value, *operands: Value) -> Sequence[Value]:
        if (taken := known.constant_value(condition)) is not None:
            self.changes.append(("resolved", primitive))
            return _unless_diverged(self.run(primitive.then if taken else primitive.otherwise, operands))
        builders, results = [type(self)(region.name) for region in primitive.regions], []
        for builder, region in zip(builders, primitive.regions):
            with builder:
                results.append(builder.run(region, operands))
        if results[0] is None or results[1] is None:  # Only one branch returns, so it goes on in line.
            going = int(results[0] is None)
            regions = [Graph("otherwise") if k == going else builders[k].graph for k in range(2)]
            self._emit(If(*regions), (condition,), [], guarded=True)
            return self._adopt(builders[going], results[going])
        self._forget(primitive.effect, operands)
        differing = [(a, b) for a, b in zip(results[0], results[1]) if a is not b]
        specs = [self._visible(a.spec).join(self._visible(b.spec)) for a, b in differing]
        for k, builder in enumerate(builders):
            with builder:
                builder.graph.outputs = [builder._held_as(pair[k], spec) for pair, spec in zip(differing, specs)]
        outputs = iter(self._emit(If(*[builder.graph for builder in builders]), (condition,), specs, guarded=True))
        return [a if a is b else next(outputs) for a, b in zip(results[0], results[1])]

    def _while(self, primitive: While, args: Sequence[Value]) -> Sequence[Value]:
        first, traced, start = primitive.first_carry, primitive.body, args[0]
        unchanged = [self.lift(convert(0, int64)), *args[first:]]
        if known.constant_value(start) is not None and not start.known:
            self.changes.append(("resolved", primitive))
            return unchanged
        changing = [k for k in range(first, len(args)) if traced.outputs[k - first + 1] is not traced.inputs[k]]
        specs = [self._visible(args[k].spec) for k in changing]
        self._forget(primitive.effect, args)
        mark = len(self.changes)
        while True:  # Until the carries' types cover what the body returns.
            del self.changes[mark:]
            with type(self)(traced.name) as body:
                inputs = [body.input(Spec(int64)), *args[1:]]
                for k, spec in zip(changing, specs):
                    inputs[k] = body._measured(body.input(spec))
                outputs = body.run(traced, inputs)
            if outputs is None:
                outputs = [start, *inputs[first:]]  # Never reached.
            carried = [outputs[k - first + 1] for k in changing]
            wider = [spec.join(self._visible(value.spec)) for spec, value in zip(specs, carried)]
            if wider == specs:
                break
            specs = wider
        with body:
            body.graph.outputs = [outputs[0], *map(body._held_as, carried, specs)]
        starts = [self._held_as(args[k], spec) for k, spec in zip(changing, specs)]
        count, *results = self._emit(While(body.graph), (start, *starts), [Spec(int64), *specs], guarded=True)
        final = dict(zip(changing, results))
        return [count, *(final.get(k, args[k]) for k in range(first, len(args)))]
