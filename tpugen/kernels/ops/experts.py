"""A mixture of experts, of which only those in use are read."""

from collections.abc import Callable, Sequence

from tpugen.arch.packed import Packed
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels import lang as tl
from tpugen.kernels.lang import Array, Block, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.ops.products import contract
from tpugen.kernels.ops.tiling import first_that_fits, halving


def mix(
    p: ProgramBuilder,
    x: Tensor,
    picks: Tensor,
    gates: Tensor,
    weights: Sequence[Tensor],
    out: Tensor,
    packed: Packed | None,
) -> None:
    """Adds up ``gates[e] * ((silu(x @ gate[e]) * (x @ up[e])) @ down[e])``.

    ``picks`` has the number of experts in use, and then those in rising order. ``gates`` has a
    column for each expert. Every row of ``x`` goes through each of them, which costs nothing while
    the MXUs wait for their weights. So a row's bits do not depend on what the others pick.
    """
    (gate, up, down), most, rows = weights, picks.size - 1, x.shape[0]

    def product(
        a: Tensor, b: Tensor, dtype: str, epilogue: Callable[..., Array] | None, *extras: Tensor
    ) -> Tensor:
        result, transposed = p.temporary(dtype, (most, rows, b.shape[2])), b.strides[2] > b.itemsize
        a, b = a.broadcast_to((most, *a.shape[-2:])), b.permute(0, 2, 1) if transposed else b
        settings = {"transpose_b": transposed, "packed": packed, "picks": picks}
        contract(p, a, b, result, epilogue=epilogue, extras=extras, **settings)
        return result

    opened = product(x, gate, "float32", tl.silu)
    hidden = product(x, up, "bf16", Array.__mul__, opened)
    _weigh(p, product(hidden, down, "float32", None), picks, gates, out)


def _weigh(p: ProgramBuilder, parts: Tensor, picks: Tensor, gates: Tensor, out: Tensor) -> None:
    most, rows, columns = parts.shape

    def body(_: Scalars, part: Ref, gate: Ref, total: Ref) -> None:
        with tl.when(tl.program_id(1) == 0):
            total[...] = 0
        total[...] = total[...] + tl.where(gate[...] == 0, 0, gate[...] * part[...])

    def build(width: int) -> None:
        p.call(
            body,
            name="mix",
            grid=(blocks := ceil_div(columns, width), most),
            scalars=[picks],
            steps=lambda chosen: (blocks, chosen[0]),
            inputs=[
                Block(parts, (1, rows, width), lambda j, n, _: (n, 0, j)),
                Block(gates, (rows, 1), lambda j, n, chosen: (0, chosen[1 + n])),
            ],
            outputs=[Block(out, (rows, width), lambda j, n, _: (0, j))],
            parallel=[0],
        )

    first_that_fits((min(round_up(x, p.chip.size), columns) for x in halving(columns)), build)
