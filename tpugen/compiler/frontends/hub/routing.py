"""Chooses each token's experts."""

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import concatenate, reduce
from tpugen.compiler.ir.value import Value
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.sorting import total_order


def _count(x: Value) -> Value:
    return reduce(Combine.SUM, x.astype("int32"), [-1])[..., 0]


def route(scores: Value, live: Value, each: int, renormalised: bool) -> tuple[Value, Value]:
    """The experts in use, after their number, and each one's share of each row.

    A row takes the ``each`` that score highest, the first of equals, or none unless it is ``live``.
    """
    (rows, experts), keys = scores.shape, total_order(scores)
    own, other = keys[..., None], keys[:, None]
    earlier = iota([experts] * 2, 1) < iota([experts] * 2, 0)
    chosen = _count(f.where(earlier, other >= own, other > own)) < each
    shares = f.softmax(f.where(chosen, scores, float("-inf")) if renormalised else scores, -1)

    used = reduce(Combine.MAX, (chosen & live).astype("int32"), [0]) > 0
    places, most = _count(earlier & used), min(rows * each, experts)
    here = used & places.equals(iota([most, 1], 0))
    listed = reduce(Combine.MAX, f.where(here, iota(here.shape, 1), 0), [-1])[..., 0]
    return concatenate([_count(used), listed], 0), f.where(chosen & live, shares, 0)
