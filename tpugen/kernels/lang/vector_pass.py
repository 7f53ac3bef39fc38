"""Turns formulas over one block into one routine, and one pass over VMEM."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce

from tpugen.arch.commands import ADDRESSES, Queue
from tpugen.arch.timing import vector_cycles
from tpugen.arch.vector import EXTENT_BITS, Cross, Op, Packing, Source, Transfer
from tpugen.arch.widths import register_rows
from tpugen.kernels.codegen.routines import AluSlot, Immediate, Operand, Part, Scheduler, move
from tpugen.kernels.errors import KernelError, RegisterError
from tpugen.kernels.ir.expressions import Comparison, Expression, Value
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.arrays import Array, Reduce, Rotate, post_order
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.refs import Ref

_PACKINGS = {"int8": Packing.SIGNED_BYTE, "bf16": Packing.HIGH_HALF}
_LEAST_GAIN = 24  # the cycles that the scalar unit takes over a second stream


def transfer(ref: Ref, size: int, base: int = 0, *, downward: bool = False) -> Transfer:
    """How the vector unit walks ``ref``. Going ``downward``, its passes run over the rows."""
    packing = _PACKINGS.get(ref.dtype, Packing.WORD if ref.itemsize == 4 else Packing.UNSIGNED_BYTE)
    single = ref.columns.most == 1
    down, across = ref.pitch // size * (ref.rows.most > 1), ref.itemsize * (not single)
    if max(down, ref.rows.most) >= 1 << EXTENT_BITS:
        raise KernelError(f"a block of {ref.shape} is too large for the vector unit")
    return Transfer(packing, base, single, *((across, down) if downward else (down, across)))


class VectorPass:
    """``stored`` gives the block that already holds an array, if there is one.

    A pass runs along the rows. One that reduces over axis 0 runs ``downward`` instead, with a
    vector of columns in each sublane. ``reach`` is the :class:`Scheduler`'s.

    A chain of operations leaves an ALU idle in each bundle. A routine of two ``streams`` fills
    those slots with the same work on as many rows again, which lie below.
    """

    def __init__(
        self,
        emitter: Emitter,
        stored: Callable[[Array], Ref | None],
        outputs: list[tuple[Array, Ref]],
        reach: int | None,
        streams: int = 1,
    ) -> None:
        self._emitter, self._stored, self._size = emitter, stored, emitter.chip.size
        self._outputs, self._reach, self._scheduler = outputs, reach, Scheduler(reach)
        self._operands: dict[Array, Operand] = {}
        self._bases: dict[tuple[object, int], Ref] = {}  # by the block and the stream
        self._scalars: list[Expression] = []
        self._uses = [Use(Queue.VECTOR, ref.storage, writes=True) for _, ref in outputs]

        reductions = {x: x.kind for x, _ in outputs if isinstance(x.kind, Reduce) and not stored(x)}
        self._downward = any(kind.axis == 0 for kind in reductions.values())
        shapes = [y for x, ref in outputs for y in (x.operands[0] if x in reductions else x, ref)]
        self._rows = reduce(Extent.broadcast, (shape.rows for shape in shapes))
        if any(kind.resumes for kind in reductions.values()):
            shapes = shapes[:1]  # its target is one vector wide, however many passes there are
        self._columns = reduce(Extent.broadcast, (shape.columns for shape in shapes))
        for self._stream in range(streams):
            self._operands = {x: y for x, y in self._operands.items() if x.rows.most == 1}
            results = [
                self._reduction(x, reductions[x], ref) if x in reductions else self._operand(x)
                for x, ref in outputs
            ]
            for (x, ref), result in zip(outputs, results, strict=True):
                part = Part.AFTER if x in reductions else Part.LOOP
                self._scheduler.store(result, self._transfer(ref), part)
        self._bundles, self._looped = self._scheduler.routine()

    def emit(self, *, pairing: bool) -> None:
        emitter, size, rows, columns = self._emitter, self._size, self._rows.now, self._columns.now
        emitter.order(self._uses)
        if self._downward:
            whole, rest = columns >> size.bit_length() - 1, columns & size - 1
            self._issue(whole > 0, m=whole, n=rows * size)
            self._issue(rest > 0, column=columns - rest, m=1, n=rows * size, lanes=rest)
        elif pair := pairing and self._pair():
            rest = rows & 2 * register_rows(emitter.chip) - 1
            pair._issue(rows - rest > 0, m=rows - rest >> 1, n=columns)
            self._issue(rest > 0, row=rows - rest, m=rest, n=columns)
        else:
            self._issue(True, m=rows, n=columns)

    def _pair(self) -> "VectorPass | None":
        """The same with two streams, if that is possible, and worth its code."""
        moving = sum(ref.rows.most > 1 for ref in self._bases.values())
        if (
            self._rows.most < 2 * register_rows(self._emitter.chip)
            or len(self._bases) + moving > len(ADDRESSES)
            or any(x is Source.ROW for x in self._operands.values())
        ):
            return None
        with suppress(RegisterError):
            pair = VectorPass(self._emitter, self._stored, self._outputs, self._reach, streams=2)
            gain = self._cycles() - pair._cycles() / 2
            return pair if gain > max(_LEAST_GAIN, self._cycles() / 10) else None
        return None

    def _cycles(self) -> float:
        looped, shape = self._looped, (self._rows.most, self._columns.most)
        return vector_cycles(self._emitter.chip, *shape, looped, len(self._bundles) - looped)

    def _issue(
        self, wanted: Comparison | bool, row: Value = 0, column: Value = 0, **operands: Value
    ) -> None:
        """For the block from that ``row`` and ``column`` on."""
        if wanted is False:
            return
        emitter = self._emitter
        for base, ((_, stream), ref) in enumerate(self._bases.items()):
            down = operands["m"] if stream else row if ref.rows.most > 1 else 0
            across = column if ref.columns.most > 1 else 0
            operands[f"address{base}"] = ref.address + down * ref.pitch + across * ref.itemsize
        operands |= {f"scalar{n}": scalar for n, scalar in enumerate(self._scalars)}
        with emitter.when(wanted):
            routine = emitter.routine(self._bundles)
            emitter.command("vector", self._uses, ordered=True, routine=routine, **operands)

    def _transfer(self, ref: Ref) -> Transfer:
        self._bases.setdefault(key := (ref._key, self._stream * (ref.rows.most > 1)), ref)
        return transfer(ref, self._size, list(self._bases).index(key), downward=self._downward)

    def _operand(self, x: Array) -> Operand:
        def unlowered(node: Array) -> list[Array]:
            return [y for y in node.operands if y not in self._operands and not self._stored(node)]

        for node in () if x in self._operands else post_order([x], unlowered):
            self._operands[node] = self._lower(node)
        return self._operands[x]

    def _lower(self, x: Array) -> Operand:
        if ref := self._stored(x):
            self._uses.append(Use(Queue.VECTOR, ref.storage, writes=False))
            return self._transfer(ref)
        match x.kind:
            case Op() if x.is_bitcast:
                return self._operand(x.operands[0])
            case Op() as op:
                if op.is_float and not self._emitter.chip.has_floats:
                    raise KernelError(f"chip {self._emitter.chip.name} has no float arithmetic")
                # What is the same all along a row is computed once, before the loop.
                part = (
                    Part.BEFORE
                    if x.columns.most == 1 < self._columns.most and not self._downward
                    else Part.LOOP
                )
                return self._scheduler.add(AluSlot(op, tuple(map(self._operand, x.operands)), part))
            case Rotate(lanes):
                operands, cross = (Source.ZERO, self._operand(*x.operands)), (Cross.ROTATE, lanes)
                return self._scheduler.add(AluSlot(Op.OR, operands, Part.LOOP, cross))
            case Source() as source:
                # An index with an extent of 1 broadcasts, as any other value does.
                extent = self._rows if source is Source.ROW else self._columns
                return Source.ZERO if x.shape == (1, 1) and extent.most > 1 else source
            case int() as bits:
                return Immediate(bits) if bits else Source.ZERO
            case Expression() as scalar:
                self._scalars.append(scalar)
                return Source(Source.SCALAR0 + len(self._scalars) - 1)
        raise AssertionError(f"{x.kind} is in no block")

    def _reduction(self, x: Array, kind: Reduce, target: Ref) -> Operand:
        """Each lane gathers its own columns in order; then the halves meet, and the quarters."""
        scheduler, term = self._scheduler, self._operand(x.operands[0])
        first = self._transfer(target) if kind.resumes else Immediate(kind.identity)
        start = scheduler.add(move(first, Part.BEFORE, first_alu=True))
        total = AluSlot(kind.op, (start, term), Part.LOOP, updates=start, first_alu=True)
        scheduler.add(total)
        halvings = 0 if self._downward or kind.resumes else self._size.bit_length() - 1
        for bit in reversed(range(halvings)):
            total = scheduler.add(
                AluSlot(kind.op, (total, total), Part.AFTER, (Cross.ROTATE, 1 << bit))
            )
        return total
