"""Gathers nodes into kernels. What a kernel computes on the way to its result stays in VMEM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod
from typing import NamedTuple

from tpugen.arch.commands import ADDRESSES
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Bitcast,
    Call,
    Carried,
    Cast,
    Concatenate,
    Contract,
    Custom,
    Elementwise,
    Final,
    Op,
    Reduce,
    Result,
    View,
)
from tpugen.compiler.ir.ranges import fits
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import BYTE_INTEGERS
from tpugen.compiler.ir.value import Node, Value
from tpugen.kernels.lang import maths

# Each tensor takes a scalar register and an address of the vector unit, and each operation a slot.
_MOST_TENSORS, _MOST_SLOTS = 5, 96
# Bundles for each slot: of a library function alone, and of any formula in two streams.
_CHAINED, _PAIRED = 0.75, 0.56
# These have no kernel. What they hold is computed in its place, or is there already.
Placed = Concatenate | Carried | Final | View


class Limits(NamedTuple):
    """Whether a product can give ``whole_rows``, and whether an epilogue ``outlasts`` its MXUs."""

    whole_rows: Callable[[Node], bool]
    outlasts: Callable[["Kernel"], bool]


def is_along_rows(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.op.axes == (len(node.shape) - 1,)


def _is_free(node: Node) -> bool:
    keeps_value = isinstance(node.op, Cast) and fits(node.operands[0], node.dtype)
    return keeps_value or isinstance(node.op, Bitcast)


def slots(node: Node) -> int:
    """The operations of the vector unit that it takes."""
    return maths.operations(op.function, op.accuracy) if isinstance(op := node.op, Call) else 1


@dataclass(frozen=True)
class Kernel:
    """``nodes`` has operands first. Their formula runs over ``shape``.

    It may start with a ``product``, and have reductions along rows, or else end in a fold. One with
    a product may store a ``bf16_copy`` of its result too, and what its ``followers`` make of that.

    One with a ``cover`` runs under later kernels, up to the one of that root. It is to go at a
    ``pace`` that lasts until then.
    """

    nodes: list[Node]
    shape: Shape
    product: Node | None
    reads: set[Value]
    bf16_copy: Node | None = None
    followers: tuple["Kernel", ...] = ()
    cover: Node | None = None
    pace: float = 1

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def stored(self) -> list[Node]:
        return [self.root, *filter(None, [self.bf16_copy]), *(x.root for x in self.followers)]

    @property
    def members(self) -> list[Node]:
        """All that it computes."""
        others = (node for follower in self.followers for node in follower.nodes)
        return [*self.nodes, *filter(None, [self.bf16_copy]), *others]

    @property
    def all_leaves(self) -> list[Value]:
        """With those of its followers."""
        others = (x for follower in self.followers for x in follower.leaves)
        return [*dict.fromkeys([*self.leaves, *(x for x in others if x.node is not self.root)])]

    @property
    def reductions(self) -> list[Node]:
        return [node for node in self.nodes if is_along_rows(node)]

    @property
    def folds(self) -> bool:
        return isinstance(self.root.op, Reduce) and not is_along_rows(self.root)

    @property
    def layer(self) -> str:
        return (self.product or next(iter(self.reductions), self.root)).layer

    @property
    def leaves(self) -> list[Value]:
        """The tensors that its formula reads, in order."""
        operands = (x for node in self.nodes if node is not self.product for x in node.operands)
        return [x for x in dict.fromkeys(operands) if x in self.reads]

    @property
    def _pairs(self) -> bool:
        """Whether it can run as two streams, each with its own address for a tensor of rows."""
        moving = 1 + bool(self.product) + sum(prod(x.shape[:-1]) > 1 for x in self.leaves)
        tensors = 1 + bool(self.product) + len(self.leaves)
        return not self.reductions and tensors + moving <= len(ADDRESSES)

    @property
    def midpoint(self) -> Node | None:
        """Bytes to keep in VMEM on the way, so that the passes on both sides can run in pairs."""
        if self._pairs or self.reductions or not self.product:
            return None
        inner = (x for x in self.nodes[:-1] if x.shape == self.shape)
        return next((x for x in inner if x.dtype in BYTE_INTEGERS), None)

    def bundles(self, size: int) -> float:
        """About how many each vector takes: its longest chain, or for two streams, its slots."""
        chains, total = dict[Node, float](), 0
        for node in self.nodes:
            own = node is not self.product and not _is_free(node)
            total += (own := slots(node) * (own and node.shape == self.shape))
            own = max(own * _CHAINED, bool(own))
            if is_along_rows(node):  # the lanes' totals meet in a few steps more
                own = 1 + size.bit_length() * min(size / self.shape[-1], 1)
            chains[node] = own + max(chains.get(x.node, 0) for x in node.operands)
        paired = self._pairs or bool(self.midpoint)
        copying = bool(self.bf16_copy and not self.reductions)
        copying += sum(follower.bundles(size) for follower in self.followers)
        return max(min(chains[self.root], total * _PAIRED if paired else inf), 1) + copying

    def grown(self, node: Node, whole_rows: Callable[[Node], bool]) -> "Kernel | None":
        """With a node that only it reads, if one kernel can compute both."""
        shape, product, per_row = self.shape, self.product, node.shape == (*self.shape[:-1], 1)
        if isinstance(node.op, Elementwise):
            joins = (node.shape == shape or per_row) and not _rearranges(node)
        elif is_along_rows(node):
            shape = node.operands[0].shape
            joins = per_row and not self.folds and self.shape[-1] in (1, shape[-1])
            joins = joins and (not product or (shape == self.shape and whole_rows(product)))
        else:
            joins = (
                isinstance(node.op, Contract)
                and node.shape == shape
                and not (product or self.folds)
            )
            joins, product = joins and (not self.reductions or whole_rows(node)), node
        reads = self.reads - {Value.of(node)} | _reads(node)
        return Kernel([node, *self.nodes], shape, product, reads) if joins else None


def _reads(node: Node) -> set[Value]:
    """What the node's formula loads. A number is part of the routine."""
    return {x for x in node.operands if x.number is None and _is_formula(node)}


def _rearranges(node: Node) -> bool:
    """Such a copy is quicker as a kernel of its own, through the cross-lane unit."""
    return node.op is Op.COPY and node.operands[0].strides[-1] > 1


def _is_formula(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Reduce)


def _narrower_edge(kernel: Kernel) -> Node | None:
    """Bytes that it makes from another kernel's sums. That kernel had better store those."""
    from_sums: set[Node] = set()
    for node in kernel.nodes[:-1]:
        for x in node.operands if node is not kernel.product else ():
            stored = x in kernel.reads and x.node.operands and x.dtype == "int32"
            if x.node in from_sums or (stored and x.node.size == kernel.root.size):
                from_sums.add(node)
        if node in from_sums and node.dtype in BYTE_INTEGERS:
            return node
    return None


def _largest_kernel(root: Node, graph: Graph, limits: Limits) -> Kernel:
    edges: set[Node] = set()
    while edge := _narrower_edge(kernel := _grow(root, graph, limits, edges)):
        edges.add(edge)
    return kernel


def _grow(root: Node, graph: Graph, limits: Limits, edges: set[Node]) -> Kernel:
    """It takes in the latest node first. On the way it may read more tensors than it can keep."""
    shape = root.operands[0].shape if isinstance(root.op, Reduce) else root.shape
    best = kernel = Kernel(
        [root], shape, root if isinstance(root.op, Contract) else None, _reads(root)
    )
    tried = set(edges)
    while untried := {x.node for x in kernel.reads} - tried:
        tried.add(node := max(untried, key=lambda x: x.serial))
        joins = sum(map(slots, [node, *kernel.nodes])) <= _MOST_SLOTS and node.loops == root.loops
        if joins and all(
            y and y in kernel.nodes and _is_formula(y) and x.is_whole for y, x in graph.uses[node]
        ):
            grown = kernel.grown(node, limits.whole_rows) or kernel
            # Once the product is in, the rest does not need it, and may run under another.
            if kernel.product and isinstance(node.op, Call) and limits.outlasts(grown):
                continue
            kernel = grown
            best = kernel if len(kernel.reads) + bool(kernel.product) <= _MOST_TENSORS else best
    return best


def fuse(graph: Graph, limits: Limits) -> list[Kernel]:
    """Each after those that it needs."""
    kernels, taken = list[Kernel](), {x for x in graph.nodes if isinstance(x.op, Result)}
    for node in reversed(graph.nodes):
        if isinstance(node.op, Custom):
            results = (Kernel([x], x.shape, None, set()) for x, _ in graph.uses[node] if x)
            kernels.append(Kernel([node], node.shape, None, set(), followers=tuple(results)))
        elif node.operands and not isinstance(node.op, Placed) and node not in taken:
            kernels.append(_largest_kernel(node, graph, limits))
            taken.update(kernels[-1].nodes)
    return _with_followers(_with_bf16_copies(kernels[::-1]), limits)


def _with_bf16_copies(kernels: list[Kernel]) -> list[Kernel]:
    """A product's epilogue takes a bundle more, which its MXUs mostly hide, to save a kernel."""
    result = {kernel.root: kernel for kernel in kernels}
    for kernel in kernels:
        if kernel.nodes == [kernel.root] and kernel.root.op == Cast("bf16"):
            source = result.get((x := kernel.root.operands[0]).node)
            if source and x.is_whole and source.product and not source.bf16_copy:
                result[x.node] = replace(source, bf16_copy=result.pop(kernel.root).root)
    return list(result.values())


def _with_followers(kernels: list[Kernel], limits: Limits) -> list[Kernel]:
    """Likewise for any formula of a result that others read too, as far as the MXUs hide it."""
    result = {kernel.root: kernel for kernel in kernels}
    for kernel in kernels:
        if not (kernel.reads and all(isinstance(x.op, Elementwise) for x in kernel.nodes)):
            continue
        *others, x = sorted(kernel.reads, key=lambda x: x.node.serial)
        source = result.get(x.node)
        if not (source and source.product and x.is_whole) or source.reductions:
            continue
        alike = (kernel.shape, kernel.root.loops) == (source.shape, source.root.loops)
        ready = all(not y.node.operands or y.node.serial < source.product.serial for y in others)
        grown = replace(source, followers=(*source.followers, kernel))
        if alike and ready and len(grown.all_leaves) < _MOST_TENSORS and not limits.outlasts(grown):
            result[x.node] = grown
            del result[kernel.root]
    return list(result.values())
