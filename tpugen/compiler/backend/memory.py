"""Gives each stored tensor its place. Two that are never alive together may share it."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.units import round_up
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.places import Places, find_places
from tpugen.compiler.backend.room import is_better_from_hbm
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Bags,
    Collective,
    Custom,
    Indexing,
    Loop,
    Repeat,
    Result,
    Spread,
)
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.compiler.ir.value import Node
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES


def stored_bytes(node: Node) -> int:
    return node.size * stored_itemsize(node.dtype)


@dataclass
class Allotment:
    """Room for ``owner``, from the kernel ``first`` to the kernel ``last``."""

    owner: Node
    first: int
    last: int
    memory: str = "hbm"
    offset: int = 0


@dataclass(frozen=True)
class MemoryPlan:
    """``places`` has the node whose room each computed one lies in, and where in that room.

    Inputs, outputs and constants have buffers of their own, and so no allotment. ``states`` has
    the outputs that share an input's buffer instead, and those inputs. ``reserved`` has the VMEM
    that each kernel must leave to tensors.
    """

    places: Places
    allotments: dict[Node, Allotment]
    sizes: dict[str, int]
    states: dict[Node, Node]
    reserved: list[int]


def plan_memory(
    graph: Graph, kernels: Sequence[Kernel], chip: Chip, spare: Sequence[int]
) -> MemoryPlan:
    """``spare`` has the VMEM that each kernel can do without."""
    places, states = find_places(graph, kernels)
    allotments, sizes, tops = _lifetimes(graph, kernels, places), dict[str, int](), [0] * len(spare)
    distant = [x for node in graph.nodes for x in _kept_out_of_vmem(node)]
    products = (kernel.product for kernel in kernels if kernel.product)
    distant += [x.operands[0].node for x in products if is_better_from_hbm(chip, x)]
    outside = {places[x][0] for x in distant}
    remote = Bags | Spread | Collective | Custom | Result
    indexed = (node for node in graph.nodes if isinstance(node.op, remote))
    in_hbm = {places[x][0] for node in indexed for x in _kept_out_of_vmem(node)}
    alive: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for room in allotments.values():
        if (size := round_up(stored_bytes(room.owner), chip.row_bytes)) > MAX_TENSOR_BYTES:
            raise InputError(f"a tensor of {list(room.owner.shape)} is too big for the chip")
        life = slice(room.first, room.last + 1)
        vmem = min(spare[life]) * (room.owner not in outside)
        for memory, limit in _arenas(vmem, chip.cmem * (room.owner not in in_hbm)):
            alive[memory] = [span for span in alive[memory] if span[2] >= room.first]
            room.memory, room.offset = memory, _first_gap(alive[memory], size)
            if room.offset + size <= limit:
                break
        insort(alive[room.memory], (room.offset, top := room.offset + size, room.last))
        sizes[room.memory] = max(sizes.get(room.memory, 0), top)
        if room.memory == "vmem":
            tops[life] = [max(other, top) for other in tops[life]]
    # A kernel's first loads would have to wait if they went where the kernel before still reads.
    earlier = zip([0, *tops], tops, spare, strict=False)
    reserved = [max(top, min(before, most)) for before, top, most in earlier]
    return MemoryPlan(places, allotments, sizes, states, reserved)


def _kept_out_of_vmem(node: Node) -> list[Node]:
    """What the SparseCores or the scalar unit read, and what is moved by index or by links."""
    operands = [x.node for x in node.operands]
    if isinstance(node.op, Loop | Repeat):
        return [operands[isinstance(node.op, Repeat)]]
    if isinstance(node.op, Collective | Custom | Result):
        return [node, *operands]
    if not isinstance(node.op, Indexing):
        return []
    return operands[:1] if isinstance(operands[1].op, Loop) else [node, *operands]


def _lifetimes(graph: Graph, kernels: Sequence[Kernel], places: Places) -> dict[Node, Allotment]:
    outputs, allotments = {x.node for x in graph.outputs.values()}, dict[Node, Allotment]()
    starts: list[int] = []
    flying: list[Node] = []  # the owners of a collective's result and operand, until it is needed
    hidden: dict[Node | None, set[Node]] = defaultdict(set)  # those of a task, by its cover
    for now, kernel in enumerate(kernels):
        owners = [places[node][0] for node in kernel.stored]
        for owner in (owner for owner in owners if owner not in outputs):
            allotments.setdefault(owner, Allotment(owner, now, now))
        owners += [places[x.node][0] for member in kernel.members for x in member.operands]
        if not set(flying[:1]).isdisjoint(owners):
            flying = []
        flying = owners if isinstance(kernel.root.op, Collective) else flying
        if kernel.cover:
            hidden[kernel.cover].update(owners)
        for owner in allotments.keys() & {*owners, *flying, *hidden.pop(kernel.root, ())}:
            allotments[owner].last = now
        if isinstance(kernel.root.op, Loop):
            starts.append(now)
        elif isinstance(kernel.root.op, Repeat):  # the next pass reads again what came from before
            start = starts.pop()
            for room in (x for x in allotments.values() if x.first < start < x.last):
                room.last = now
    return allotments


def _arenas(vmem: int, cmem: int) -> Iterator[tuple[str, int]]:
    """The nearest memory that has room, and then as many stretches of HBM as it takes."""
    yield from (("vmem", vmem), ("cmem", cmem), ("hbm", MAX_TENSOR_BYTES))
    yield from ((f"hbm{number}", MAX_TENSOR_BYTES) for number in count(2))


def _first_gap(spans: Sequence[tuple[int, int, int]], size: int) -> int:
    free = 0
    for start, stop, _ in spans:
        if start - free >= size:
            break
        free = stop
    return free
