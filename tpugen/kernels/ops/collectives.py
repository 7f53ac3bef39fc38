"""Kernels that every chip of a pod runs together. Each works along its tensor's first axis.

``groups`` lists the chips of each group, in the order of their parts. By default the whole pod is
one. Groups that are whole rings of the pod use those, and any others send straight to each chip.
"""

from collections.abc import Callable, Iterable
from math import prod
from numbers import Integral

from tpugen.arch.errors import unknown
from tpugen.arch.groups import Groups, GroupSpec
from tpugen.arch.units import ceil_div
from tpugen.kernels.errors import located
from tpugen.kernels.lang import KernelError, ProgramBuilder, Tensor
from tpugen.kernels.lang.exchange import Exchange
from tpugen.kernels.lang.flights import Collective
from tpugen.kernels.ops.couriers import Courier, Parcel
from tpugen.kernels.ops.folding import fold
from tpugen.kernels.ops.pointwise import copy_tensor, elementwise, unaliased
from tpugen.kernels.ops.rings import COMBINING, Rings, Side, cut_shard
from tpugen.kernels.ops.tiling import result

SUMMED = ("float32", "bf16", "int32")


def all_reduce(
    p: ProgramBuilder,
    x: Tensor,
    out: Tensor | None = None,
    *,
    how: str = "sum",
    groups: GroupSpec = None,
) -> Tensor:
    """The "sum", "max" or "min" of the chips' ``x``, with the same bits on each.

    ``out`` may be ``x``.
    """
    _check_combining(p, x, how)
    among = _groups(p, groups).sorted()
    part = ceil_div(x.size, among.size)

    def work(x: Tensor, out: Tensor) -> None:
        if among.axes:
            return _round_rings(p, among, x, out, part, how=how, gathers=True)
        own = reduce_scatter(p, x.reshape(-1), how=how, groups=among.members)
        copy_tensor(p, all_gather(p, own, groups=among.members)[: x.size], out.reshape(-1))

    return _collective(p, among.size, x, out, x.shape, work, in_place=True)


def reduce_scatter(
    p: ProgramBuilder,
    x: Tensor,
    out: Tensor | None = None,
    *,
    how: str = "sum",
    groups: GroupSpec = None,
) -> Tensor:
    """The *i*-th chip gets the *i*-th of as many equal parts of that, with zeros past its end."""
    _check_combining(p, x, how)
    among = _groups(p, groups)
    shape = (ceil_div(_rows(x), among.size), *x.shape[1:])

    def work(x: Tensor, out: Tensor) -> None:
        if among.axes:
            return _round_rings(p, among, x, out, out.size, how=how, gathers=False)
        parts = _padded(p, x.reshape(-1), among.size * out.size).reshape(1, among.size, -1)
        landed = all_to_all(p, parts[0], groups=among.members).reshape(*parts.shape)
        fold(p, how, lambda x: x, [landed], out.reshape(1, -1))

    return _collective(p, among.size, x, out, shape, work)


def all_gather(
    p: ProgramBuilder, x: Tensor, out: Tensor | None = None, *, groups: GroupSpec = None
) -> Tensor:
    """The chips' ``x``, one after another."""
    among = _groups(p, groups)

    def work(x: Tensor, out: Tensor) -> None:
        if among.axes:
            return _round_rings(p, among, x, out, x.size, how=None, gathers=True)
        _by_courier(p, x, out, x.size, lambda courier: courier.deal(among, x, 0, out))

    shape = (_rows(x) * among.size, *x.shape[1:])
    return _collective(p, among.size, x, out, shape, work, remote=not among.axes)


def all_to_all(
    p: ProgramBuilder, x: Tensor, out: Tensor | None = None, *, groups: GroupSpec = None
) -> Tensor:
    """Part *j* of the *i*-th chip's ``x`` becomes part *i* of the *j*-th chip's result."""
    among = _groups(p, groups)
    if _rows(x) % among.size:
        raise KernelError(f"cannot split {_rows(x)} rows evenly among {among.size} chips; pad them")

    def work(x: Tensor, out: Tensor) -> None:
        part = x.size // among.size
        _by_courier(p, x, out, part, lambda courier: courier.deal(among, x, part * x.itemsize, out))

    return _collective(p, among.size, x, out, x.shape, work, remote=True)


def permute(
    p: ProgramBuilder, x: Tensor, pairs: Iterable[tuple[int, int]], out: Tensor | None = None
) -> Tensor:
    """For each (source, destination), one chip's ``x`` becomes the other's result.

    Only the sources read ``x``, and only the destinations write the result.
    """
    pairs = _checked_pairs(pairs, p.topology.chips)
    out = out or p.temporary(x.dtype, x.shape, hbm=True)
    if not (x.is_dense and _takes_sends(out)) or x.overlaps(out):
        raise KernelError("permute takes dense tensors that lie apart, and out must be in HBM")

    def work(x: Tensor, out: Tensor) -> None:
        _by_courier(p, x, out, x.size, lambda courier: courier.permute(pairs, x, out))

    return _collective(p, p.topology.chips, x, out, x.shape, work, remote=True) if pairs else out


def barrier(p: ProgramBuilder) -> None:
    """No chip starts a later kernel until all have ended the earlier ones."""
    if p.topology.chips > 1:
        with p.across_chips([]) as exchange:
            exchange.meet_all()
            exchange.settle()


def _round_rings(
    p: ProgramBuilder,
    groups: Groups,
    x: Tensor,
    out: Tensor,
    part: int,
    *,
    how: str | None,
    gathers: bool,
) -> None:
    """``part`` counts the elements that each chip is left with, or starts with."""
    shard = part * x.itemsize
    with located():
        cut = cut_shard(p.chip, groups, shard, x.itemsize, p._flights.room, summing=bool(how))
    apart = cut.covered if how and gathers else shard
    sides = Side(x, apart * bool(how)), Side(out, apart * gathers)

    def emit(exchange: Exchange) -> None:
        Rings(exchange, groups, cut, *sides, how=how, gathers=gathers).emit()

    p._fly(Collective(emit, x, out, cut.vmem, cut.cores))


def _by_courier(
    p: ProgramBuilder, x: Tensor, out: Tensor, part: int, errand: Callable[[Courier], None]
) -> None:
    """``part`` counts the elements that one chip sends to another."""
    parcel = Parcel.of(p.chip, part * x.itemsize, p._flights.room)
    p._fly(
        Collective(lambda each: errand(Courier(each, parcel)), x, out, parcel.vmem, parcel.cores)
    )


def _collective(
    p: ProgramBuilder,
    chips: int,
    x: Tensor,
    out: Tensor | None,
    shape: tuple[int, ...],
    work: Callable[[Tensor, Tensor], None],
    *,
    in_place: bool = False,
    remote: bool = False,
) -> Tensor:
    """Copies whatever ``work`` cannot use where it is. ``remote`` results are written by others."""
    if out is None and remote and prod(shape):
        out = p.temporary(x.dtype, shape, hbm=True)
    out = result(p, out, x.dtype, shape)
    if out.dtype != x.dtype:
        raise KernelError(f"the result is {x.dtype}, and out is {out.dtype}")
    if chips == 1:
        return out if out is x else copy_tensor(p, x, out)
    direct = _takes_sends(out) if remote else out.is_dense
    target = out if direct else p.temporary(x.dtype, shape, hbm=True)
    x = unaliased(p, x, target, in_step=in_place) if x.is_dense else copy_tensor(p, x)
    work(x, target)
    return out if direct else copy_tensor(p, target, out)


def _padded(p: ProgramBuilder, x: Tensor, length: int) -> Tensor:
    if x.size == length:
        return x
    padded = p.temporary(x.dtype, [length])
    copy_tensor(p, x, padded[: x.size])
    elementwise(p, lambda: 0, out=padded[x.size :])
    return padded


def _groups(p: ProgramBuilder, given: GroupSpec) -> Groups:
    with located():
        return Groups.of(p.topology, given)


def _takes_sends(x: Tensor) -> bool:
    return x.is_dense and x._in_hbm


def _rows(x: Tensor) -> int:
    if not x.shape:
        raise KernelError("this collective needs a tensor with at least one axis")
    return x.shape[0]


def _check_combining(p: ProgramBuilder, x: Tensor, how: str) -> None:
    if not isinstance(how, str) or how not in COMBINING:
        raise unknown("way to combine", how, COMBINING)
    if x.dtype not in (types := SUMMED if p.chip.has_floats else SUMMED[-1:]):
        raise KernelError(f"chip {p.chip.name} sums {' or '.join(types)} over a pod, not {x.dtype}")


def _checked_pairs(pairs: Iterable[tuple[int, int]], chips: int) -> list[tuple[int, int]]:
    try:
        found = [(source, destination) for source, destination in pairs]
    except (TypeError, ValueError):
        raise KernelError(f"pairs must be (source, destination), not {pairs!r}") from None
    for ends in zip(*found, strict=True):
        if not all(isinstance(x, Integral) and x in range(chips) for x in ends):
            raise KernelError(f"the pod has the chips 0 to {chips - 1}, and the pairs are {found}")
        if len(set(ends)) < len(ends):
            raise KernelError(f"no chip may send twice or receive twice, as one does in {found}")
    return [(int(source), int(destination)) for source, destination in found]
