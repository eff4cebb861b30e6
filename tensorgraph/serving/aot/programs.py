"""One signature as a program: what it takes and gives, and its object code."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph import nest
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.ir import Value
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels.cpu.program import sites_of
from tensorgraph.kernels.scheduling import scheduling
from tensorgraph.passes.boundary import Host, is_array, is_native_variable
from tensorgraph.passes.pipeline import optimise
from tensorgraph.primitives import variables
from tensorgraph.serving.aot.failures import WithoutPython, failure_of, host_op, needs_python

Sizes = Sequence[int | str | None]  # Each is fixed, or has a name that it shares with equal ones, or is free.


class Member(NamedTuple):
    """An input or an output."""

    name: str
    dtype: DType
    sizes: Sizes
    value: Value  # In the fused graph.

    @property
    def type(self) -> str:
        return f"{self.dtype.name}[{', '.join('any' if size is None else str(size) for size in self.sizes)}]"


class Refused(ValueError):
    """A signature cannot be compiled, for a reason that completes a sentence about it."""


class Program:
    def __init__(self, key: str, function: Any, shapes: Mapping[str, Sizes]) -> None:
        self.key, self.captured = key, function.captured_inputs
        declared = input_specs(function)
        sizes = [_sizes(spec, shapes.get(str(spec.name))) for spec in declared]
        self.symbols: dict[Any, int] = {}  # The run-time sizes, by name or else by place.
        self.specs = [Spec(spec.dtype, self._dims(k, sizes[k])) for k, spec in enumerate(declared)]
        specs = [*self.specs, *(x.spec for x in self.captured)]
        optimised = optimise(function.graph, specs, len(self.symbols), WithoutPython(), scheduling())
        graph, self.graph, self.plan = optimised.graph, optimised.fused, optimised.plan
        self.sites = sites_of(self.graph)
        if on_host := sorted({host_op(site) for site in self.sites if needs_python(site)}):
            raise Refused(f"needs Python for {', '.join(on_host)}")
        certain = [node for node in graph.nodes if isinstance(node.primitive, Host)]
        if certain or len(graph.outputs) < len(function.graph.outputs):
            raise Refused(f"would always fail, with {'...'.join(failure_of((certain or self.sites)[-1]).texts)!r}")

        self.inputs = [Member(str(x.name), x.dtype, n, y) for x, n, y in zip(declared, sizes, self.graph.inputs)]
        names = {x.as_dim(): name for x, name in zip(graph.inputs[len(specs) :], self.symbols) if isinstance(name, str)}
        self.outputs = []
        for name, k in sorted(function.pack(list(range(len(graph.outputs)))).items()):
            known = [n if isinstance(n, int) else names.get(n) for n in graph.outputs[k].dims or ()]
            self.outputs.append(Member(name, graph.outputs[k].dtype, known, self.graph.outputs[k]))
        for member in (*self.inputs, *self.outputs):
            if not is_array(member.value.spec):
                raise Refused(f"needs Python for {member.name!r}, which is a {member.value.spec}")
        self.writes = any(node.primitive == variables.assign for node in graph.walk())
        self.variables = [x._array for x in self.captured if is_native_variable(x.spec)]

    def _dims(self, position: int, sizes: Sizes) -> tuple[int, ...]:
        """As `specialise` takes them."""
        return tuple(
            size if isinstance(size, int) else -1 - self.symbols.setdefault(size or (position, axis), len(self.symbols))
            for axis, size in enumerate(sizes)
        )


def input_specs(function: Any) -> list[TensorSpec]:
    return [x for x in nest.flatten(function.structured_input_signature) if isinstance(x, TensorSpec)]


def _sizes(spec: TensorSpec, chosen: Sizes | None) -> Sizes:
    if spec.shape.rank is None:
        if chosen is None and spec.dtype.kind != "s":
            raise Refused(f"takes {spec.name!r} in any rank. Choose one with --shape")
        return chosen or ()
    saved = spec.shape.as_list()
    if chosen is None:
        return saved
    if not spec.shape.is_compatible_with([size if isinstance(size, int) else None for size in chosen]):
        raise Refused(f"takes {spec.name!r} in the shape {saved}, which its --shape does not fit")
    fixed = {name: size for name, size in zip(chosen, saved) if size is not None and isinstance(name, str)}
    if fixed:
        raise Refused(f"takes {spec.name!r} in the shape {saved}, so --shape cannot let {', '.join(fixed)} vary")
    return [chosen_size if size is None else size for size, chosen_size in zip(saved, chosen)]
