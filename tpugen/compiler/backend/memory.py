"""Gives each stored tensor its place. Two that are never alive together may share it."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.units import round_up
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.room import is_better_from_hbm
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Concatenate, Gather, Input, Op, Scatter
from tpugen.compiler.ir.strides import Strided, row_major
from tpugen.compiler.ir.types import STORED_AS, numpy_type
from tpugen.compiler.ir.value import Node, Value, filled, in_layer
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES


def stored_bytes(node: Node) -> int:
    return node.size * numpy_type(STORED_AS[node.dtype]).itemsize


def with_own_places(graph: Graph) -> Graph:
    """Lets each output and each piece to be joined be computed in its place, or else copies it.

    A scatter works in its table's place, so that too is copied if anything else needs it.
    """
    new: dict[Node, Node] = {}
    claimed: set[Node] = set()

    def moved(x: Value) -> Value:
        return replace(x, node=new[x.node])

    def own(x: Value, *, may_stay: bool) -> Value:
        if may_stay and x.node.operands and x.node not in claimed:
            claimed.add(x.node)
            return moved(x)
        return (
            Value.of(Node(Op.COPY, (moved(x),), x.dtype, x.shape))
            if x.size
            else filled(0, x.dtype, x.shape)
        )

    def piece(x: Value) -> Value:
        shapes = [[extent for extent in y.shape if extent > 1] for y in (x, x.node)]
        only_dense = isinstance(x.node.op, Gather | Scatter)
        return own(x, may_stay=alone(x) and not only_dense and shapes[0] == shapes[1])

    def alone(x: Value) -> bool:
        return len(graph.uses[x.node]) == 1 and x.covers_node

    def is_state(scatter: Node) -> bool:
        """Whether it is an output, or only goes on to be updated into one."""
        while True:
            (reader, x), *others = uses = graph.uses[scatter]
            if others or not (reader and isinstance(reader.op, Scatter)):
                return any(y is None and view.covers_node for y, view in uses)
            if x is not reader.operands[0] or not x.covers_node:
                return False
            scatter = reader

    def table(scatter: Node) -> Value:
        x = scatter.operands[0]
        if isinstance(x.node.op, Input) and alone(x) and is_state(scatter):
            return moved(x)
        return own(x, may_stay=alone(x))

    for node in graph.nodes:
        with in_layer(node.layer):
            if isinstance(node.op, Scatter):
                operands = (table(node), *map(moved, node.operands[1:]))
            else:
                placed = piece if isinstance(node.op, Concatenate) else moved
                operands = tuple(map(placed, node.operands))
            new[node] = Node(node.op, operands, node.dtype, node.shape)
    outputs = {}
    for name, x in graph.outputs.items():
        with in_layer(x.node.layer or name):
            outputs[name] = own(x, may_stay=x.covers_node)
    return Graph(outputs)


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

    places: dict[Node, tuple[Node, Strided]]
    allotments: dict[Node, Allotment]
    sizes: dict[str, int]
    states: dict[Node, Node]
    reserved: list[int]


def plan_memory(
    graph: Graph, kernels: Sequence[Kernel], chip: Chip, spare: Sequence[int]
) -> MemoryPlan:
    """``spare`` has the VMEM that each kernel can do without."""
    places: dict[Node, tuple[Node, Strided]] = {}
    states: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        owner, view = places.setdefault(node, (node, Strided(node.shape, row_major(node.shape), 0)))
        if isinstance(node.op, Scatter):
            table = node.operands[0].node
            places[table] = owner, Strided(table.shape, row_major(table.shape), 0)
            states |= {owner: table} if isinstance(table.op, Input) else {}
        corners = node.op.corners if isinstance(node.op, Concatenate) else ()
        for x, corner in zip(node.operands, corners, strict=False):
            spans = (slice(start, start + n) for start, n in zip(corner, x.shape, strict=True))
            part = view[tuple(spans)].restride(x.node.shape)
            assert part
            places[x.node] = owner, part

    allotments, sizes, tops = _lifetimes(graph, kernels, places), dict[str, int](), [0] * len(spare)
    # SparseCores and the kernels that move slices by index take their tensors from CMEM or HBM.
    indexing = [node for node in graph.nodes if isinstance(node.op, Gather | Scatter)]
    distant = [x for node in indexing for x in (node, *(y.node for y in node.operands))]
    products = (kernel.product for kernel in kernels if kernel.product)
    distant += [x.operands[0].node for x in products if is_better_from_hbm(chip, x)]
    outside = {places[x][0] for x in distant}
    alive: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for room in allotments.values():
        if (size := round_up(stored_bytes(room.owner), chip.row_bytes)) > MAX_TENSOR_BYTES:
            raise InputError(f"a tensor of {list(room.owner.shape)} is too big for the chip")
        life = slice(room.first, room.last + 1)
        for memory, limit in _arenas(min(spare[life]) * (room.owner not in outside), chip.cmem):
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


def _lifetimes(
    graph: Graph, kernels: Sequence[Kernel], places: Mapping[Node, tuple[Node, Strided]]
) -> dict[Node, Allotment]:
    outputs, allotments = {x.node for x in graph.outputs.values()}, dict[Node, Allotment]()
    for now, kernel in enumerate(kernels):
        owners = [places[node][0] for node in kernel.stored]
        for owner in (owner for owner in owners if owner not in outputs):
            allotments.setdefault(owner, Allotment(owner, now, now))
        for node in (*owners, *(x.node for member in kernel.nodes for x in member.operands)):
            if node in allotments:
                allotments[node].last = now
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
