"""Attention, tile by tile, with an online softmax."""

import math
from itertools import product

from tpugen.kernels import lang as tl
from tpugen.kernels.lang import Array, Block, KernelError, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.maths.elementary import LOG2_E
from tpugen.kernels.ops.pointwise import apart
from tpugen.kernels.ops.tiling import first_that_fits, following, halving, result, share, steps

# A block of queries runs in up to this many parts, so that the MXUs work on one while the vector
# unit works on another.
_PARTS = 8
_LOWEST = -3.4028234663852886e38  # as a peak, it lets a bias hide a whole block of keys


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
    q, k, v = apart(p, q, out, in_step=True), apart(p, k, out), apart(p, v, out)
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
) -> None:
    """Weighs ``v`` by ``2 ** (gain * (q @ k.T + bias))``. The bias has the shape of the scores."""
    (*batch, queries, _), (keys, width) = q.shape, v.shape[-2:]
    ones, axis = (1,) * len(batch), len(batch)

    def build(sizes: tuple[int, int]) -> None:
        block_k, block_q = min(keys, sizes[0]), min(queries, sizes[1], share(p, q.shape[:-1]))
        grid = (*batch, *steps((queries, keys), (block_q, block_k)))
        # Thin parts cost the MXUs time, which narrow heads leave them anyway.
        least = p.chip.size * (1 if width <= 2 * p.chip.size else 2)
        even = queries % block_q == 0 and block_q % least == 0
        height = block_q // math.gcd(block_q // least, _PARTS) if even else block_q
        parts = [slice(start, start + height) for start in range(0, block_q, height)]

        def body(q: Ref, k: Ref, v: Ref, *others: Ref) -> None:
            step, o = tl.program_id(axis + 1), others[-1]
            # The last key that this block's first query may see, counted from this block's first.
            horizon = tl.program_id(axis) * block_q + (keys - queries) - step * block_k

            def scores(rows: slice) -> Array:
                s = tl.dot(q[rows], k[...], transpose_b=True)
                if bias:
                    s = s + others[0][rows if others[0].shape[0] > 1 else ...]
                if causal:
                    seen = tl.iota(s.columns, 1) <= tl.iota(s.rows, 0) + (horizon + rows.start)
                    s = tl.where(seen, s, -math.inf)
                return s

            def peak(s: Array) -> Array:
                highest = s.max()
                if bias:  # so that it is added once, in the pass that finds the highest
                    tl.keep(s)
                return highest

            if grid[-1] == 1:
                weights = [_weigh(s, peak(s), gain) for s in map(scores, parts)]
                for rows, (w, total) in zip(parts, weights, strict=True):
                    o[rows] = tl.dot(w, v[...]) * tl.reciprocal(total)
                return

            running = [_Running(q[rows], width) for rows in parts]
            with tl.when(step == 0):
                for state in running:
                    state.start(_LOWEST if bias else -math.inf)
            with tl.when(horizon + block_q > 0 if causal else True):
                updates = [
                    state.weigh(s, peak(s), gain)
                    for state, s in zip(running, map(scores, parts), strict=True)
                ]
                for state, (w, fade) in zip(running, updates, strict=True):
                    state.values[...] = state.values[...] * fade + tl.dot(w, v[...])
            with tl.when(step == grid[-1] - 1):
                for state, rows in zip(running, parts, strict=True):
                    o[rows] = state.values[...] * tl.reciprocal(state.total[...])

        def by(tensor: Tensor, rows: int, follows: int) -> Block:
            return Block(
                tensor, (*ones, rows, tensor.shape[-1]), lambda *ids: (*ids[:axis], ids[follows], 0)
            )

        inputs = [by(q, block_q, axis), by(k, block_k, axis + 1), by(v, block_k, axis + 1)]
        inputs += [following(bias, (*ones, block_q, block_k), range(axis + 2))] if bias else []
        p.call(
            body,
            name="attention",
            grid=grid,
            inputs=inputs,
            outputs=[by(out, block_q, axis)],
            parallel=range(axis + 1),
        )

    side = 16 * p.chip.size
    sizes = [(n, m) for n, m in product(halving(side), halving(side)) if m <= n <= 4 * m]
    first_that_fits(sorted(sizes, key=math.prod, reverse=True), build)


def _raised(exponent: Array, gain: float) -> Array:
    return tl.exp2(exponent if gain == 1 else exponent * gain)


def _weigh(scores: Array, peak: Array, gain: float) -> tuple[Array, Array]:
    """The unnormalised weights in bf16, and each row's sum of them, from one pass."""
    weights = _raised(scores - peak, gain)
    total = weights.sum()
    return tl.keep(weights.astype("bf16")), total


class _Running:
    """For some queries: the highest score so far, and sums that are scaled to it."""

    def __init__(self, queries: Array, width: int) -> None:
        self.peak, self.total, self.values = (
            tl.scratch("float32", queries.rows, n) for n in (1, 1, width)
        )

    def start(self, peak: float) -> None:
        self.peak[...], self.total[...], self.values[...] = peak, 0, 0

    def weigh(self, scores: Array, highest: Array, gain: float) -> tuple[Array, Array]:
        """The new keys' weights, and the factor by which the old sums shrink."""
        peak = tl.keep(tl.maximum(self.peak[...], highest))
        fade = tl.keep(_raised(self.peak[...] - peak, gain))
        weights, total = _weigh(scores, peak, gain)
        self.total[...] = self.total[...] * fade + total
        self.peak[...] = peak
        return weights, fade
