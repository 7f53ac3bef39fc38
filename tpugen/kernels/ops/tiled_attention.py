"""Attention, tile by tile, with an online softmax."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from tpugen.arch.chip import Chip
from tpugen.arch.cost import Attending
from tpugen.arch.formats import BF16
from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Block, KernelError, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.maths.elementary import LOG2_E
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.ops.heads import Heads, block_of_heads, fill_vectors, lie_side_by_side
from tpugen.kernels.ops.online_softmax import Head, Running
from tpugen.kernels.ops.pointwise import unaliased
from tpugen.kernels.ops.tiling import first_that_fits, following, halving, result, share, steps

# A step's heads and queries run in up to this many parts, so that the MXUs work on one while
# the vector unit works on another.
_PARTS = 8


def most_keys(chip: Chip) -> int:
    """In one block."""
    return 16 * chip.size


def attention(
    p: ProgramBuilder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """``softmax(scale * q @ k.T) @ v``, for tensors of (..., sequence, head size).

    ``scale`` defaults to one over the root of the head size. With ``causal``, the last query sees
    every key, and each query before it one fewer. The scores never leave VMEM.
    """
    if (
        min(len(x.shape) for x in (q, k, v)) < 2
        or k.shape != (*q.shape[:-2], v.shape[-2], q.shape[-1])
        or v.shape[:-2] != q.shape[:-2]
    ):
        raise KernelError(f"q of {q.shape}, k of {k.shape} and v of {v.shape} do not match")
    *batch, queries, depth = q.shape
    keys, width = v.shape[-2:]
    gain = LOG2_E * (1 / math.sqrt(depth) if scale is None else scale)
    if gain <= 0 or (causal and queries > keys):
        raise KernelError("attention needs a positive scale and, if causal, a key for each query")
    out = result(p, out, "float32", (*batch, queries, width))
    q, k, v = unaliased(p, q, out, in_step=True), unaliased(p, k, out), unaliased(p, v, out)
    attend(p, q, k, v, out, gain=gain, causal=causal)
    return out


def attend(
    p: ProgramBuilder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    *,
    gain: float = 1,
    causal: bool = False,
    bias: Tensor | None = None,
    in_use: Tensor | None = None,
) -> None:
    """Weighs ``v`` by ``2 ** (gain * (q @ k.T + bias))``. The bias has the shape of the scores.

    ``in_use`` holds one int32, from 1 up: the bias hides all keys past so many.
    """
    (*batch, queries, depth), (keys, width) = q.shape, v.shape[-2:]
    ones, axis, chip = (1,) * len(batch), len(batch), p.chip
    if BF16 not in chip.rates:
        raise KernelError(f"attention multiplies in bf16, which chip {chip.name} lacks")

    def build(sizes: tuple[int, int, int]) -> None:
        block_k, block_q = min(keys, sizes[0]), min(queries, sizes[1], share(p, q.shape[:-1]))
        # Heads share a step only if each is whole in it, and all have the same bias.
        whole = (block_q, block_k) == (queries, keys) and not (
            bias and any(bias.strides[:axis][-1:])
        )
        most_heads = math.gcd(batch[-1], share(p, batch)) if batch and whole else 1
        narrow = width < chip.size and all(lie_side_by_side(x, chip.size) for x in (v, out))
        counts = (n for n in range(1, sizes[2] + 1) if most_heads % n == 0)
        heads, height, by_mxus = _parts(
            chip,
            (queries, block_q, block_k, depth, width),
            [n for n in counts if all(fill_vectors(x, n, chip.size) for x in (q, k, v, out))],
            causal=causal and whole,
            narrow=narrow,
        )
        outer = [*batch[:-1], *(n // heads for n in batch[-1:])]
        grid = (*outer, *steps((queries, keys), (block_q, block_k)))
        parts = [slice(start, start + height) for start in range(0, block_q, height)]
        scalars = [in_use] if in_use and grid[-1] > 1 else []

        def steps_for(*counts: Scalars) -> tuple[Value, ...]:
            return *grid[:-1], (counts[0][0] + block_k - 1) // block_k if counts else grid[-1]

        def body(*refs: Any) -> None:
            *blocks, out_block = refs[len(scalars) :]
            blocks[1:3], others = map(_rounded, blocks[1:3]), blocks[3:]
            qs, ks, vs, os = (
                Heads(x, heads, y)
                for x, y in zip((*blocks[:3], out_block), (q, k, v, out), strict=True)
            )
            step, last = tl.program_id(axis + 1), steps_for(*refs[: len(scalars)])[-1] - 1
            # The last key that this block's first query may see, counted from this block's first.
            horizon = tl.program_id(axis) * block_q + (keys - queries) - step * block_k
            extra = others[0] if bias else None, others[-1] if by_mxus else None
            settings = *extra, horizon if causal else None, gain
            group = [Head(qs[n], ks[n], vs[n], *settings) for n in range(heads)]
            if grid[-1] == 1:
                return _at_once(group, parts, os)
            (head,), o = group, out_block
            running = [Running(head.q[rows], width) for rows in parts]
            with tl.when(step == 0):
                for state in running:
                    state.start(biased=bool(bias))
            with tl.when(horizon + block_q > 0 if causal else True):
                head.add(parts, running)
            with tl.when(step == last):
                for state, rows in zip(running, parts, strict=True):
                    o[rows] = state.result

        def by(tensor: Tensor, rows: int, follows: int) -> Block:
            return block_of_heads(
                tensor, heads, rows, chip.size, lambda *ids: (*ids[:axis], ids[follows])
            )

        inputs = [by(q, block_q, axis), by(k, block_k, axis + 1), by(v, block_k, axis + 1)]
        inputs += [following(bias, (*ones, block_q, block_k), range(axis + 2))] if bias else []
        inputs += [Block(p.constant(np.ones((1, block_k), bfloat16)))] if by_mxus else []
        p.call(
            body,
            name="attention",
            grid=grid,
            inputs=inputs,
            outputs=[by(out, block_q, axis)],
            parallel=range(axis + 1),
            scalars=scalars,
            steps=steps_for,
            ahead=heads > 1 and queries < chip.size,
        )

    side = most_keys(chip)
    sizes = [(n, m) for n, m in product(halving(side), halving(side)) if m <= n <= 4 * m]
    sizes = [(*x, 1) for x in sorted(sizes, key=math.prod, reverse=True)]
    first_that_fits([*((side, side, heads) for heads in (_PARTS, 4, 2)), *sizes], build)


def _parts(
    chip: Chip, sizes: Sequence[int], heads: Sequence[int], *, causal: bool, narrow: bool
) -> tuple[int, int, bool]:
    """How many of ``heads`` are best in a step, the rows of a part, and who adds up the weights.

    ``narrow`` heads cost DMA a cycle for each row, unless a step's fill whole vectors.
    """
    queries, rows, keys, depth, width = sizes
    even = queries % rows == 0
    cuts = [n for n in range(1, _PARTS + 1) if n == 1 or (even and rows % (n * chip.size) == 0)]

    def cycles(choice: tuple[int, int, bool]) -> float:
        count, height, by_mxus = choice
        seen = keys - (rows - height) // 2 * causal
        part = Attending(chip, height, seen, depth, width, by_mxus)
        moving = 2 * (rows + keys) * (narrow and count * width % chip.size != 0)
        return max(part.cycles * (rows // height) + (part.alone - part.cycles) / count, moving)

    choices = product(heads, cuts, (False, True))
    return min(((n, rows // cut, x) for n, cut, x in choices if n * cut <= _PARTS), key=cycles)


def _rounded(x: Ref) -> Ref:
    """First of all, so that no product waits for the vector unit's work on the head before."""
    if x.dtype != "float32":
        return x
    narrow = tl.scratch("bf16", x.rows, x.columns)
    narrow[...] = x[...]
    return narrow


def _at_once(group: Sequence[Head], parts: Sequence[slice], out: Heads) -> None:
    """For all of the keys. Each stage goes through all parts before the next begins."""
    weighed = [[head.weigh(rows) for rows in parts] for head in group]
    sums = [
        [head.sums(*x, into=out.room(x[0].rows)) for x in own]
        for head, own in zip(group, weighed, strict=True)
    ]
    for rows, *results in zip(parts, *sums, strict=True):
        out.write(rows, [(values, tl.reciprocal(total)) for values, total in results])
