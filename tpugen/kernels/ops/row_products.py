"""A matmul whose epilogue sees whole rows, as a layer norm must. The weights stay in VMEM."""

from collections.abc import Callable, Sequence

from tpugen.arch.chip import Chip
from tpugen.arch.formats import DTYPES
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels import lang as tl
from tpugen.kernels.lang import Array, Block, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.body import resident_weights
from tpugen.kernels.ops.tiling import first_that_fits, following, halving

# The weights come in this many parts, so that the MXUs start once the first is there.
_PARTS = 8
_ROW_BLOCKS = (
    12  # about what an epilogue and its operands take. One that takes more gets fewer rows
)


def _heights(chip: Chip) -> list[int]:
    """Rows in a block. The last one's epilogue overlaps nothing, but with too few the MXUs wait."""
    return [3 * chip.size, *halving(2 * chip.size)]


def holds_whole_rows(chip: Chip, dtype: str, m: int, k: int, n: int) -> bool:
    """Whether :func:`contract_rows` fits VMEM, and has enough blocks of rows to gain."""
    if DTYPES.get(dtype) not in chip.dtypes:
        return False
    format, height = DTYPES[dtype].format, _heights(chip)[1]
    line = round_up(k * format.element_bytes, chip.vector_bytes(format))
    n = round_up(n, chip.columns)
    needed = (n + 2 * height) * line + _ROW_BLOCKS * height * 4 * n
    return needed <= chip.vmem and m >= 2 * height * chip.cores


def contract_rows(
    p: ProgramBuilder,
    a: Tensor,
    b: Tensor,
    outs: Sequence[Tensor],
    epilogue: Callable[..., Array],
    extras: Sequence[Tensor],
) -> None:
    """``epilogue`` of ``a @ b.T`` and the extras, as ``reductions.along`` calls a formula.

    ``a`` may have several axes of rows, as the rest then have. Each of ``outs`` gets the result.
    """
    *outer, m, k = a.shape
    n, axes, ones = b.shape[0], range(len(a.shape)), (1,) * len(outer)
    width = round_up(ceil_div(n, _PARTS), p.chip.columns)
    parts = [slice(start, min(start + width, n)) for start in range(0, n, width)]

    def body(left: Ref, *refs: Ref) -> None:
        sums = tl.scratch(DTYPES[a.dtype].format.result.name, left.rows, n)
        for columns in parts:
            weights = resident_weights(b[columns])
            sums[:, columns] = tl.dot(left[...], weights[...], transpose_b=True)
        blocks = (x[...] for x in (sums, *refs[: len(extras)]))
        result = epilogue(lambda how, x: getattr(x, how)(), tl.iota(n, 1), *blocks)
        for out in refs[len(extras) :]:
            out[...] = result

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

    first_that_fits((min(m, height) for height in _heights(p.chip)), build)
