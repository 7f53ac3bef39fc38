"""Matrix products."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, product
from math import gcd, lcm, prod
from operator import or_
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.cost import Tiling
from tpugen.arch.errors import InputError
from tpugen.arch.formats import DTYPES, Dtype, Format
from tpugen.arch.packed import Packed
from tpugen.arch.timing import entry_cycles
from tpugen.arch.units import ceil_div, format_bytes, round_up
from tpugen.arch.widths import split_teams
from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Array, Block, KernelError, ProgramBuilder, Tensor
from tpugen.kernels.lang.arrays import FLOATS
from tpugen.kernels.lang.blocks import pitch_in_place
from tpugen.kernels.lang.body import BatchAccumulator, alternating, write_each
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.lang.matrix import PackedLines, operand_types
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES
from tpugen.kernels.ops.pointwise import unaliased
from tpugen.kernels.ops.tiling import cut, even_height, first_that_fits, following, result, steps
from tpugen.kernels.program import Program

# Which bf16 pieces of a and b each pass multiplies. The smallest products come first.
_PASSES = {
    1: [(0, 0)],
    3: [(1, 0), (0, 1), (0, 0)],
    6: [(2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0)],
}


def matmul(
    p: ProgramBuilder,
    a: Tensor,
    b: Tensor,
    out: Tensor | None = None,
    *,
    epilogue: Callable[..., Any] | None = None,
    extras: Sequence[Tensor] = (),
    dtype: str | None = None,
    transpose_b: bool = False,
    passes: int = 1,
) -> Tensor:
    """``a @ b``, with leading axes that broadcast as in NumPy.

    ``epilogue(sums, *extras)`` is fused in; each extra broadcasts to the result. Two FP8 tensors
    stay FP8 if the chip has it. Other floats are rounded to bf16, unless ``passes`` is 3 or 6,
    which give about 16 or 24 bits of each finite operand.
    """
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-1 if transpose_b else -2]:
        raise KernelError(f"cannot multiply shapes {a.shape} and {b.shape}{'.T' * transpose_b}")
    if passes not in _PASSES or (passes > 1 and a.dtype not in FLOATS):
        raise KernelError(f"passes must be 1, or 3 or 6 for floats, not {passes}")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise KernelError(f"the leading axes of {a.shape} and {b.shape} do not broadcast") from None
    shape = (*batch, a.shape[-2], b.shape[-2 if transpose_b else -1])
    out = result(p, out, dtype or format_of(p.chip, a, b).result.name, shape)
    a, b = (x.broadcast_to(batch + x.shape[-2:]) for x in (a, b))
    extras = [x.broadcast_to(shape) for x in extras]
    contract(p, a, b, out, epilogue=epilogue, extras=extras, transpose_b=transpose_b, passes=passes)
    return out


def format_of(chip: Chip, a: Tensor, b: Tensor) -> Format:
    """The format in which ``chip`` multiplies the two."""
    dtype = DTYPES.get(operand_types(chip, a.dtype, b.dtype)[0])
    if dtype is None or dtype not in chip.dtypes:
        raise KernelError(f"chip {chip.name} cannot multiply {a.dtype} by {b.dtype}")
    return dtype.format


def contract(
    p: ProgramBuilder,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    *,
    row_axes: int = 1,
    epilogue: Callable[..., Any] | None,
    extras: Sequence[Tensor],
    transpose_b: bool = False,
    passes: int = 1,
    bundles: float = 1,
    copies: Sequence[Tensor] = (),
    packed: Packed | None = None,
    picks: Tensor | None = None,
) -> None:
    """A matmul in which M and K may each be several axes, as a convolution's are.

    The shapes are (batch, M, K) for ``a``, (batch, K, N) for ``b`` and (batch, M, N) for the rest.
    The epilogue takes about so many ``bundles`` for each vector. Each of ``copies`` gets the
    result too, in its own type, unless the epilogue gives a list with a value for each.

    If ``b`` is ``packed``, it has lines in place of K. ``picks`` goes with one axis of batch. It
    has the number of products to compute, and then which matrix of ``b`` each takes.
    """
    batch_axes = len(out.shape) - row_axes - 1
    format = format_of(p.chip, a, replace(b, dtype="bf16") if packed else b)
    if 0 in a.shape:
        raise KernelError(f"cannot multiply an empty tensor of {a.shape}")
    a, b = unaliased(p, a, out), unaliased(p, b, out)
    extras = [unaliased(p, x, out, in_step=True) for x in extras]
    *rows, n = out.shape[batch_axes:]
    depth, ones = a.shape[batch_axes + row_axes :], (1,) * batch_axes

    plain = epilogue is None and out.dtype == format.result.name and not copies

    def build(choice: tuple[Tiling, int]) -> None:
        t, together = choice
        group = (*ones[1:], together)[:batch_axes]
        block_m, block_k, block_n = cut(rows, t.block_m), cut(depth, t.block_k), min(n, t.block_n)
        counts = {
            "m": steps(rows, block_m),
            "n": (ceil_div(n, block_n),),
            "k": steps(depth, block_k),
        }
        grid, axes = list(steps(out.shape[:batch_axes], group)), {"batch": list(range(batch_axes))}
        for name in "mnk" if t.rows_outer else "nmk":
            axes[name] = list(range(len(grid), len(grid) + len(counts[name])))
            grid += counts[name]

        def block(x: Tensor, first: str, second: str) -> Block:
            sizes = {"m": block_m, "k": block_k, "n": (block_n,)}
            of_weights = "m" not in (first, second)
            sizes |= {"k": (packed.lines(*block_k),)} if packed and of_weights else {}
            order = axes["batch"] + axes[first] + axes[second]
            # A batch axis that is broadcast keeps its block in VMEM.
            still = [axis < batch_axes and not x.strides[axis] for axis in order]

            def index(*ids: Any) -> list[Value]:
                own = [0 if stays else ids[axis] for stays, axis in zip(still, order, strict=True)]
                return [ids[-1][1 + ids[0]], *own[1:]] if picks and of_weights else own

            return Block(x, group + sizes[first] + sizes[second], index, len(sizes[second]))

        def body(*refs: Any) -> None:
            left, right, *others = refs[bool(picks) :]
            k_ids = [(tl.program_id(axis), grid[axis] - 1) for axis in axes["k"] if grid[axis] > 1]
            sums = BatchAccumulator(together)
            terms = 1 + max(i for i, _ in _PASSES[passes])
            xs, ws = (pieces_of(ref[...], terms) for ref in (left, right))
            ws = [PackedLines(ws[0], packed)] if packed else ws
            for number, (i, j) in enumerate(_PASSES[passes]):
                begun = number or reduce(or_, [k for k, _ in k_ids] or [0])
                sums.add(xs[i], ws[j], accumulate=begun, transpose_b=transpose_b)
            with tl.when(reduce(or_, [k ^ last for k, last in k_ids] or [0]) == 0):
                if plain:
                    sums.take(others[-1])
                    return
                room = alternating if t.slots > 1 and prod(grid) > 1 else tl.scratch
                taken = sums.take(room(format.result.name, left.rows, others[-1].columns))
                operands = (ref[...] for ref in others[: len(extras)])
                results = epilogue(taken, *operands) if epilogue else taken
                if not isinstance(results, list):
                    return write_each(others[len(extras) :], results)
                for ref, value in zip(others[len(extras) :], results, strict=True):
                    ref[...] = value

        like_out = (*group, *block_m, block_n), axes["batch"] + axes["m"] + axes["n"]
        p.call(
            body,
            name="matmul",
            grid=grid,
            inputs=[
                block(a, "m", "k"),
                block(b, *("nk" if transpose_b else "kn")),
                *(following(x, *like_out) for x in extras),
            ],
            outputs=[block(x, "m", "n") for x in (out, *copies)],
            parallel=like_out[1],
            buffers=t.slots,
            scalars=[picks] if picks else [],
            steps=picks and (lambda chosen: (chosen[0], *grid[1:])),
        )

    # The cores split the batch if it is even, and the cost model then has one core to plan for.
    by_batch = any(extent % p.cores == 0 for extent in out.shape[:batch_axes])
    chip = p.chip.model_copy(update={"cores": 1 if by_batch else p.cores, "vmem": p._room})
    a_stays, out_stays = (
        bool(pitch_in_place(chip, x, ones + x.shape[batch_axes:], batch_axes + row_axes))
        for x in (a, out)
    )
    sizes, work = (rows, prod(depth), n), bundles * (not plain)
    places = (a_stays, out_stays), (a._in_vmem, out._in_vmem), p._flights.shares([a, b])
    choices = ((t, 1) for t in tilings(chip, format, *sizes, transpose_b, work, *places, packed))
    distinct = (
        batch_axes and not (picks or packed) and all(x.strides[batch_axes - 1] for x in (a, b))
    )
    count = out.shape[batch_axes - 1] if distinct else 1
    if (together := _side_by_side(chip, count // gcd(count, p.cores), prod(rows), n)) > 1:
        whole = Tiling(
            chip, format, prod(rows), prod(depth), n, prod(rows), prod(depth), n, True, 3
        )
        choices = chain([(whole, together)], choices)
    first_that_fits(choices, build)


def _side_by_side(chip: Chip, count: int, m: int, n: int) -> int:
    """How many of ``count`` products should run at once. Tall ones do as well split by rows."""
    teams = split_teams(chip, n)
    return gcd(count, teams) if m < teams * entry_cycles(chip) and m <= chip.bank_rows else 1


def pieces_of(x: Array, count: int) -> list[Array]:
    """bf16 arrays that add up to ``x``, each holding what the ones before it rounded off."""
    pieces = [x] if count == 1 else []
    while len(pieces) < count:
        pieces.append(tl.keep(x.astype("bf16")))
        x = x - pieces[-1]
    return pieces


def tilings(
    chip: Chip,
    format: Format,
    rows: Sequence[int],
    k: int,
    n: int,
    transposed: bool,
    epilogue: float = 0,
    stay: tuple[bool, bool] = (False, False),
    near: tuple[bool, bool] = (False, False),
    shared: bool = False,
    packed: Packed | None = None,
) -> Iterator[Tiling]:
    """The cheapest first. After one that did not fit come only much smaller ones."""
    m = prod(rows)
    depth, widest = chip.tile_depth(format), min(chip.columns, round_up(n, chip.size))
    most = (1 << bit for bit in range(chip.bank_rows.bit_length()))
    heights = {even_height(chip, m, height, vector=bool(epilogue)) for height in most}
    heights = {prod(cut(rows, height)) for height in heights}  # of whole lines of pixels
    depth = lcm(depth, packed.rows) if packed else depth
    depths = {min(depth << bit, round_up(k, depth)) for bit in range(10)}
    room, settings = chip.vmem, (transposed, epilogue, stay, near, shared, packed)
    for width in range(widest, 0, -chip.size):
        # A block of several panels uses its activations for longer.
        wider = {min(width << bit, round_up(n, chip.size)) for bit in range(5) if width == widest}
        blocks = [
            (height, block_k, columns)
            for columns, height, block_k in product(
                *map(sorted, (wider | {width}, heights, depths))
            )
            if height * ceil_div(columns, chip.columns) <= chip.bank_rows
        ]
        shapes = ((*x, *rest) for x in blocks for rest in product((True, False), (3, 2, 1)))
        choices = [Tiling(chip, format, m, k, n, *shape, *settings) for shape in shapes]
        for tiling in sorted((t for t in choices if t.vmem_bytes <= room), key=lambda t: t.cost):
            if tiling.vmem_bytes <= room:
                yield tiling
                room = tiling.vmem_bytes * 7 // 8


def check_matmul_size(chip: Chip, m: int, k: int, n: int, *, element_bytes: int) -> None:
    """Refuses a matmul that is too large, without touching its operands."""
    needed, limit = (m + n) * k * element_bytes + 4 * m * n, min(MAX_TENSOR_BYTES, chip.hbm)
    if needed > limit or max(m, k, n) > MAX_TENSOR_BYTES:
        raise InputError(
            f"a {m}x{k}x{n} matmul is too large: its operands and result take {needed:,} bytes, "
            f"and the limit is {format_bytes(limit)}"
        )


def matmul_program(chip: Chip, m: int, k: int, n: int, a_type: Dtype, b_type: Dtype) -> Program:
    """``c = a @ b``, from HBM to HBM, for any M, K and N."""
    check_matmul_size(chip, m, k, n, element_bytes=a_type.format.element_bytes)
    shapes = (
        ("a", a_type.name, (m, k)),
        ("b", b_type.name, (k, n)),
        ("c", a_type.format.result.name, (m, n)),
    )
    if m and k and n:
        p = ProgramBuilder(chip)
        matmul(p, p.input(*shapes[0]), p.input(*shapes[1]), p.output(*shapes[2]))
        return p.build()
    empty = KernelBuilder(chip)
    *_, c = empty.input(*shapes[0]), empty.input(*shapes[1]), empty.output(*shapes[2])
    with empty.when(empty.core_id() == 0 if m and n else False):
        empty.issue("store.zero", dst=c, length=4 * m * n)
    return empty.build()
