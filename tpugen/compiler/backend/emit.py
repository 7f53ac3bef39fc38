"""Turns planned kernels into calls of the kernel library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.topology import Topology
from tpugen.arch.units import round_up
from tpugen.compiler.backend.cycles import rough_cycles
from tpugen.compiler.backend.formulas import as_stored, write_formula
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.backend.memory import MemoryPlan
from tpugen.compiler.ir.control import pairs_of
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import (
    Attention,
    Bags,
    Collective,
    Combine,
    Contract,
    Counter,
    Custom,
    Indexing,
    Item,
    Lookup,
    Loop,
    Op,
    Pattern,
    Reduce,
    Repeat,
    Result,
    Scatter,
    Spread,
    Unpack,
)
from tpugen.compiler.ir.strides import Strided, inverse, transposed_axis
from tpugen.compiler.ir.types import STORED_AS, Unsupported, numpy_type
from tpugen.compiler.ir.value import Node, Value
from tpugen.kernels import lang as tl
from tpugen.kernels import ops
from tpugen.kernels.ir.expressions import Expression
from tpugen.kernels.lang import KernelError, Tensor, sparse
from tpugen.kernels.lang.repeating import repeated
from tpugen.kernels.lang.tasks import Task
from tpugen.kernels.ops.folding import fold
from tpugen.kernels.ops.gathering import combine, put, take
from tpugen.kernels.ops.pointwise import copy_tensor, swap_halves
from tpugen.kernels.ops.products import contract
from tpugen.kernels.ops.reductions import along
from tpugen.kernels.ops.row_products import contract_rows
from tpugen.kernels.ops.tiled_attention import attend

_HIGHEST_PASSES = 6


class Crowded(Exception):
    """A kernel was refused that might do with all of VMEM, and with its tensors outside it."""


def merged(tensors: Sequence[Tensor], count: int, start: int | Sequence[int] = 0) -> list[Tensor]:
    """So many axes from ``start`` on, as the fewest that all the tensors allow, from 1 up.

    Each tensor may have a start of its own.
    """
    starts = start if isinstance(start, Sequence) else [start] * len(tensors)
    groups: list[tuple[int, list[int]]] = []
    for axis in range(count):
        extent = max(x.shape[at + axis] for x, at in zip(tensors, starts, strict=True))
        strides = [x.strides[at + axis] for x, at in zip(tensors, starts, strict=True)]
        if groups and groups[-1][1] == [stride * extent for stride in strides]:
            groups[-1] = groups[-1][0] * extent, strides
        elif extent > 1:
            groups.append((extent, strides))
    groups = groups or [(1, [0] * len(tensors))]
    return [
        replace(
            x,
            shape=(*x.shape[:at], *(extent for extent, _ in groups), *x.shape[at + count :]),
            strides=(*x.strides[:at], *(s[n] for _, s in groups), *x.strides[at + count :]),
        )
        for n, (x, at) in enumerate(zip(tensors, starts, strict=True))
    ]


def _swaps_halves(x: Tensor, size: int) -> bool:
    """Within a vector, as rotary positions do. DMA would take a cycle for each half."""
    half, each = x.shape[-1], x.itemsize
    swapped = x.shape[-2:] == (2, half) and x.strides[-2:] == (-half * each, each)
    return swapped and size % (2 * half) == 0 and x.dtype == "float32"


class _Emitter:
    def __init__(
        self, p: tl.ProgramBuilder, graph: Graph, plan: MemoryPlan, buffers: Mapping[str, str]
    ) -> None:
        self.p, self._plan, self._uses = p, plan, graph.uses
        self.layer = ""
        self._counts: dict[Node, Expression] = {}  # for the head of each loop
        self._rooms: dict[Node, Tensor] = {}
        for name, node in graph.inputs.items():
            declare = self.p.state if node in plan.states.values() else self.p.input
            self._rooms[node] = declare(name, STORED_AS[node.dtype], node.shape)
        for name, x in graph.outputs.items():
            if x.node in plan.states:
                self._rooms[x.node] = self._rooms[plan.states[x.node]]
            else:
                self._rooms[x.node] = self.p.output(buffers[name], STORED_AS[x.dtype], x.shape)
        arenas = {
            memory: self.p._resident(size)
            if memory == "vmem"
            else self.p.temporary("uint8", [size], hbm=memory != "cmem")
            for memory, size in plan.sizes.items()
        }
        for node, room in plan.allotments.items():
            self._rooms[node] = arenas[room.memory][room.offset :]

    def _tensor(self, owner: Node, view: Strided) -> Tensor:
        if isinstance(owner.op, Item):
            table, head = owner.operands
            self._rooms[owner] = self._read(table)[0, self._counts[head.node]]
        elif owner not in self._rooms:
            self._rooms[owner] = self.p.constant(as_stored(owner.array, owner.dtype))
        room, dtype = self._rooms[owner], STORED_AS[owner.dtype]
        each = numpy_type(dtype).itemsize
        strides = tuple(stride * each for stride in view.strides)
        address = room.address + view.offset * each
        return Tensor(address, dtype, view.shape, strides, room.origin, _within=room._within)

    def _read(self, x: Value) -> Tensor:
        if x.is_constant and x.size < x.node.size and x.node not in self._rooms:
            part = self.p.constant(as_stored(x.compact().array, x.dtype))
            return part.broadcast_to(x.shape)
        return self._tensor(self._plan.places[x.node][0], x)

    def add_all(self, kernels: Iterator[tuple[Kernel, int]]) -> None:
        """Up to the end of the loop that they lie in. Each comes with the VMEM that it leaves."""
        hidden: list[Kernel] = []
        for kernel, reserved in kernels:
            if kernel.cover:
                hidden.append(kernel)
                self.p._reserve(max(reserved, self.p._emitter.reserved))
                continue
            if hidden:
                self._hide(hidden)
            hidden, self.layer = [], kernel.layer
            self.p.label(kernel.layer)
            self.p._reserve(reserved)
            if isinstance(kernel.root.op, Loop):
                with self._loop(kernel.root) as self._counts[kernel.root]:
                    self.add_all(kernels)
            elif isinstance(kernel.root.op, Repeat):
                return self._carry(kernel.root)
            else:
                if kernel.product and kernel.reductions:  # whose weights may need all of VMEM
                    self.p._flights.land()
                self._add(kernel)

    def _hide(self, kernels: Sequence[Kernel]) -> None:
        """Under the kernels that follow, or before them if they do not fit a task."""

        def add(task: Task | None) -> None:
            for kernel in kernels:
                self.layer = kernel.layer
                self.p.label(kernel.layer)
                if task:
                    task.cycles = kernel.pace * rough_cycles(self.p.chip, kernel)
                self._add(kernel)

        self.p.label(max(kernels, key=partial(rough_cycles, self.p.chip)).layer)
        if not self.p._flights.beside(add):
            add(None)

    @contextmanager
    def _loop(self, head: Node) -> Iterator[Expression]:
        (end,) = (x for x, _ in self._uses[head] if x and isinstance(x.op, Repeat))
        flags = (head.operands[0], end.operands[1])
        first, again = (self._read(x) if x.number is None else bool(x.number) for x in flags)
        most = head.loops[-1].most
        with self.p._site(head.layer) if most != 1 else nullcontext():
            with repeated(self.p, most, first, again) as count:
                yield count

    def _carry(self, end: Node) -> None:
        places = self._plan.places
        for now, later in pairs_of(end):
            if places[later.node][0] is not places[now.node][0]:
                self._copy(*merged([self._read(later), self._read(now)], now.rank))

    def _add(self, kernel: Kernel) -> None:
        root, p = kernel.root, self.p
        out = self._tensor(*self._plan.places[root])
        if isinstance(root.op, Indexing) and root.operands[1].node in self._counts:
            self._step(root, out)
        elif isinstance(root.op, Indexing):
            with p._site(kernel.layer):
                self._index(root, out)
        elif isinstance(root.op, Collective):
            self._collective(root.op, self._read(*root.operands), out)
        elif isinstance(root.op, Custom):
            self._custom(root.op, kernel)
        elif isinstance(root.op, Counter):
            ops.elementwise(p, lambda: self._counts[root.operands[0].node], out=out)
        elif isinstance(root.op, Attention):
            self._attention(root.op, [*map(self._read, root.operands)], out)
        elif isinstance(root.op, Lookup):
            x, out = self._read(root.operands[0]), replace(out, dtype="int8")
            entries = root.op.table.view(np.int8)
            ops.tabulated(p, lambda _: entries, x, scale=1, out_scale=1, out=out)
        else:
            self._formula(kernel, out)

    def _attention(self, op: Attention, operands: Sequence[Tensor], out: Tensor) -> None:
        """Heads share a step along the batch's last axis, so that must not be one of 1."""
        (bias, in_use, *_), out = (*operands[3:], None, None), out.permute(*inverse(op.order))
        batch = tuple(slice(None) if n > 1 else 0 for n in out.shape[:-2])
        q, k, v, out = (x[batch] for x in (*operands[:3], out))
        attend(self.p, q, k, v, out, causal=op.causal, bias=bias and bias[batch], in_use=in_use)

    def _custom(self, op: Custom, kernel: Kernel) -> None:
        p, nodes = self.p, {x.op.number: x for x in kernel.stored if isinstance(x.op, Result)}
        results = [
            self._tensor(*self._plan.places[nodes[number]])
            if number in nodes
            else p.temporary(STORED_AS[dtype], shape, hbm=True)
            for number, (dtype, shape) in enumerate(op.results)
        ]
        p._flights.land()
        op.add(p, [*map(self._read, kernel.root.operands)], results)

    def _collective(self, op: Collective, x: Tensor, out: Tensor) -> None:
        """The library cuts a first axis in parts, and has no need of any other."""
        p = self.p
        target = out if out.is_dense else p.temporary(out.dtype, out.shape, hbm=True)
        x, flat = x.reshape(-1), target.reshape(-1)
        if op.pattern is Pattern.PERMUTE:
            ops.permute(p, x, [(a, b) for a, b in op.groups], flat)
        else:
            getattr(ops, op.pattern)(
                p, x, flat, groups=op.groups, **({"how": op.how} if op.how else {})
            )
        if target is not out:
            self._copy(target, out)

    def _step(self, node: Node, out: Tensor) -> None:
        """The scalar unit knows the number of the pass, so the slice for that is just a copy."""
        table, head, *slices = node.operands
        ends = [self._read(table)[:, self._counts[head.node]], out[:, 0]]
        if slices:
            ends = [self._read(slices[0])[:, 0], ends[0]]
        self._copy(*merged(ends, 2))

    def _index(self, node: Node, out: Tensor) -> None:
        p, (table, ids, *others) = self.p, map(self._read, node.operands)
        match node.op:
            case Scatter(None):
                put(p, table, ids, *others)
            case Scatter(Combine() as how):
                combine(p, how, table, ids, *others)
            case Bags(mean):
                mode, weights = "mean" if mean else "sum", next(iter(others[1:]), None)
                ops.embedding_bag(p, table, ids, others[0], out, mode=mode, weights=weights)
            case Spread(mean):
                mode, weights = "mean" if mean else "sum", next(iter(others[2:]), None)
                bags = table, ids, others[0], others[1]
                ops.embedding_update(p, *bags, mode=mode, weights=weights, optimizer="add")
            case _:
                self._gather(table, ids, out=out)

    def _gather(self, table: Tensor, ids: Tensor, *, out: Tensor) -> None:
        """On the SparseCores if they can read the rows, the offsets and any copy of the ids."""
        p, rows = self.p, table[0]
        if (
            p.chip.sparsecores
            and (table.shape[0], table.dtype) == (1, "float32")
            and rows.is_dense
            and rows._in_hbm
            and sparse.is_aligned(p.chip, rows)
            and p._emitter.free + 2 * round_up(4 * ids.size, PAGE_BYTES) <= sparse.LISTS_END
        ):
            bags = p.constant(np.arange(ids.size, dtype=np.int32))
            ops.embedding_bag(p, rows, ids, bags, out[0])
        else:
            take(p, table, ids, out)

    def _formula(self, kernel: Kernel, out: Tensor) -> None:
        leaves, rank = kernel.all_leaves, len(kernel.shape)
        if kernel.reductions and not kernel.product:  # the first gives the blocks their extents
            leaves.sort(key=lambda x: (not x.strides[-1], -x.compact().size))
        inputs = [self._read(x).broadcast_to(kernel.shape) for x in leaves]
        names = [*([Value.of(kernel.product)] if kernel.product else []), *leaves]

        def formula(*blocks: tl.Array, **options: Any) -> tl.Array:
            known = dict(zip(names, blocks, strict=True))
            return write_formula(kernel, known, **options)

        def whole_rows(over: Any, position: tl.Array, *blocks: tl.Array) -> tl.Array:
            def widened(how: str, x: tl.Array) -> tl.Array:
                return over(how, x if x.shape[1] > 1 else tl.where(position >= 0, x, x))

            return formula(*blocks, over=widened)

        def with_followers(*blocks: tl.Array) -> list[tl.Array]:
            known = dict(zip(names, blocks, strict=True))
            result = write_formula(kernel, known)
            known[Value.of(kernel.root)] = result
            copies = [result] * bool(kernel.bf16_copy)
            return [result, *copies, *(write_formula(x, known) for x in kernel.followers)]

        if kernel.product:
            epilogue = with_followers if kernel.followers else formula
            self._product(kernel, whole_rows if kernel.reductions else epilogue, inputs, out)
        elif kernel.folds:
            self._fold(kernel.root, formula, inputs, out)
        elif kernel.reductions:
            *inputs, out = merged([*inputs, out], rank - 1)
            kinds = [STORED_AS[node.dtype] for node in kernel.reductions]
            along(self.p, whole_rows, inputs, out, kinds)
        else:
            *inputs, out = merged([*inputs, out], rank)
            if len(kernel.nodes) == 1 and kernel.root.op is Op.COPY and inputs:
                self._copy(inputs[0], out)
            else:
                ops.elementwise(self.p, formula, *inputs, out=out)

    def _copy(self, x: Tensor, out: Tensor) -> None:
        strides = [stride // x.itemsize for stride in x.strides]
        if (run := transposed_axis(x.shape, strides, self.p.chip.size)) is not None:
            *others, last = (axis for axis in range(len(x.shape)) if axis != run)
            ops.transpose(self.p, x.permute(*others, last, run), out.permute(*others, run, last))
        elif _swaps_halves(x, self.p.chip.size) and out[(0,) * (len(x.shape) - 2)].is_dense:
            pairs = x[..., ::-1, :], out
            source, out = merged(pairs, 2, len(x.shape) - 2)
            swap_halves(self.p, source, x.shape[-1], out)
        elif out._in_vmem and strides[-1]:
            self.p._copy_to_vmem(x, out)
        else:
            copy_tensor(self.p, x, out=out)

    def _fold(
        self, root: Node, formula: Callable[..., tl.Array], inputs: list[Tensor], out: Tensor
    ) -> None:
        assert isinstance(root.op, Reduce)
        how, taps = root.op.how, root.op.axes
        *rows, last = (axis for axis in range(len(root.shape)) if axis not in taps)
        inputs = [x.permute(*rows, *taps, last) for x in inputs]
        inputs = merged(inputs, len(taps), len(rows))
        out = out.permute(*taps, *rows, last)[(0,) * len(taps)]
        *inputs, out = merged([*inputs, out], len(rows))
        fold(self.p, how, formula, inputs, out)

    def _product(
        self, kernel: Kernel, formula: Callable[..., Any], extras: list[Tensor], out: Tensor
    ) -> None:
        assert kernel.product and isinstance(kernel.product.op, Contract)
        op, bundles = kernel.product.op, kernel.bundles(self.p.chip.size)
        (left, right), batch, rows, packed = kernel.product.operands, op.batch, op.rows, None
        if isinstance(right.node.op, Unpack):
            assert right.move(0, 1).is_whole
            packed, lines = right.node.op.packed, right.node.operands[0]
            a, b = self._read(left), self._read(lines).permute(1, 0)
        else:
            a, b = self._read(left), self._read(right)
            a, b = merged([a, b], len(a.shape) - batch - rows, [batch + rows, batch + 1])
        copies = [self._tensor(*self._plan.places[node]) for node in kernel.stored[1:]]
        a, *others = merged([a, out, *copies, *extras], rows, batch)
        rows = len(others[0].shape) - batch - 1
        a, b, *others = merged([a, b, *others], batch)
        if kernel.reductions:
            others, count = [x[0] for x in others], len(kernel.stored)
            return contract_rows(
                self.p, a[0], b[0], others[:count], formula, others[count:], bundles, packed
            )
        out, *extras = others
        batch = len(out.shape) - rows - 1
        by_columns = not packed and (b.strides[-1] == b.itemsize or b.strides[batch] != b.itemsize)
        if not by_columns:
            b = b.permute(*range(batch), *range(batch + 1, len(b.shape)), batch)
        contract(
            self.p,
            *(a, b, out),
            row_axes=rows,
            epilogue=formula if len(kernel.nodes) > 1 or kernel.followers else None,
            extras=extras[len(copies) :],
            copies=extras[: len(copies)],
            transpose_b=by_columns,
            bundles=bundles,
            packed=packed,
            passes=_HIGHEST_PASSES if a.dtype == "float32" else 1,
        )


def emit(
    chip: Chip,
    graph: Graph,
    kernels: Sequence[Kernel],
    plan: MemoryPlan,
    buffers: Mapping[str, str],
    topology: Topology,
) -> tl.ProgramBuilder:
    """``buffers`` has the name of each output's."""
    emitter = _Emitter(tl.ProgramBuilder(chip, topology), graph, plan, buffers)
    try:
        emitter.add_all(zip(kernels, plan.reserved, strict=True))
    except InputError as error:
        if plan.sizes.get("vmem"):
            raise Crowded from None
        reason = error.reason if isinstance(error, KernelError) else error
        raise Unsupported(f"cannot compile {emitter.layer} for {chip.name}: {reason}") from None
    return emitter.p
