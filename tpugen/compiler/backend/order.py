"""Orders kernels so that each loop is in one piece, and each can overlap the one before it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from tpugen.arch.chip import Chip
from tpugen.compiler.backend.cycles import outlasts_mxus, rough_cycles
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.overlap import in_flight, under_collectives
from tpugen.compiler.backend.phases import Unit, in_phases
from tpugen.compiler.ir.operations import (
    Collective,
    Concatenate,
    Elementwise,
    Loop,
    Reduce,
    Repeat,
)
from tpugen.compiler.ir.value import Node

# How far ahead a kernel may come from. Its result then takes room for that much longer.
_REACH = 4
# A task is spread over this share of its cover, so that its turns are short.
_FILL = 0.95


def _sources(node: Node) -> Iterator[Node]:
    """A concatenation has no kernel. Its pieces are computed in their places."""
    for x in node.operands:
        yield from _sources(x.node) if isinstance(x.node.op, Concatenate) else [x.node]


def in_order(kernels: Sequence[Kernel], chip: Chip) -> list[Kernel]:
    """A loop runs from the kernel of its head to that of its end, after all that it needs."""
    within: dict[tuple[Loop, ...], list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        if isinstance(kernel.root.op, Repeat):
            within[kernel.root.loops] += within.pop(kernel.root.operands[0].node.loops)
        within[kernel.root.loops].append(kernel)
    runs = groupby(within[()], lambda kernel: isinstance(kernel.root.op, Loop | Repeat))
    return [x for is_edge, run in runs for x in (run if is_edge else _arranged(list(run), chip))]


def needs_of(kernels: Sequence[Kernel]) -> list[set[int]]:
    """For each, the numbers of those whose results it reads."""
    maker = {node: n for n, kernel in enumerate(kernels) for node in kernel.stored}
    return [
        {maker[x] for node in kernel.members for x in _sources(node) if x in maker} - {n}
        for n, kernel in enumerate(kernels)
    ]


def links_of(kernels: Sequence[Kernel]) -> list[bool]:
    """For each, whether it is a collective."""
    return [isinstance(x.root.op, Collective) for x in kernels]


def _arranged(kernels: Sequence[Kernel], chip: Chip) -> list[Kernel]:
    if not any(links := links_of(kernels)):
        return _phased(kernels, chip) or [kernels[n] for n in _side_by_side(needs_of(kernels))]
    cycles = [rough_cycles(chip, x) for x in kernels]
    order = [kernels[n] for n in under_collectives(needs_of(kernels), links, cycles)]
    return list(_phased_between_collectives(order, chip))


def _phased_between_collectives(order: Sequence[Kernel], chip: Chip) -> Iterator[Kernel]:
    """A collective is a task too, and only one task runs at a time.

    Work for the lanes that would run over a collective goes before it, if products hide it there.
    """
    flights, free = in_flight(needs_of(order), links_of(order)), list[Kernel]()
    for is_busy, run in groupby(range(len(order)), lambda n: flights[n] is not None):
        kernels = [order[n] for n in run]
        if not is_busy:
            free = kernels
            continue
        early = list(takewhile(lambda x: _unit(x, chip) is Unit.LANES, kernels[1:]))
        both = (_phased([*free, *early], chip) or []) if early else []
        if both and {x.root for x in early} <= {x.root for x in both if x.cover}:
            yield from (*both, kernels[0], *kernels[1 + len(early) :])
        else:
            yield from (*(_phased(free, chip) or free), *kernels)
        free = []
    yield from _phased(free, chip) or free


def _phased(kernels: Sequence[Kernel], chip: Chip) -> list[Kernel] | None:
    # Cores that share each kernel must meet between them, which a task cannot.
    if chip.cores > 1 or not kernels:
        return None
    cycles = [rough_cycles(chip, x) for x in kernels]
    if not (phases := in_phases(needs_of(kernels), [_unit(x, chip) for x in kernels], cycles)):
        return None
    order: list[Kernel] = []
    for hidden, shown in phases:
        room, work = (sum(cycles[n] for n in side) for side in (shown, hidden))
        cover = kernels[shown[-1]].root
        order += [replace(kernels[n], cover=cover, pace=_FILL * room / work) for n in hidden]
        order += [kernels[n] for n in shown]
    return order


def _unit(kernel: Kernel, chip: Chip) -> Unit:
    if kernel.product and (kernel.reductions or outlasts_mxus(chip, kernel)):
        return Unit.OTHER  # it keeps both busy
    on_lanes = isinstance(kernel.root.op, Elementwise | Reduce)
    return Unit.MXUS if kernel.product else Unit.LANES if on_lanes else Unit.OTHER


def _side_by_side(needs: Sequence[set[int]]) -> list[int]:
    """Where the next kernel needs the last one's result, one that does not goes between them."""
    order, done, waiting = list[int](), set[int](), list(reversed(range(len(needs))))
    while waiting:
        ready = [n for n in waiting[: -_REACH - 1 : -1] if needs[n] <= done]
        chosen = next((n for n in ready if needs[n].isdisjoint(order[-1:])), ready[0])
        del waiting[waiting.index(chosen, -_REACH)]
        order.append(chosen)
        done.add(chosen)
    return order
