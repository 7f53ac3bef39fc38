"""Whether doubling the engine that a run names helps it more than doubling any other."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
from bench_result import Result

import tpugen
from tpugen import lang as tl
from tpugen import ops

# No preset can double all five engines, each by one key. This v5e at size 16 can.
_NARROW = {"mxus": 1, "mxu_ports": 1, "weight_rows": 1, "sublanes": 1, "vector_alus": 2}
_NARROW |= {"hbm_channels": 2, "hbm_gbps": 72, "link_width": 8}
_KEYS = {"mxu": "mxus", "vector": "sublanes", "weights": "weight_rows"}
_KEYS |= {"hbm": "hbm_gbps", "links": "link_width"}


def _matmul(m: int, k: int, n: int) -> Callable[[tl.ProgramBuilder], object]:
    def build(p: tl.ProgramBuilder) -> None:
        a, b = p.input("a", "bf16", (m, k)), p.input("b", "bf16", (n, k))
        ops.matmul(p, a, b, p.output("c", "float32", (m, n)), transpose_b=True)

    return build


def _by_element(formula: Callable[..., tl.Array], count: int) -> Callable[..., object]:
    def build(p: tl.ProgramBuilder) -> None:
        tensors = [p.input(f"x{n}", "float32", (256, 256)) for n in range(count)]
        ops.elementwise(p, formula, *tensors, out=p.output("y", "float32", (256, 256)))

    return build


def _all_reduce(p: tl.ProgramBuilder) -> None:
    ops.all_reduce(p, p.input("x", "float32", [1 << 16]), p.output("y", "float32", [1 << 16]))


_WORKS = {
    "matmul, 192x256x256": _matmul(192, 256, 256),
    "GELU": _by_element(tl.gelu, 1),
    "matmul, 4x768x512": _matmul(4, 768, 512),
    "a sum of two tensors": _by_element(lambda a, b: a + b, 2),
    "all-reduce": _all_reduce,
}


def _stats(pod: tpugen.Pod, build: Callable[..., object]) -> tpugen.Stats:
    build(p := tl.ProgramBuilder(pod.chip, pod.topology))
    given = (program := p.build()).buffers.items()
    inputs = {name: np.ones(x.shape, np.float32) for name, x in given if x.role == "input"}
    pod.execute(program, [inputs] * len(pod))
    return pod.stats


def doublings() -> Iterator[Result]:
    """On two chips, with HBM throttled."""
    changes = {"": {}} | {engine: {key: 2 * _NARROW[key]} for engine, key in _KEYS.items()}
    hbm, named = tpugen.SimulatedHbm(throttle=True), set[str | None]()
    with ExitStack() as stack:
        pods = {
            engine: stack.enter_context(tpugen.Pod("v5e", 2, 16, overrides=_NARROW | x, hbm=hbm))
            for engine, x in changes.items()
        }
        for work, build in _WORKS.items():
            plain = _stats(pods[""], build)
            gains = {x: (plain.cycles or 0) / (_stats(pods[x], build).cycles or 1) for x in _KEYS}
            own, other = gains.pop(str(plain.limit), 1), max(gains, key=gains.__getitem__)
            figure = f"{plain.limit} {own:.2f}x, {other} {gains[other]:.2f}x"
            advised = _KEYS.get(str(plain.limit), "?") in str(plain.advice)
            met = advised and own > gains[other]
            yield Result("v5e, changed", work, plain.cycles, figure, "the most", met)
            named.add(plain.limit)
    yield Result("", "different limits", None, str(len(named)), "5", len(named) == len(_WORKS))
