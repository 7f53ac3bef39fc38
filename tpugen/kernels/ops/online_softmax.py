"""The arithmetic of attention on blocks, for all of the keys or for some at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Array, Ref

LOWEST = -3.4028234663852886e38  # as a peak, it lets a bias hide a whole block of keys


@dataclass(frozen=True)
class Head:
    """One step's blocks. With a row of ``ones``, the MXUs add up the weights."""

    q: Ref
    k: Ref
    v: Ref
    bias: Ref | None
    ones: Ref | None
    horizon: Value | None
    gain: float

    def weigh(self, rows: slice) -> tuple[Array, Array | None]:
        return self._weigh(scores := self._scores(rows), self._highest(scores))

    def add(self, parts: Sequence[slice], running: Sequence["Running"]) -> None:
        """For some of the keys. What was summed so far fades, as the peak rises."""
        waiting = []
        for rows, state in zip(parts, running, strict=True):
            scores = self._scores(rows)
            peak = tl.keep(tl.maximum(state.peak[...], self._highest(scores)))
            fade = tl.keep(self._raised(state.peak[...] - peak))
            waiting.append((fade, self._weigh(scores, peak)))
            state.peak[...] = peak
        for state, (fade, weighed) in zip(running, waiting, strict=True):
            values, total = self.sums(*weighed)
            state.values[...] = state.values[...] * fade + values
            state.total[...] = state.total[...] * fade + total

    def _scores(self, rows: slice) -> Array:
        keys, size = self.k[...], self.k.lowering.chip.size
        if isinstance(self.horizon, int):  # so it is known which keys these queries can see
            keys = self.k[: min(self.horizon + rows.stop, self.k.rows.most)]
        scores = tl.dot(self.q[rows], keys, transpose_b=True)
        if self.bias:
            scores += self.bias[rows if self.bias.shape[0] > 1 else ...]
        if self.horizon is None:
            return scores
        block, reach = tl.scratch("float32", scores.rows, scores.columns), self.horizon + rows.start
        block[...], start = scores, reach // size * size if isinstance(reach, int) else 0
        with tl.when(reach < block.columns.most - 1):
            edge = block[:, start:]
            seen = tl.iota(edge.columns, 1) <= tl.iota(edge.rows, 0) + (reach - start)
            block[:, start:] = tl.where(seen, edge, -math.inf)
        return block[...]

    def _highest(self, scores: Array) -> Array:
        highest = scores.max()
        if self.bias:  # so that it is added once, in the pass that finds the highest
            tl.keep(scores)
        return highest

    def _raised(self, exponent: Array) -> Array:
        return tl.exp2(exponent if self.gain == 1 else exponent * self.gain)

    def _weigh(self, scores: Array, peak: Array) -> tuple[Array, Array | None]:
        """The unnormalised weights in bf16, and perhaps each row's sum, from the same pass."""
        weights = self._raised(scores - peak)
        total = None if self.ones else weights.sum()
        return tl.keep(weights.astype("bf16")), total

    def sums(
        self, weights: Array, total: Array | None, into: Ref | None = None
    ) -> tuple[Array, Array]:
        """Of the weighted values, perhaps in the first columns of a block, and of the weights."""
        keys = slice(weights.columns.most)
        if total is None:
            assert self.ones
            total = tl.keep(tl.dot(weights, self.ones[:, keys], transpose_b=True))
        values = tl.dot(weights, self.v[keys])
        if into is None:
            return tl.keep(values), total
        into[:, : values.columns.most] = values
        return into[...], total


class Running:
    """For some queries: the highest score so far, and sums that are scaled to it."""

    def __init__(self, queries: Array, width: int) -> None:
        self.peak, self.total, self.values = (
            tl.scratch("float32", queries.rows, n) for n in (1, 1, width)
        )

    def start(self, *, biased: bool) -> None:
        peak = LOWEST if biased else -math.inf
        self.peak[...], self.total[...], self.values[...] = peak, 0, 0

    @property
    def result(self) -> Array:
        return self.values[...] * tl.reciprocal(self.total[...])
