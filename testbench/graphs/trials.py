"""Draws a graph, runs it, and shrinks it if it fails."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import MismatchError
from tpugen.jax import jit
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.testbench.graphs import movement, pointwise, products, reductions
from tpugen.testbench.graphs.builder import Builder, Unfit
from tpugen.testbench.graphs.graph import Graph
from tpugen.testbench.programs.chips import LEAN, WIDE
from tpugen.testbench.programs.trials import saved_chip

RULES = {
    x: n for kind in (pointwise, movement, reductions, products) for x, n in kind.RULES.items()
}
FRONT_ENDS = ("onnx", "jax")
_LEAN_FLOATS = {"macs_per_dsp": 1, "vector_lanes": 1, "links": 0, "mxus": 3}
CHIPS = {
    **{name: partial(load_chip, name, 4) for name in ("v1", "v2", "v4", "v7")},
    "v5e": partial(load_chip, "v5e", 8),
    "wide": partial(load_chip, "v5e", 4, WIDE),
    "lean": partial(load_chip, "v1", 8, LEAN),
    "lean-floats": partial(load_chip, "v5e", 4, LEAN | _LEAN_FLOATS),
    "cramped": partial(load_chip, "v5e", 4, {"vmem": "4 KiB", "accumulators": 256}),
    "spilling": partial(load_chip, "v5e", 4, {"vmem": "12 KiB"}),
}


def draw_graph(chip: Chip, seed: int) -> Graph:
    """Its outputs are all results that nothing reads, and sometimes one that something does."""
    b = Builder(chip, seed)
    # Each graph has its own favourites, so that rare rules also meet each other.
    weights = [weight * b.choice([0.2, 1, 1, 4]) for weight in RULES.values()]
    length, steps = b.randint(4, 20), []
    while len(steps) < length:
        with suppress(Unfit), np.errstate(all="ignore"):
            b.choices(list(RULES), weights)[0](b)
        steps = [x for x in b.tensors if x.operands]
    read = {y for x in steps for y in x.operands} - {b.choice(steps)}
    return Graph([x for x in steps if x not in read], "highest" if b.highest else "default")


def run(graph: Graph, front_end: str, device: Device | None) -> list[np.ndarray]:
    """Its outputs on ``device``, or else from ONNX Runtime or from JAX on the CPU."""
    if front_end == "onnx":
        net, model = graph.as_onnx()
        if device:
            found = device.run(model, net.inputs, precision=graph.precision)
        else:
            found = net.expected(model)
        return [found[x.name] for x in model.graph.output]
    options: Any = {"xla_allow_excess_precision": False, "xla_backend_optimization_level": 0}
    if device:
        function = jit(graph.as_jax, device, precision=graph.precision)
    else:
        function = jax.jit(lambda *inputs: graph.as_jax(*inputs), compiler_options=options)
    return [np.asarray(x) for x in function(*(x.array for x in graph.inputs))]


def check(graph: Graph, front_end: str, device: Device) -> None:
    """The reference and the model must keep to the same bounds, and the RTL to the model's bits."""
    model = Device(device.chip, backend="model")
    wanted, found = run(graph, front_end, None), run(graph, front_end, model)
    for number, (x, want, got) in enumerate(zip(graph.outputs, wanted, found, strict=True)):
        for who, values in (("the reference", want), ("the chip", got)):
            where = f"output {number} of {who}"
            if (values.dtype, values.shape) != (x.dtype, x.shape):
                raise MismatchError(f"{where} is {values.dtype}{list(values.shape)}")
            if (wrong := x.bounds.excludes(values)).any():
                at = np.unravel_index(wrong.argmax(), wrong.shape)
                raise MismatchError(
                    f"{where} is out of bounds in {wrong.sum()} of {wrong.size} places. At "
                    f"{list(map(int, at))} the chip has {got[at]} and the reference {want[at]}; "
                    f"the bounds are {x.bounds.low[at]} and {x.bounds.high[at]}"
                )
    if device.backend != "model":
        compare(_named(run(graph, front_end, device)), _named(found))


def _named(outputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"output {number}": x for number, x in enumerate(outputs)}


def _smaller(graph: Graph) -> Iterator[Graph]:
    steps, outputs = [x for x in graph.tensors if x.operands], list(graph.outputs)
    yield from (replace(graph, outputs=[x]) for x in steps if [x] != outputs)
    if len(outputs) > 2:
        yield from (replace(graph, outputs=[y for y in outputs if y is not x]) for x in outputs)
    yield from (graph.with_input_for(x) for x in reversed(steps) if x not in outputs)


def run_trial(device: Device, seed: int, front_end: str) -> None:
    """Any failure becomes a :class:`MismatchError`, with a small graph that shows it."""

    def failure(graph: Graph) -> Exception | None:
        try:
            return check(graph, front_end, device)
        except Exception as error:  # a crash or a refusal is a fault too
            return error

    graph = draw_graph(device.chip, seed)
    if not (error := failure(graph)):
        return
    while smaller := next(
        ((x, y) for x in _smaller(graph) if type(y := failure(x)) is type(error)), None
    ):
        graph, error = smaller
    raise MismatchError(
        f"graph {seed}, through {front_end}: {type(error).__name__}: {error}\n{graph}\n"
        f"Run it again: make graph GEN={saved_chip(device.chip)} SEED={seed} "
        f"BACKEND={device.backend}"
    ) from error
