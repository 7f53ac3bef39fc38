"""A matmul whose epilogue sees whole rows, as a layer norm must. The weights stay in VMEM."""

from collections.abc import Callable, Sequence
from math import prod

from tpugen.arch.chip import Chip
from tpugen.arch.formats import DTYPES
from tpugen.arch.packed import Packed
from tpugen.arch.timing import bank_cycles, product_cycles, vector_cycles
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels import lang as tl
from tpugen.kernels.lang import Array, Block, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.body import alternating, resident_weights, write_each
from tpugen.kernels.lang.matrix import PackedLines
from tpugen.kernels.ops.tiling import even_height, first_that_fits, following, halving

# The weights come in this many parts, so that the MXUs start once the first is there.
_PARTS = 8
# About what an epilogue and its operands take. One that takes more gets fewer rows.
_ROW_BLOCKS = 12


def _vmem_bytes(chip: Chip, dtype: str, height: int, k: int, n: int) -> int:
    format, n = DTYPES[dtype].format, round_up(n, chip.columns)
    line = round_up(k * format.element_bytes, chip.vector_bytes(format))
    return (n + 2 * height) * line + _ROW_BLOCKS * height * 4 * n


def room_for_rows(chip: Chip, dtype: str, k: int, n: int) -> int:
    """The VMEM that :func:`contract_rows` needs to run at its best."""
    return min(_vmem_bytes(chip, dtype, 3 * chip.size, k, n), chip.vmem)


def holds_whole_rows(chip: Chip, dtype: str, m: int, k: int, n: int) -> bool:
    """Whether :func:`contract_rows` fits VMEM, and has enough blocks of rows to gain."""
    enough = DTYPES.get(dtype) in chip.dtypes and m >= 4 * chip.size * chip.cores
    return enough and _vmem_bytes(chip, dtype, 2 * chip.size, k, n) <= chip.vmem


def contract_rows(
    p: ProgramBuilder,
    a: Tensor,
    b: Tensor,
    outs: Sequence[Tensor],
    epilogue: Callable[..., Array],
    extras: Sequence[Tensor],
    bundles: float,
    packed: Packed | None = None,
) -> None:
    """``epilogue`` of ``a @ b.T`` and the extras, as ``reductions.along`` calls a formula.

    ``a`` may have several axes of rows, as the rest then have. Each of ``outs`` gets the result.
    The epilogue takes about so many ``bundles`` for each vector. ``b`` may be ``packed``.
    """
    *outer, m, k = a.shape
    n, axes, ones = b.shape[0], range(len(a.shape)), (1,) * len(outer)
    format, transposed = DTYPES[a.dtype].format, b.strides[1] == b.itemsize and not packed
    width = round_up(ceil_div(n, _PARTS), p.chip.columns)
    parts = [slice(start, min(start + width, n)) for start in range(0, n, width)]

    def body(left: Ref, *refs: Ref) -> None:
        sums = alternating(format.result.name, left.rows, n)
        for columns in parts:
            weights = resident_weights(b[columns] if transposed else b[columns].permute(1, 0))
            right = PackedLines(weights[...], packed) if packed else weights[...]
            sums[:, columns] = tl.dot(left[...], right, transpose_b=transposed)
        blocks = (x[...] for x in (sums, *refs[: len(extras)]))
        result = epilogue(lambda how, x: getattr(x, how)(), tl.iota(n, 1), *blocks)
        write_each(refs[len(extras) :], result)

    def build(height: int) -> None:
        others = [following(x, (*ones, height, n), axes) for x in (*extras, *outs)]
        p.call(
            body,
            name="matmul by rows",
            grid=(*outer, ceil_div(m, height), 1),
            inputs=[Block(a, (*ones, height, k)), *others[: len(extras)]],
            outputs=others[len(extras) :],
            parallel=axes,
        )

    def multiplying(rows: int) -> float:
        """The parts take the two banks in turn."""
        widths = [part.stop - part.start for part in parts]
        busy = [product_cycles(p.chip, format, rows, k, x, transposed=transposed) for x in widths]
        held = [
            cycles + bank_cycles(p.chip, rows, x) for cycles, x in zip(busy, widths, strict=True)
        ]
        return max(sum(busy), sum(held) / 2 if len(held) % 2 else sum(held[::2]))

    def cycles(height: int) -> float:
        """One block's products, or its epilogue, overlap nothing. With few rows the MXUs wait."""
        blocks = [min(height, m - top) for top in range(0, m, height * p.cores)] * prod(outer)
        products = {x: multiplying(x) for x in blocks}
        epilogues = {x: vector_cycles(p.chip, x, n, bundles) for x in blocks}
        return max(
            sum(map(products.__getitem__, blocks)) + epilogues[blocks[-1]],
            products[blocks[0]] + sum(map(epilogues.__getitem__, blocks)),
        )

    most = (3 * p.chip.size, 3 * p.chip.size // 2, *halving(4 * p.chip.size))
    first_that_fits(
        sorted({even_height(p.chip, m, x, vector=True) for x in most}, key=cycles), build
    )
