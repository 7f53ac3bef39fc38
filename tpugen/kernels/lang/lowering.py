"""Decides where a kernel's values are computed: fused into one pass, or kept in a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tpugen.arch.commands import ADDRESSES, SCALARS
from tpugen.arch.formats import DTYPES
from tpugen.arch.units import format_bytes, round_up
from tpugen.arch.vector import ALUS, BUNDLE_BYTES, Op, Source
from tpugen.kernels.errors import KernelError, RegisterError
from tpugen.kernels.ir.expressions import Expression, Value, Variable
from tpugen.kernels.lang import maths
from tpugen.kernels.lang.arrays import FLOATS, INTEGERS, Array, Call, Reduce, lift, post_order
from tpugen.kernels.lang.emitter import Emitter, Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.refs import Read, Ref, Sums, alignment
from tpugen.kernels.lang.tensors import Tensor
from tpugen.kernels.lang.vector_pass import VectorPass
from tpugen.kernels.program import BUFFER_DTYPES


def _covers(a: Array | Ref, b: Array) -> bool:
    return a.rows.covers(b.rows) and a.columns.covers(b.columns)


@dataclass(eq=False)
class _Loop:
    """``carried`` has the blocks that values from before it are read from, and their versions."""

    carried: dict[Storage, int] = field(default_factory=dict[Storage, int])


class Lowering:
    """The state of the kernel that is being built. With ``pairing``, routines may be doubled."""

    def __init__(self, emitter: Emitter, *, pairing: bool) -> None:
        self.emitter, self.chip, self._pairing = emitter, emitter.chip, pairing
        self.program_ids: list[Value] = []
        self.steps_taken: Value = 0  # which is zero only in a core's first step
        self.accumulating = self.multiplying = False
        self.unmoved: list[Tensor] = []  # the inputs that the body may copy from,
        self.writable: list[Tensor] = []  # and the outputs
        self.loops: tuple[_Loop, ...] = ()
        self._extents: list[tuple[Value, int, int, Variable]] = []

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int) -> Iterator[Value]:
        """A formula is computed late, so its second pass could read what the first overwrote."""
        outer = self.loops
        self.loops = (*outer, loop := _Loop())
        with self.emitter.loop(start, stop, step) as index:
            yield index
        self.loops = outer
        if any(storage.version != version for storage, version in loop.carried.items()):
            raise KernelError(
                "a value from before a loop reads a block that the loop overwrites; keep() it first"
            )

    def now(self, ref: Ref) -> Read:
        return Read(ref, ref.storage.version, self.loops)

    def is_current(self, read: Read) -> bool:
        """Whether the block still holds that. If so, no loop that has begun since may change it."""
        if current := read.version == read.ref.storage.version:
            for loop in self.loops:
                if loop not in read.loops:
                    loop.carried.setdefault(read.ref.storage, read.version)
        return current

    def extent(self, index: Value, whole: int, block: int) -> Value:
        """The size of the block at ``index``. Windows that are cut alike share its register."""
        for other, *sizes, known in self._extents:
            if other is index and sizes == [whole, block] and known.alive:
                return known
        if isinstance(size := self.emitter.extent(index * block, whole, block), Variable):
            self._extents.append((index, whole, block, size))
        return size

    def block(self, dtype: str, rows: Extent, columns: Extent, slots: int = 1) -> Ref:
        """A new block."""
        pitch = self._pitch(dtype, columns)
        storage = self.emitter.storage(rows.most * pitch, slots)
        return Ref(dtype, rows, columns, pitch, storage, self)

    def alternating(self, dtype: str, rows: Extent, columns: Extent) -> Ref:
        """A block that is new each time, so that it can be written while the last is read."""
        self.emitter.advance((block := self.turning(dtype, rows, columns)).storage)
        return block

    def turning(self, dtype: str, rows: Extent, columns: Extent) -> Ref:
        """Two blocks, of which the emitter's ``advance`` turns to the other."""
        pitch = self._pitch(dtype, columns)
        return Ref(dtype, rows, columns, pitch, self.emitter.turning(rows.most * pitch), self)

    def temporary(self, dtype: str, rows: Extent, columns: Extent) -> Ref:
        """A block for one value."""
        return self.block(dtype, rows, columns)

    def _pitch(self, dtype: str, columns: Extent) -> int:
        for_mxu = DTYPES.get(dtype) in self.chip.dtypes
        if dtype not in FLOATS + INTEGERS and not for_mxu:
            raise KernelError(
                f"a block cannot hold {dtype}; choose from {', '.join(FLOATS + INTEGERS)}"
            )
        if dtype in FLOATS and not self.chip.has_floats:
            raise KernelError(f"chip {self.chip.name} has no {dtype}; it has {', '.join(INTEGERS)}")
        return round_up(columns.most * BUFFER_DTYPES[dtype].itemsize, alignment(self.chip, dtype))

    def read(self, ref: Ref) -> Array:
        return Array(self.now(ref), ref.dtype, ref.rows, ref.columns)

    def write(self, ref: Ref, value: Any, copies: Sequence[Ref] = ()) -> None:
        """The ``copies`` are blocks of the same shape that nothing here reads."""
        x = lift(value, ref.dtype in FLOATS)
        if x.dtype in FLOATS and ref.dtype in INTEGERS:
            raise KernelError(f"floats never become {ref.dtype} silently; use astype() or rint()")
        if any(have not in (1, room) for have, room in zip(x.shape, ref.shape, strict=True)):
            raise KernelError(f"a value of {x.shape} does not fit a block of {ref.shape}")
        # A store keeps the low bits of an integer by itself.
        x = x if x.dtype in INTEGERS and ref.dtype in INTEGERS else x.astype(ref.dtype)
        whole = x.shape == ref.shape and x.dtype == ref.dtype
        if isinstance(x.kind, Sums) and whole and not self.stored(x):
            x.kind.drain(ref)
        elif whole and copies and self._compute_together(x, [ref, *copies]):
            copies = ()
        else:
            self._compute(x, ref, whole=whole)
        if whole and _covers(ref, x) and not isinstance(x.kind, Read):
            self._settle(x, ref)
        for copy in copies:
            self.write(copy, x)

    def add_to_lanes(self, lanes: Ref, x: Array) -> None:
        """Each lane of a block that is one vector wide adds its own columns of ``x``, in order."""
        x = x.astype(lanes.dtype)
        kind = Reduce(Op.FADD if lanes.dtype in FLOATS else Op.ADD, 1, 0, resumes=True)
        self._compute(Array(kind, lanes.dtype, x.rows, lanes.columns, (x,)), lanes, whole=True)

    def keep(self, x: Array) -> Ref:
        """The block that holds ``x``, which is computed now if it has none."""
        if not (ref := self.stored(x)):
            ref = self._temporary(x)
            self.write(ref, x if x.dtype != "bool" else replace(x, dtype="int32"))
            self._settle(x, ref)
        return replace(
            ref, rows=x.rows.broadcast(ref.rows), columns=x.columns.broadcast(ref.columns)
        )

    def stored(self, x: Array) -> Ref | None:
        """The block that holds ``x`` now, on every path that leads here."""
        match x.home:
            case Read() as home, block if block in self.emitter.blocks:
                if home.ref.lowering is self and self.is_current(home):
                    return home.ref
        if not isinstance(x.kind, Read):
            return None
        if x.kind.ref.lowering is not self:
            raise KernelError("a block of another kernel is gone; pass it on in a tensor")
        if not self.is_current(x.kind):
            raise KernelError(
                "a block was overwritten before a value that reads it was computed; keep() it first"
            )
        return x.kind.ref

    def _temporary(self, x: Array) -> Ref:
        return self.temporary("int32" if x.dtype == "bool" else x.dtype, x.rows, x.columns)

    def _settle(self, x: Array, ref: Ref) -> None:
        x.home = self.now(ref), self.emitter.blocks[-1]

    def _formula(self, *roots: Array) -> Iterator[Array]:
        """Each node once, operands first, stopping at whatever is in a block or needs one."""
        return post_order(roots, self._inner)

    def _inner(self, x: Array) -> tuple[Array, ...]:
        return () if self.stored(x) or isinstance(x.kind, Reduce) else x.operands

    def _blocks(self, *roots: Array) -> dict[object, Ref]:
        refs = filter(None, map(self.stored, self._formula(*roots)))
        return {ref._key: ref for ref in refs}

    def _prepare(self, x: Array) -> None:
        """Computes the parts of ``x`` that one pass cannot: sums, and what it has no bases for."""
        for node in list(self._formula(x)):
            if isinstance(call := node.kind, Call) and not self.stored(node):
                same = maths.formula(call.function, call.accuracy, *node.operands).bitcast(
                    "float32"
                )
                node.kind, node.operands = same.kind, same.operands
        nodes = list(self._formula(x))
        if (
            sum(bool(self._inner(n)) and not n.is_bitcast for n in nodes)
            > ALUS * self.chip.rmem // BUNDLE_BYTES
        ):
            raise KernelError(f"the formula is too long for {format_bytes(self.chip.rmem)} of RMEM")
        scalars = [x for x in nodes if isinstance(x.kind, Expression) and not self.stored(x)]
        for scalar in scalars[len(SCALARS) :]:
            self.keep(scalar)
        sums = [node for node in nodes if isinstance(node.kind, Reduce | Sums)]
        crowded = len(self._blocks(x)) + len(sums) >= len(ADDRESSES)
        for node in nodes:
            if isinstance(node.kind, Reduce | Sums):
                self.keep(node)
            while crowded and len(self._blocks(node)) >= len(ADDRESSES):
                self.keep(max(node.operands, key=lambda operand: len(self._blocks(operand))))

    def _compute(self, x: Array, ref: Ref, *, whole: bool) -> None:
        reduction = x.kind if isinstance(x.kind, Reduce) and whole and not self.stored(x) else None
        term = x.operands[0] if reduction else x
        self._prepare(term)
        indexed = any(isinstance(node.kind, Source) for node in self._formula(term))
        if reduction and reduction.axis == 0 and indexed:
            self.keep(term)
        # In place is safe only element for element.
        shared = [key for key, read in self._blocks(term).items() if read.storage is ref.storage]
        if shared and (reduction or shared != [ref._key]):
            self.write(ref, self.read(self.copy(x)))
            return
        outputs = [(x, ref), *([] if reduction else self._free_reductions(x, ref))]
        if not (fitting := self._pass(outputs)):
            self.keep(self._longest_held(term))
            return self._compute(x, ref, whole=whole)
        fitting.emit(pairing=self._pairing)
        for total, block in outputs[1:]:
            self._settle(total, block)

    def _compute_together(self, x: Array, refs: Sequence[Ref]) -> bool:
        """Whether one pass has written ``x`` to all."""
        if isinstance(x.kind, Reduce):
            return False
        self._prepare(x)
        blocks = self._blocks(x).values()
        apart = all(read.storage is not ref.storage for read in blocks for ref in refs)
        fits = apart and len(blocks) + len(refs) <= len(ADDRESSES)
        if fitting := fits and self._pass([(x.astype(ref.dtype), ref) for ref in refs]):
            fitting.emit(pairing=self._pairing)
        return bool(fitting)

    def _pass(self, outputs: list[tuple[Array, Ref]]) -> VectorPass | None:
        """The tightest schedule that has registers enough, if there is one."""
        for reach in (None, 8, 2):
            with suppress(RegisterError):
                return VectorPass(self.emitter, self.stored, outputs, reach)
        return None

    def _longest_held(self, x: Array) -> Array:
        """The part of ``x`` that holds a register for longest."""
        computed = {node: n for n, node in enumerate(self._formula(x)) if self._inner(node)}
        held = {
            y: n - computed[y]
            for node, n in computed.items()
            for y in node.operands
            if y in computed
        }
        return max(held, key=held.__getitem__)

    def copy(self, x: Array) -> Ref:
        """A fresh block with the value of ``x``."""
        self.write(ref := self._temporary(x), x)
        return ref

    def _free_reductions(self, x: Array, ref: Ref) -> list[tuple[Array, Ref]]:
        """Sums along the rows of what this pass computes anyway, which come free with it."""
        computed = [n for n in self._formula(x) if n.shape == ref.shape and not self.stored(n)]
        # The pass stops at the nearest edge, which may be short of an operand's.
        computed = [n for n in computed if _covers(x, n) and _covers(ref, n)]
        totals = [r for node in computed for r in node.reductions if not self.stored(r)]
        room = len(ADDRESSES) - 1 - len(self._blocks(x))
        return [(total, self._temporary(total)) for total in totals[:room]]
