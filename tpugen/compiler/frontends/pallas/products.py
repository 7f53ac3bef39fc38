"""Products, and the scratch block whose sum of them stays in the MXUs' accumulators."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.pallas import tiles
from tpugen.compiler.frontends.pallas.arithmetic import keep_for_later, typed
from tpugen.compiler.frontends.pallas.syntax import Access, Equation, Kernel, Memory, Name, Slice
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import View, as_matrix
from tpugen.compiler.ir.types import BYTE_INTEGERS
from tpugen.kernels.ir.expressions import Word
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.arrays import lift
from tpugen.kernels.lang.matrix import Piece, Product
from tpugen.kernels.ops.products import pieces_of

_PIECES = 3  # of bf16, which hold all of a float32


def _matrices(
    x: Tile, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> list[Tile]:
    count, *extents = (prod(x.shape[n] for n in axes) for axes in (batch, rows, columns))
    x = tiles.flat(
        tiles.reshaped(tiles.transposed(x, [*batch, *rows, *columns]), (count, *extents))
    )
    parts = (tiles.sliced(x, (n, 0, 0), (1, *extents), (1, 1, 1)) for n in range(count))
    return [tiles.flat(y) for y in parts]


def _terms(t: Tracer, e: Equation, a: Tile, b: Tile) -> Iterator[list[Product]]:
    """For each matrix of the batch, the products that add up to it."""
    (summed, batches), settings = e.settings["dimension_numbers"], str(e.settings.get("precision"))
    exact = t.exact or "HIGH" in settings or "F32_F32_F32" in settings
    if not exact:
        a, b = (x if x.rounded is None else x.with_array(x.rounded) for x in (a, b))
    for name, x in zip(e.operands, (a, b), strict=True):
        keep_for_later(t, e, name, x.array)
    free = [
        [axis for axis in range(len(x.shape)) if axis not in (*own, *batch)]
        for x, own, batch in zip((a, b), summed, batches, strict=True)
    ]
    turned = len(b.shape) - 1 in summed[1]
    sides = (free[1], summed[1]) if turned else (summed[1], free[1])
    lefts, rights = _matrices(a, batches[0], free[0], summed[0]), _matrices(b, batches[1], *sides)
    for pair in zip(lefts, rights, strict=True):
        arrays = [tiles.whole(x) for x in pair]
        if {x.dtype for x in arrays} - {*BYTE_INTEGERS} and e.results[0].dtype != "int32":
            arrays = [x.astype("bf16") if x.dtype in BYTE_INTEGERS else x for x in arrays]
        left, right = (
            pieces_of(x, _PIECES if exact and x.dtype == "float32" else 1) for x in arrays
        )
        yield [
            Product(t.lowering, x, y, transposed=turned)
            for i, x in reversed([*enumerate(left)])
            for y in right[: _PIECES - i]
        ]


@rule("dot_general")
def dot_general(t: Tracer, e: Equation, a: Tile, b: Tile) -> Tile:
    """A result has two blocks, so that the MXUs go on while the last step's is still in use."""
    (result,), sums, lowering = e.results, list[Tile](), t.lowering
    for first, *others in _terms(t, e, a, b):
        like = first.dtype, first.rows, first.columns
        block = lowering.temporary(*like) if lowering.thrifty else lowering.alternating(*like)
        first.into(block, others)
        sums.append(Tile(lowering.read(block), (1, *block.shape)))
    whole = tiles.reshaped(tiles.joined(sums, 0, sums[0].array.dtype), result.shape)
    return whole.with_array(typed(whole.array, result.dtype))


def _is_whole(access: Access) -> bool:
    wide = [n for n in access.ref.shape if n > 1]
    return all(
        [x.size for x in step if isinstance(x, Slice) and x.size > 1] == wide
        for step in access.steps
    )


def _is_zero(x: Name) -> bool:
    while x.maker and x.maker.name in ("broadcast_in_dim", "convert_element_type"):
        x = x.maker.operands[0]
    return bool(x.maker and x.maker.name == "constant" and x.maker.settings["value"] == 0)


def _addition(write: Equation, order: Sequence[Equation]) -> list[Equation] | None:
    """The read, the product and the sum, if it is ``ref[...] += a @ b`` and no more."""
    (total,), (access,) = write.operands, write.accesses
    if not (add := total.maker) or add.name != "add":
        return None
    makers = {x.maker.name: x.maker for x in add.operands if x.maker and len(x.readers) == 1}
    if makers.keys() != {"get", "dot_general"} or len(total.readers) > 1:
        return None
    read, product = makers["get"], makers["dot_general"]
    between = order[min(map(order.index, (read, product))) : order.index(write)]
    touching = [x for x in between if x.bodies or access.ref in x.names]
    plain = not product.settings["dimension_numbers"][1][0] and len(total.shape) == 2
    return (
        [read, product, add]
        if plain and touching == [read] and read.accesses[0].ref is access.ref
        else None
    )


@dataclass(frozen=True)
class Summed:
    """The ``ref`` that lives in the accumulators. Beside its ``uses``, it has
    the ``sums`` of products that go there, and the equations that are then ``idle``."""

    ref: Name
    uses: list[Equation]
    sums: set[Equation]
    idle: set[Equation]

    @classmethod
    def find(cls, kernel: Kernel, chip: Chip) -> "Summed | None":
        """It must fit a bank, and leave no product over, as those would need both."""
        order = list(kernel.body.walk())
        products = {x for x in order if x.name == "dot_general"}
        for ref in (x for x in kernel.scratch if x.memory is Memory.VMEM and products):
            uses = [x for x in order if any(y.ref is ref for y in x.accesses)]
            writes = [x for x in uses if x.name == "set" and not _is_zero(x.operands[0])]
            additions = [found for x in writes if (found := _addition(x, order))]
            rows, columns = as_matrix(ref.shape)
            if (
                all(x.name in ("get", "set") and _is_whole(x.accesses[0]) for x in uses)
                and len(additions) == len(writes)
                and {x[1] for x in additions} == products
                and ref.dtype in ("float32", "int32")
                and rows * ceil_div(columns, chip.columns) <= chip.bank_rows
            ):
                return cls(ref, uses, products, {*writes, *(y for x in additions for y in x[::2])})
        return None


def _nothing(*_: Any) -> None:
    """The MXUs have done it."""


class Accumulators:
    """Stands for that ref. A word says whether anything has been added since it was cleared."""

    def __init__(self, t: Tracer, summed: Summed) -> None:
        self._t, self._summed, self._begun = t, summed, t.k.words(1)
        self._extents = rows, columns = as_matrix(summed.ref.shape)
        self._piece = Piece(t.k, (rows, columns), 0, rows, 0, columns)

    def rules(self) -> dict[Equation, Callable[..., Any]]:
        """What takes the place of each equation that has to do with it."""
        summed = self._summed
        rules = {x: self._read if x.name == "get" else self._clear for x in summed.uses}
        return rules | dict.fromkeys(summed.sums, self._add) | dict.fromkeys(summed.idle, _nothing)

    def _clear(self, *_: Any) -> None:
        """The next sum takes the other bank, so it need not wait for this one to drain."""
        self._t.k.write_word(self._begun, 0)
        self._t.k.turn_bank()

    def _add(self, t: Tracer, e: Equation, a: Tile, b: Tile) -> None:
        k, (terms,) = t.k, _terms(t, e, a, b)
        for number, product in enumerate(terms):
            k.order(product.uses)
            product.multiply(self._piece, 1 if number else Word(self._begun))
        k.write_word(self._begun, 1)

    def _read(self, t: Tracer, e: Equation) -> Tile:
        block = tiles.new_block(self._summed.ref.dtype, self._extents)
        with t.k.when(Word(self._begun) == 0):
            t.lowering.write(block, lift(0))
        with t.k.when(Word(self._begun) != 0):
            t.k.order([Use(Queue.DRAIN, block.storage, writes=True)])
            self._piece.drain(block)
            t.k.turn_bank()
        return tiles.read(View.of_block(block, e.results[0].shape), block.dtype)
