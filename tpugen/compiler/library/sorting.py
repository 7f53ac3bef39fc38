"""Sorts along an axis. Equal elements keep their order, and NaN is the largest.

Elements become int32 keys with the same order. Three methods suit three sizes: short rows compare
every pair, a few from a long row are picked one by one, and the rest go through a bitonic network.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import pad, reduce, window
from tpugen.compiler.ir.types import INFINITY_BITS, LARGEST_INT32, SIGN_BIT, kind_of, require
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.indexing import iota

_SHORT = 64
_PICKS_IN_A_STAGE = 4  # which take about as long as one stage of the network
# Says whether one element goes before another. Each is some int32s, and last of them its place.
_Order = Callable[[Sequence[Value], Sequence[Value]], Value]


def _mirrored(bits: Value) -> Value:
    """Between a float's bits and its key: negative floats fall as their bits rise."""
    return bits ^ (bits >> 31) & LARGEST_INT32


def total_order(x: Value) -> Value:
    """Keys for float32s, in which -0 is below 0, and a NaN lies beyond the infinity of its sign."""
    return _mirrored(x.bitcast("int32"))


def _keys(x: Value) -> Value:
    if kind_of(x.dtype) != "f":
        return x.astype("int32") ^ SIGN_BIT if x.dtype == "uint32" else x.astype("int32")
    x = x.astype("float32")
    bits = x.bitcast("int32")
    is_nan = bits & LARGEST_INT32 > INFINITY_BITS
    return f.where(is_nan, LARGEST_INT32, _mirrored(f.where(bits > SIGN_BIT, bits, 0)))


def _elements(keys: Value, dtype: str) -> Value:
    if kind_of(dtype) == "f":
        return _mirrored(keys).bitcast("float32").astype(dtype)
    return (keys ^ SIGN_BIT if dtype == "uint32" else keys).astype(dtype)


def _before(one: Sequence[Value], other: Sequence[Value]) -> Value:
    (key, place), (other_key, other_place) = one, other
    return f.where(key.equals(other_key), place < other_place, key < other_key)


def _by_counting(columns: Sequence[Value], count: int, before: _Order) -> list[Value]:
    """An element's rank is the number of those that go before it."""
    (rows, n), columns = columns[0].shape, [*columns, iota(columns[0].shape, 1)]
    ahead = before([x[:, None] for x in columns], [x[..., None] for x in columns])
    ranks = reduce(Combine.SUM, ahead.astype("int32").broadcast((rows, n, n)), [2])
    chosen = ranks.reshape(rows, 1, n).equals(iota([count, 1], 0))
    totals = (reduce(Combine.SUM, f.where(chosen, x[:, None], 0), [2]) for x in columns)
    return [x[..., 0] for x in totals]


def _by_picking(keys: Value, count: int) -> list[Value]:
    """Each pass finds the least of those that go after the last one."""
    places, each = iota(keys.shape, 1), (keys.shape[0], 1)

    def pick(step: Pass, last_key: Value, last_place: Value) -> Outcome:
        later = _before((last_key, last_place), (keys, places))
        key = reduce(Combine.MIN, f.where(later, keys, LARGEST_INT32), [1])
        due = keys.equals(key) & (places > f.where(key.equals(last_key), last_place, -1))
        found = key, reduce(Combine.MIN, f.where(due, places, LARGEST_INT32), [1])
        return Outcome(found, found)

    start = filled(SIGN_BIT, "int32", each), filled(-1, "int32", each)
    return [x[..., 0].move(0, 1) for x in repeat(pick, start, most=count)[2:]]


def _stages(n: int) -> list[tuple[int, int]]:
    """The length of the runs that each merges into, and the distance of the pairs it compares."""
    bits = (n - 1).bit_length()
    return [(2 << run, 1 << gap) for run in range(bits) for gap in range(run, -1, -1)]


def _by_network(columns: Sequence[Value], count: int, before: _Order) -> list[Value]:
    """A partner is the same distance above or below. So two shifted copies hold them all."""
    rows, n = columns[0].shape
    stages, size = constant(np.array(_stages(n), np.int32)), 1 << (n - 1).bit_length()
    columns = [pad(x, [(0, 0), (0, size - n)], filled(LARGEST_INT32, "int32", ())) for x in columns]
    lanes, half = iota((rows, size), 1), size // 2

    def exchange(step: Pass, *own: Value) -> Outcome:
        run, gap = (stage := step.item(stages))[0], stage[1]
        lower, partners = (lanes & gap).equals(0), []
        for x in own:
            padded = pad(x, [(0, 0), (half, half)], filled(0, "int32", ()))
            above, below = (window(padded, start, size, 1) for start in (half + gap, half - gap))
            partners.append(f.where(lower, above, below))
        stays = before(own, partners) ^ lower ^ (lanes & run).equals(0)
        return Outcome([f.where(stays, x, y) for x, y in zip(own, partners, strict=True)])

    start = *columns, lanes.broadcast((rows, size))
    return [x[:, :count] for x in repeat(exchange, start, most=stages.shape[0])]


def sort(
    x: Value, axis: int, *, descending: bool = False, count: int | None = None, total: bool = False
) -> tuple[Value, Value]:
    """The first ``count`` elements, or else all, and the int32 places that they had.

    With ``total``, float32s go by their :func:`total_order`.
    """
    x = x.move(axis, -1)
    *outer, n = x.shape
    count = n if count is None else count
    require(0 <= count <= n, f"an axis of {n} has no first {count}")
    if not (x.size and count):
        return x[..., :count].move(-1, axis), filled(0, "int32", (*outer, count)).move(-1, axis)
    keys = (total_order if total else _keys)(x).reshape(x.size // n, n)
    keys = ~keys if descending else keys
    if n > _SHORT and count <= _PICKS_IN_A_STAGE * len(_stages(n)):
        keys, places = _by_picking(keys, count)
    else:
        keys, places = (_by_counting if n <= _SHORT else _by_network)([keys], count, _before)
    values = _elements(~keys if descending else keys, x.dtype)
    values, places = (y.reshape(*outer, count).move(-1, axis) for y in (values, places))
    return values, places


def sort_by(is_less: _Order, arrays: Sequence[Value], axis: int) -> list[Value]:
    """Several arrays together. ``is_less`` takes the items of two elements, and no places."""
    shape, types = arrays[0].move(axis, -1).shape, [x.dtype for x in arrays]
    if (n := shape[-1]) < 2:
        return list(arrays)

    def recast(x: Value, dtype: str) -> Value:
        return x.bitcast(dtype) if "float32" in (x.dtype, dtype) else x.astype(dtype)

    def before(one: Sequence[Value], other: Sequence[Value]) -> Value:
        a, b = ([*map(recast, side, types)] for side in (one, other))
        earlier, padding = one[-1] < other[-1], f.maximum(one[-1], other[-1]) >= n
        return f.where(padding, earlier, is_less(a, b) | earlier & ~is_less(b, a))

    columns = [recast(x, "int32").move(axis, -1).reshape(x.size // n, n) for x in arrays]
    *columns, _ = (_by_counting if n <= _SHORT else _by_network)(columns, n, before)
    return [
        recast(x, t).reshape(*shape).move(-1, axis) for x, t in zip(columns, types, strict=True)
    ]


def place_of(how: Combine, x: Value, axis: int, *, last: bool = False) -> Value:
    """Of the first or ``last`` maximum or minimum, or of a NaN. The axis stays."""
    wins = x.equals(reduce(how, x, [axis]))
    wins = wins | f.is_nan(x) if kind_of(x.dtype) == "f" else wins
    places = f.where(wins, iota(x.shape, axis), -1 if last else x.shape[axis])
    return reduce(Combine.MAX if last else Combine.MIN, places, [axis])
