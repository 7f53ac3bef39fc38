"""Merges collectives that are too small to fill the links, and cuts up those that all wait for."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise

from tpugen.arch.chip import Chip
from tpugen.arch.units import ceil_div, round_up
from tpugen.compiler.ir.graph import Graph, earliest_first
from tpugen.compiler.ir.operations import Collective, Contract, Elementwise, Op, Pattern
from tpugen.compiler.ir.rewrite import rebuild, remade
from tpugen.compiler.ir.structure import concatenate
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.compiler.ir.value import Node, Value, in_layer, make

# In flits. Below the first, a collective costs more to start than to copy into another.
_SMALL, _MERGED = 2048, 16384
_CYCLES_IN_A_PIECE, _MOST_PIECES = 2500, 4


def _flits(node: Node, chip: Chip) -> float:
    each = stored_itemsize(node.dtype)
    return max(node.size, node.operands[0].size) * each / chip.link_width


def _buckets(graph: Graph, chip: Chip) -> Iterator[list[Node]]:
    """Small collectives of one kind. As many lie before each, so that none needs another."""
    depths, alike = dict[Node, int](), defaultdict[Hashable, list[Node]](list)
    for node in graph.nodes:
        depths[node] = max((depths[x.node] for x in node.operands), default=0)
        if isinstance(node.op, Collective):
            depths[node] += 1
            if _flits(node, chip) <= _SMALL:
                alike[node.op, node.dtype, node.loops, depths[node]].append(node)
    for nodes in alike.values():
        buckets = defaultdict[float, list[Node]](list)
        for node, total in zip(nodes, accumulate(_flits(x, chip) for x in nodes), strict=True):
            buckets[total // _MERGED].append(node)
        yield from (bucket for bucket in buckets.values() if len(bucket) > 1)


def _together(graph: Graph, buckets: Mapping[Node, list[Node]]) -> Iterator[Node]:
    """The nodes in their order, but for those that must wait until all of a bucket can be made."""
    nodes = {node.serial: node for node in graph.nodes}
    needs = {
        serial: {x.node.serial for member in buckets.get(node, [node]) for x in member.operands}
        for serial, node in nodes.items()
    }
    return (nodes[serial] for serial in earliest_first(needs))


def merge_small(graph: Graph, chip: Chip) -> Graph:
    buckets = {node: bucket for bucket in _buckets(graph, chip) for node in bucket}
    new, results = dict[Node, Value](), dict[Node, Value]()

    def build(node: Node, operands: tuple[Value, ...]) -> Value:
        if node not in buckets:
            return remade(node, operands)
        if node not in results:
            op = node.op
            assert isinstance(op, Collective)
            dealt = op.pattern in (Pattern.REDUCE_SCATTER, Pattern.ALL_TO_ALL)
            parts, given = len(op.groups[0]) if dealt else 1, (x.operands[0] for x in buckets[node])
            rows = [x.onto(new[x.node]).reshape(parts, x.size // parts) for x in given]
            whole = make(op, [concatenate(rows, 1).dense()])
            ends = pairwise(accumulate((x.shape[1] for x in rows), initial=0))
            for member, (start, stop) in zip(buckets[node], ends, strict=True):
                results[member] = whole[..., start:stop].reshape(*member.shape)
        return results[node]

    return rebuild(graph, build, _together(graph, buckets), new) if buckets else graph


def _pieces(length: int, wait: float, unit: int) -> list[slice]:
    count = min(int(wait // _CYCLES_IN_A_PIECE), _MOST_PIECES)
    step = round_up(ceil_div(length, max(count, 1)), unit)
    return [slice(start, start + step) for start in range(0, length, step)]


class _Rows:
    """Makes some rows of a product, and of the element-wise work on it, from each of ``parts``."""

    def __init__(self, graph: Graph, root: Node, parts: int) -> None:
        self._root, self._parts, self._chain = root, parts, list[Node]()
        self._axis = next((axis for axis, extent in enumerate(root.shape) if extent > 1), 0)
        node: Node | None = root
        while node and len(graph.uses[node]) == 1 and node.loops == root.loops:
            self._chain.append(node)
            whole = (x.node for x in node.operands if x.is_whole and x.shape == root.shape)
            goes_on = isinstance(node.op, Elementwise) and node.op is not Op.COPY
            node = max(whole, key=lambda x: x.serial, default=None) if goes_on else None

    @property
    def length(self) -> int:
        """The rows in each part, or 0 if they cannot be made apart."""
        op, shape = self._chain[-1].op if self._chain else None, self._root.shape
        suits = isinstance(op, Contract) and not op.batch and self._axis < op.rows
        length, rest = divmod(shape[self._axis], self._parts) if suits else (0, 0)
        return 0 if rest else length

    def make(self, rows: slice, new: Mapping[Node, Value]) -> Value:
        def cut(x: Value) -> Value:
            return x.reshape(self._parts, self.length, *x.shape[self._axis + 1 :])[:, rows]

        *others, product = self._chain
        assert isinstance(product.op, Contract)
        (a, b), count = (x.onto(new[x.node]) for x in product.operands), product.op.rows
        with in_layer(product.layer):
            made = {product: make(replace(product.op, rows=count + 1 - self._axis), [cut(a), b])}
            for node in reversed(others):
                operands = (
                    made.get(x.node) or cut(x.onto(new[x.node]).broadcast(node.shape)).compact()
                    for x in node.operands
                )
                made[node] = make(node.op, list(operands))
        return made[self._root]


def pipeline_with_products(graph: Graph, chip: Chip, waits: Mapping[Node, float]) -> Graph:
    """Where the cores would wait so long for a collective, it goes in pieces, and so does the
    product that makes its operand or reads its result."""
    new: dict[Node, Value] = {}

    def after_product(node: Node, op: Collective) -> Value | None:
        (x,), scatters = node.operands, op.pattern is Pattern.REDUCE_SCATTER
        rows = _Rows(graph, x.node, len(op.groups[0]) if scatters else 1)
        if not (x.covers_node and rows.length):
            return None
        if len(pieces := _pieces(rows.length, waits[node], chip.size)) < 2:
            return None
        sums = [make(op, [rows.make(piece, new).dense()]) for piece in pieces]
        return concatenate(sums, int(not scatters)).reshape(*node.shape)

    def gathered(x: Value) -> Value | None:
        """The chip's own part, if ``x`` is all that a gather gives, and all that reads it."""
        gathers = isinstance(op := x.node.op, Collective) and op.pattern is Pattern.ALL_GATHER
        alone = gathers and len(graph.uses[x.node]) == 1 and x.covers_node
        return (own := x.node.operands[0]).onto(new[own.node]) if alone else None

    def before_product(node: Node, op: Contract, a: Value, b: Value) -> Value | None:
        (left, right), (n, k) = node.operands, b.shape
        if (own := gathered(left)) and own.size % k == 0:
            rows = own.reshape(own.size // k, k)
            parts = [rows[x] for x in _pieces(rows.shape[0], waits[left.node], chip.size)]
            sums = [make(replace(op, rows=2), [make(left.node.op, [x]), b]) for x in parts]
            return concatenate(sums, 1).reshape(*node.shape) if parts[1:] else None
        if (own := gathered(right.move(0, 1))) and own.size % n == 0:
            rows = own.reshape(own.size // n, n)
            parts = [rows[:, x].dense() for x in _pieces(n, waits[right.node], chip.columns)]
            blocks = [make(right.node.op, [x]).reshape(k, x.shape[1]).move(0, 1) for x in parts]
            return concatenate([make(op, [a, x]) for x in blocks], -1) if parts[1:] else None
        return None

    def build(node: Node, operands: tuple[Value, ...]) -> Value:
        op, found = node.op, None
        if isinstance(op, Collective) and op.how:
            found = after_product(node, op)
        elif isinstance(op, Contract) and not op.batch and operands[1].rank == 2:
            found = before_product(node, op, *operands)
        return found or remade(node, operands)

    return rebuild(graph, build, new=new)
