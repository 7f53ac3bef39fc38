"""Turns products of blocks into matmul and drain commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.formats import DTYPES
from tpugen.arch.packed import Packed
from tpugen.arch.units import ceil_div
from tpugen.arch.widths import split_teams
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value, known_remainder
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.arrays import FLOATS, Array, lift
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.refs import Ref


def operand_types(chip: Chip, a: str, b: str) -> list[str]:
    """The types in which two arrays meet: their own if an MXU takes them, or else bf16."""
    formats = {DTYPES[name].format if name in DTYPES else None for name in (a, b)}
    native = len(formats) == 1 and formats <= chip.rates.keys()
    return [name if native or name not in FLOATS else "bf16" for name in (a, b)]


class PackedLines(NamedTuple):
    """Weights, as a block of bytes that starts with a group."""

    lines: Array
    packed: Packed


class Product:
    """``a @ b``, or ``a @ b.T``, with both operands in VMEM, in their :func:`operand_types`.

    The matrices of a ``batch`` lie one below the other, in both operands and in the result.
    """

    def __init__(
        self,
        lowering: Lowering,
        a: Array,
        b: Array | PackedLines,
        *,
        transposed: bool,
        batch: int = 1,
    ) -> None:
        chip, self._emitter, self._transposed = lowering.chip, lowering.emitter, transposed
        b, packed = b if isinstance(b, PackedLines) else (lift(b), None)
        a, self._packed = lift(a), packed
        names = operand_types(chip, a.dtype, "bf16" if packed else b.dtype)
        types = [DTYPES.get(name) for name in names]
        if (
            not (types[0] and types[1])
            or types[0].format is not types[1].format
            or types[0] not in chip.dtypes
        ):
            has = ", ".join(dtype.name for dtype in chip.dtypes)
            raise KernelError(
                f"chip {chip.name} cannot multiply {a.dtype} by {b.dtype}; it has {has}"
            )
        self.dtype = types[0].format.result.name
        self._a = lowering.keep(a.astype(names[0]))
        self._b = lowering.keep(b if packed else b.astype(names[1]))
        self._lines = lines = Extent.of(self._b.rows.most // batch) if batch > 1 else self._b.rows
        self.columns, depth = (lines, self._b.columns) if transposed else (self._b.columns, lines)
        if (packed.lines(a.columns.most) if packed else a.columns.most) != depth.most:
            raise KernelError(
                f"cannot multiply blocks of {a.shape} and {b.shape}{'.T' * transposed}"
            )
        alignment = chip.vector_bytes(types[0].format)
        if any(known_remainder(ref.offset, alignment) != 0 for ref in (self._a, self._b)):
            raise KernelError(
                f"an operand must start at a multiple of {chip.tile_depth(types[0].format)} columns"
            )
        self.rows = self._a.rows
        self._depth = self._a.columns if packed else self._a.columns.broadcast(depth)
        self._lowering, self._reads = lowering, [lowering.now(ref) for ref in (self._a, self._b)]
        self.uses = [
            Use(Queue.WEIGHTS, self._b.storage, False),
            Use(Queue.MATMUL, self._a.storage, False),
        ]

    def multiply(self, piece: "Piece", accumulate: Value = 0) -> None:
        a, b, emitter, packed = self._a, self._b, self._emitter, self._packed
        if not all(map(self._lowering.is_current, self._reads)):
            raise KernelError(
                "an operand was overwritten before its product was computed; keep() it first"
            )
        with piece.panels() as (accumulator, column, columns):
            emitter.command(
                "matmul.packed" if packed else "matmul.t" if self._transposed else "matmul",
                self.uses,
                *([packed.type.name] if packed else [a.dtype, b.dtype]),
                ordered=True,
                **({"length": packed.rows} if packed else {}),
                src=a.address + piece.row * a.pitch,
                src_stride0=a.pitch,
                weights=b.address + column * (b.pitch if self._transposed else b.itemsize),
                weight_stride=b.pitch,
                m=piece.rows,
                k=self._depth.now,
                n=columns,
                acc=accumulator,
                accumulate=accumulate,
                **piece.teams(
                    src_stride1=piece.rows * a.pitch, weight_stride1=self._lines.most * b.pitch
                ),
            )

    def into(self, out: Ref, others: Sequence["Product"] = ()) -> None:
        """Computes it all, a bank at a time, so that each piece drains while the next one runs.

        The ``others`` are added to it on the way.
        """
        emitter, chip = self._emitter, self._emitter.chip
        height = ceil_div(self.rows.most, ceil_div(self.rows.most, chip.bank_rows))
        width = chip.bank_rows // height * chip.columns
        uses = [use for x in (self, *others) for use in x.uses]
        emitter.order([*uses, Use(Queue.DRAIN, out.storage, writes=True)])
        with emitter.spans(self.rows.most, self.rows.now, height) as (row, rows):
            with emitter.spans(self.columns.most, self.columns.now, width) as (column, columns):
                piece = Piece(
                    emitter, (height, min(width, self.columns.most)), row, rows, column, columns
                )
                for number, product in enumerate((self, *others)):
                    product.multiply(piece, int(number > 0))
                piece.drain(out)


class Piece:
    """A part of a result, of at most ``shape``, in the current accumulator bank.

    Its columns go to the MXUs in panels, which lie one below the other in the bank. MXUs that a
    panel leaves idle take a share of its rows, or else the other products of a ``batch``.
    """

    def __init__(
        self,
        emitter: Emitter,
        shape: tuple[int, int],
        row: Value,
        rows: Value,
        column: Value,
        columns: Value,
        batch: int = 1,
    ) -> None:
        self._emitter, self._shape, self._batch = emitter, shape, batch
        self.row, self.rows, self._column, self._columns = row, rows, column, columns
        # A ragged edge makes a narrow panel of any width.
        narrowest = (
            1 if isinstance(columns, Expression) else (columns - 1) % emitter.chip.columns + 1
        )
        self._split = int(shape[0] > 1 and split_teams(emitter.chip, narrowest) > 1)

    def teams(self, **strides: Value) -> dict[str, Value]:
        """The operands that say how the MXUs share it. Only a batch needs the ``strides``."""
        return {"batch": self._batch, **strides} if self._batch > 1 else {"split": self._split}

    @contextmanager
    def panels(self) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over the panels: the accumulator row, the column and the width of each."""
        emitter, (height, width) = self._emitter, self._shape
        if width <= emitter.chip.columns:
            yield emitter.bank, self._column, self._columns
            return
        with emitter.scope():
            accumulator = emitter.variable(emitter.bank)
            with emitter.spans(width, self._columns, emitter.chip.columns) as (column, columns):
                yield accumulator, self._column + column, columns
                emitter.assign(accumulator, accumulator + height)

    def drain(self, out: Ref) -> None:
        """Moves it to ``out``, and turns to the other bank."""
        emitter = self._emitter
        with self.panels() as (accumulator, column, columns):
            emitter.command(
                "drain",
                [Use(Queue.DRAIN, out.storage, writes=True)],
                ordered=True,
                acc=accumulator,
                m=self.rows,
                n=columns,
                dst=out.address + self.row * out.pitch + column * 4,
                dst_stride0=out.pitch,
                **self.teams(dst_stride1=self.rows * out.pitch),
            )
        emitter.turn_bank()
