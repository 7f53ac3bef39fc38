"""Turns formulas over one block into one routine, and one pass over VMEM."""

from collections.abc import Callable
from functools import reduce

from tpugen.arch.commands import Queue
from tpugen.arch.vector import EXTENT_BITS, Cross, Op, Packing, Source, Transfer
from tpugen.kernels.codegen.routines import Immediate, Operand, Operation, Part, Scheduler
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.arrays import Array, Reduce, post_order
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.refs import Ref

_PACKINGS = {"int8": Packing.SIGNED_BYTE, "bf16": Packing.HIGH_HALF}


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
    """

    def __init__(
        self,
        emitter: Emitter,
        stored: Callable[[Array], Ref | None],
        outputs: list[tuple[Array, Ref]],
        reach: int | None,
    ) -> None:
        self._emitter, self._stored, self._size = emitter, stored, emitter.chip.size
        self._scheduler = Scheduler(reach)
        self._operands: dict[Array, Operand] = {}
        self._bases: dict[object, Ref] = {}
        self._scalars: list[Expression] = []
        self._uses = [Use(Queue.VECTOR, ref.storage, writes=True) for _, ref in outputs]

        reductions = {x: x.kind for x, _ in outputs if isinstance(x.kind, Reduce) and not stored(x)}
        self._downward = any(kind.axis == 0 for kind in reductions.values())
        shapes = [y for x, ref in outputs for y in (x.operands[0] if x in reductions else x, ref)]
        self._rows = reduce(Extent.broadcast, (shape.rows for shape in shapes))
        self._columns = reduce(Extent.broadcast, (shape.columns for shape in shapes))
        results = [
            self._reduction(x, reductions[x]) if x in reductions else self._operand(x)
            for x, _ in outputs
        ]
        for (x, ref), result in zip(outputs, results, strict=True):
            self._scheduler.store(
                result, self._transfer(ref), Part.AFTER if x in reductions else Part.LOOP
            )
        self._bundles = self._scheduler.bundles()

    def emit(self) -> None:
        emitter, size, rows, columns = self._emitter, self._size, self._rows.now, self._columns.now
        emitter.order(self._uses)
        if not self._downward:
            self._issue(0, m=rows, n=columns)
            return
        whole, rest = columns >> size.bit_length() - 1, columns & size - 1
        for present, skipped, m, lanes in (
            (whole > 0, 0, whole, 0),
            (rest > 0, columns - rest, 1, rest),
        ):
            if present is not False:
                with emitter.when(present):
                    self._issue(skipped, m=m, n=rows * size, lanes=lanes)

    def _issue(self, skipped_columns: Value, **operands: Value) -> None:
        for base, ref in enumerate(self._bases.values()):
            skip = skipped_columns * ref.itemsize if ref.columns.most > 1 else 0
            operands[f"address{base}"] = ref.address + skip
        operands |= {f"scalar{n}": scalar for n, scalar in enumerate(self._scalars)}
        routine = self._emitter.routine(self._bundles)
        self._emitter.command("vector", self._uses, ordered=True, routine=routine, **operands)

    def _transfer(self, ref: Ref) -> Transfer:
        self._bases.setdefault(key := ref._key, ref)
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
                return self._scheduler.add(
                    Operation(op, tuple(map(self._operand, x.operands)), part)
                )
            case Source() as source:
                # An index with an extent of 1 broadcasts, as any other value does.
                extent = self._rows if source is Source.ROW else self._columns
                return Source.ZERO if x.shape == (1, 1) and extent.most > 1 else source
            case int() as bits:
                return Immediate(bits) if bits else Source.ZERO
            case Expression() as scalar if len(self._scalars) < 2:
                self._scalars.append(scalar)
                return Source(Source.SCALAR0 + len(self._scalars) - 1)
        raise KernelError(
            "a formula takes at most two values of the scalar unit; keep() a part of it"
        )

    def _reduction(self, x: Array, kind: Reduce) -> Operand:
        """Each lane gathers its own columns in order; then the halves meet, and the quarters."""
        scheduler, term = self._scheduler, self._operand(x.operands[0])
        start = scheduler.move(Immediate(kind.identity), Part.BEFORE, alus=(0,))
        total = scheduler.add(
            Operation(kind.op, (start, term), Part.LOOP, updates=start), alus=(0,)
        )
        for bit in reversed(range(0 if self._downward else self._size.bit_length() - 1)):
            total = scheduler.add(
                Operation(kind.op, (total, total), Part.AFTER, (Cross.ROTATE, 1 << bit))
            )
        return total
