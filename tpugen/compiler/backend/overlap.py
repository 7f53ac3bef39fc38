"""Orders kernels so that the links work while the cores do.

Kernels are known by number. ``needs`` has those that each one reads, and ``links`` says which are
collectives. One of those is under way at a time, until a kernel needs its result.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from math import prod

from tpugen.arch.chip import Chip
from tpugen.arch.formats import BF16
from tpugen.arch.timing import vector_cycles
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.ir.operations import Attention, Collective, Contract, Op, Pattern
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.compiler.ir.value import Node, Value
from tpugen.kernels.lang.exchange import PACE

_KERNEL_CYCLES, _COLLECTIVE_CYCLES = 300, 1500  # for one that has next to nothing to do
_TURNING = 2.5  # cycles for each vector of a transposition


def _bytes(x: Value) -> int:
    return x.compact().size * stored_itemsize(x.dtype)


def link_cycles(chip: Chip, node: Node) -> float:
    """Those in which the links carry a collective."""
    op = node.op
    assert isinstance(op, Collective)
    size = max(map(_bytes, (Value.of(node), *node.operands)))
    chips = len(op.groups[0])
    if op.pattern is Pattern.PERMUTE:
        return size / chip.link_width
    moved = size * (1 - 1 / chips) * (1 + (op.pattern is Pattern.ALL_REDUCE))
    return moved / chip.link_width / min(chip.links, chips)


def mxu_cycles(chip: Chip, kernel: Kernel) -> float:
    root, peak = kernel.root, chip.peak_macs(BF16 if chip.has_floats else next(iter(chip.rates)))
    if (product := kernel.product) and isinstance(product.op, Contract):
        return product.size * prod(product.operands[1].shape[product.op.batch + 1 :]) / peak
    return (
        2 * root.size * root.operands[1].shape[-2] / peak if isinstance(root.op, Attention) else 0
    )


def lane_cycles(chip: Chip, kernel: Kernel) -> float:
    vectors = prod(kernel.shape) // chip.size
    return vector_cycles(chip, vectors, chip.size, kernel.bundles(chip.size)) / chip.cores


def outlasts_mxus(chip: Chip, kernel: Kernel) -> bool:
    """Or comes near enough to that to hold them up."""
    return 2 * lane_cycles(chip, kernel) > mxu_cycles(chip, kernel)


def rough_cycles(chip: Chip, kernel: Kernel) -> float:
    if isinstance((root := kernel.root).op, Collective):
        return link_cycles(chip, root) + _COLLECTIVE_CYCLES
    moving = max(sum(map(_bytes, kernel.all_leaves)), _bytes(Value.of(root))) / chip.port_bytes
    if root.op is Op.COPY and root.operands[0].strides[-1:] > (1,):
        moving = _TURNING * root.size / chip.size
    return (
        max(mxu_cycles(chip, kernel), lane_cycles(chip, kernel), moving / chip.cores)
        + _KERNEL_CYCLES
    )


def under_collectives(
    needs: Sequence[set[int]], links: Sequence[bool], cycles: Sequence[float]
) -> list[int]:
    """It heads for the next collective, and starts that once the last should be over. Meanwhile it
    takes what does not need that last one."""
    count, readers = len(needs), [list[int]() for _ in needs]
    for reader, own in enumerate(needs):
        for source in own:
            readers[source].append(reader)
    goals = [count] * count  # the first collective that needs each kernel
    for n in reversed(range(count)):
        goals[n] = n if links[n] else min((goals[x] for x in readers[n]), default=count)
    lacking, order = [len(own) for own in needs], list[int]()
    ready: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
    flying, left = None, 0.0

    def release(done: int | None) -> None:
        for n in readers[done] if done is not None else ():
            lacking[n] -= 1
            if not lacking[n]:
                heappush(ready[links[n]], (goals[n], n))

    for n in (n for n in range(count) if not needs[n]):
        heappush(ready[links[n]], (goals[n], n))
    while len(order) < count:
        if flying is not None and (left <= 0 or not ready[False]):
            flying = release(flying)
        elif flying is None and ready[True]:
            order.append(flying := heappop(ready[True])[1])
            left = PACE * cycles[flying]
        else:
            order.append(n := heappop(ready[False])[1])
            left -= cycles[n]
            release(n)
    return order


def waits_for_links(
    needs: Sequence[set[int]], links: Sequence[bool], cycles: Sequence[float]
) -> dict[int, float]:
    """For kernels in their order: how long the cores wait for each collective."""
    waits, flying = dict[int, float](), None
    for n, own in enumerate(needs):
        if links[n]:
            waits[flying := n] = cycles[n]
        elif flying in own:
            flying = None
        elif flying is not None:
            waits[flying] = max(waits[flying] - cycles[n] / PACE, 0)
    return waits
