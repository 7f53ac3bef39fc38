"""Sorts along an axis. Equal elements keep their order, and NaN is the largest.

Elements become int32 keys with the same order. Three methods suit three sizes: short rows compare
every pair, a few from a long row are picked one by one, and the rest go through a bitonic network.
"""

import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.operations import Bitcast, Combine, Op
from tpugen.compiler.ir.structure import pad, reduce, window
from tpugen.compiler.ir.types import kind_of, require
from tpugen.compiler.ir.value import Value, apply, constant, filled
from tpugen.compiler.library.indexing import iota

_MOST, _SIGN = (1 << 31) - 1, -(1 << 31)
_SHORT = 64
_PICKS_IN_A_STAGE = 4  # which take about as long as one stage of the network


def _mirrored(bits: Value) -> Value:
    """Between a float's bits and its key: negative floats fall as their bits rise."""
    return bits ^ apply(Op.SHR, bits, 31) & _MOST


def _keys(x: Value) -> Value:
    if kind_of(x.dtype) != "f":
        return x.astype("int32") ^ _SIGN if x.dtype == "uint32" else x.astype("int32")
    x = x.astype("float32")
    bits = apply(Bitcast("int32"), x)
    return f.where(bits & _MOST > 0x7F80_0000, _MOST, _mirrored(f.where(bits > _SIGN, bits, 0)))


def _elements(keys: Value, dtype: str) -> Value:
    if kind_of(dtype) == "f":
        return apply(Bitcast("float32"), _mirrored(keys)).astype(dtype)
    return (keys ^ _SIGN if dtype == "uint32" else keys).astype(dtype)


def _before(key: Value, place: Value, other_key: Value, other_place: Value) -> Value:
    return f.where(key.equals(other_key), place < other_place, key < other_key)


def _by_counting(keys: Value, count: int) -> list[Value]:
    """An element's rank is the number of those that go before it."""
    (rows, n), places = keys.shape, iota(keys.shape, 1)
    ahead = _before(keys[:, None], places[:, None], keys[..., None], places[..., None])
    ranks = reduce(Combine.SUM, ahead.astype("int32"), [2]).reshape(rows, 1, n)
    chosen = ranks.equals(iota([count, 1], 0))
    totals = (reduce(Combine.SUM, f.where(chosen, x[:, None], 0), [2]) for x in (keys, places))
    return [x[..., 0] for x in totals]


def _by_picking(keys: Value, count: int) -> list[Value]:
    """Each pass finds the least of those that go after the last one."""
    places, each = iota(keys.shape, 1), (keys.shape[0], 1)

    def pick(step: Pass, last_key: Value, last_place: Value) -> Outcome:
        key = reduce(
            Combine.MIN, f.where(_before(last_key, last_place, keys, places), keys, _MOST), [1]
        )
        due = keys.equals(key) & (places > f.where(key.equals(last_key), last_place, -1))
        found = key, reduce(Combine.MIN, f.where(due, places, _MOST), [1])
        return Outcome(found, found)

    start = filled(_SIGN, "int32", each), filled(-1, "int32", each)
    return [x[..., 0].move(0, 1) for x in repeat(pick, start, most=count)[2:]]


def _stages(n: int) -> list[tuple[int, int]]:
    """The length of the runs that each merges into, and the distance of the pairs it compares."""
    bits = (n - 1).bit_length()
    return [(2 << run, 1 << gap) for run in range(bits) for gap in range(run, -1, -1)]


def _by_network(keys: Value, count: int) -> list[Value]:
    """A partner is the same distance above or below. So two shifted copies hold them all."""
    (rows, n), stages = keys.shape, constant(np.array(_stages(keys.shape[1]), np.int32))
    size = 1 << (n - 1).bit_length()
    keys, half = pad(keys, [(0, 0), (0, size - n)], filled(_MOST, "int32", ())), size // 2
    lanes = iota(keys.shape, 1)

    def exchange(step: Pass, *own: Value) -> Outcome:
        run, gap = (stage := step.item(stages))[0], stage[1]
        lower, partners = (lanes & gap).equals(0), []
        for x in own:
            padded = pad(x, [(0, 0), (half, half)], filled(0, "int32", ()))
            above, below = (window(padded, start, size, 1) for start in (half + gap, half - gap))
            partners.append(f.where(lower, above, below))
        stays = _before(*own, *partners) ^ lower ^ (lanes & run).equals(0)
        return Outcome([f.where(stays, x, y) for x, y in zip(own, partners, strict=True)])

    start = keys, lanes.broadcast((rows, size))
    return [x[:, :count] for x in repeat(exchange, start, most=stages.shape[0])]


def sort(
    x: Value, axis: int, *, descending: bool = False, count: int | None = None
) -> tuple[Value, Value]:
    """The first ``count`` elements, or else all, and the int32 places that they had."""
    x = x.move(axis, -1)
    *outer, n = x.shape
    count = n if count is None else count
    require(0 <= count <= n, f"an axis of {n} has no first {count}")
    if not (x.size and count):
        return x[..., :count].move(-1, axis), filled(0, "int32", (*outer, count)).move(-1, axis)
    keys = _keys(x).reshape(x.size // n, n)
    few = count <= _PICKS_IN_A_STAGE * len(_stages(n))
    method = _by_counting if n <= _SHORT else _by_picking if few else _by_network
    keys, places = method(~keys if descending else keys, count)
    values = _elements(~keys if descending else keys, x.dtype)
    return values.reshape(*outer, count).move(-1, axis), places.reshape(*outer, count).move(
        -1, axis
    )


def place_of(how: Combine, x: Value, axis: int, *, last: bool = False) -> Value:
    """Of the first or ``last`` maximum or minimum, or of a NaN. The axis stays."""
    wins = x.equals(reduce(how, x, [axis]))
    wins = wins | ~x.equals(x) if kind_of(x.dtype) == "f" else wins
    places = f.where(wins, iota(x.shape, axis), -1 if last else x.shape[axis])
    return reduce(Combine.MAX if last else Combine.MIN, places, [axis])
