"""Kernels that every chip of a pod runs together. Each works along its tensor's first axis."""

from collections.abc import Callable, Iterable
from math import prod
from numbers import Integral

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Queue
from tpugen.arch.units import ceil_div, round_up
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import KernelError, ProgramBuilder, Tensor
from tpugen.kernels.lang.exchange import Exchange
from tpugen.kernels.ops.pointwise import elementwise, unaliased
from tpugen.kernels.ops.rings import Rings, Side, cut_shard
from tpugen.kernels.ops.tiling import result

SUMMED = ("float32", "bf16", "int32")
_SLOTS = 8  # cells between their load and their send


def all_reduce(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of every chip's ``x``, with the same bits on each. ``out`` may be ``x``."""
    _check_sums(p, x)

    def emit(exchange: Exchange, x: Tensor, out: Tensor) -> None:
        shard = ceil_div(x.size, p.topology.chips) * x.itemsize
        cut = cut_shard(exchange, shard, x.itemsize, summing=True)
        sides = Side(x, cut.covered), Side(out, cut.covered)
        Rings(exchange, cut, *sides, scatters=True, gathers=True).emit()

    return _collective(p, x, out, x.shape, emit, in_place=True)


def reduce_scatter(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """Chip *i* gets the *i*-th of as many equal parts of that sum, with zeros past its end."""
    _check_sums(p, x)
    shape = (ceil_div(_rows(x), p.topology.chips), *x.shape[1:])

    def emit(exchange: Exchange, x: Tensor, out: Tensor) -> None:
        cut = cut_shard(exchange, shard := out.size * x.itemsize, x.itemsize, summing=True)
        Rings(exchange, cut, Side(x, shard), Side(out, 0), scatters=True, gathers=False).emit()

    return _collective(p, x, out, shape, emit)


def all_gather(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """Every chip's ``x``, one after another."""

    def emit(exchange: Exchange, x: Tensor, out: Tensor) -> None:
        cut = cut_shard(exchange, shard := x.size * x.itemsize, x.itemsize, summing=False)
        Rings(exchange, cut, Side(x, 0), Side(out, shard), scatters=False, gathers=True).emit()

    return _collective(p, x, out, (_rows(x) * p.topology.chips, *x.shape[1:]), emit)


def all_to_all(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """Part *j* of chip *i*'s ``x`` becomes part *i* of chip *j*'s result."""
    chips = p.topology.chips
    if _rows(x) % chips:
        raise KernelError(f"cannot split {_rows(x)} rows evenly among {chips} chips; pad them")
    part = x.size // chips * x.itemsize

    def emit(exchange: Exchange, x: Tensor, out: Tensor) -> None:
        k, courier = exchange.k, _Courier(exchange, part)
        mine = k.hold(exchange.chip_id * part + out.address)
        # Every chip starts with the one after it, so that no chip has all the others' traffic.
        with k.spans(part, part, courier.cell) as (start, length), k.loop(1, chips + 1) as distance:
            chip = k.variable(exchange.chip_id + distance)
            with k.when(chip >= chips):
                k.assign(chip, chip - chips)
            courier.carry(chip, chip * part + start + x.address, mine + start, length)
        exchange.receive(chips * courier.cells)
        exchange.settle()

    return _collective(p, x, out, x.shape, emit, remote=True)


def permute(
    p: ProgramBuilder, x: Tensor, pairs: Iterable[tuple[int, int]], out: Tensor | None = None
) -> Tensor:
    """For each (source, destination), one chip's ``x`` becomes the other's result.

    Only the sources read ``x``, and only the destinations write the result.
    """
    pairs, size = _checked_pairs(pairs, p.topology.chips), x.size * x.itemsize
    out = out or p.temporary(x.dtype, x.shape, hbm=True)
    if not (x.is_dense and _takes_sends(out)) or x.overlaps(out):
        raise KernelError("permute takes dense tensors that lie apart, and out must be in HBM")

    def emit(exchange: Exchange, x: Tensor, out: Tensor) -> None:
        k, courier = exchange.k, _Courier(exchange, size)
        chip = k.variable(-1)
        for source, destination in pairs:
            with k.when(exchange.chip_id == source):
                k.assign(chip, destination)
        with k.when(chip >= 0), k.spans(size, size, courier.cell) as (start, length):
            courier.carry(chip, x.address + start, out.address + start, length)
        k.assign(chip, -1)
        for source, destination in pairs:
            with k.when(exchange.chip_id == destination):
                k.assign(chip, source)
        with k.when(chip >= 0):
            exchange.receive(courier.cells)
        exchange.settle()

    return _collective(p, x, out, x.shape, emit, remote=True) if pairs else out


def barrier(p: ProgramBuilder) -> None:
    """No chip starts a later kernel until all have ended the earlier ones."""
    if p.topology.chips > 1:
        with p.across_chips([]) as exchange:
            exchange.meet_all()
            exchange.settle()


class _Courier:
    """Takes cells from this chip's memory to another's HBM, once every chip is ready for them."""

    def __init__(self, exchange: Exchange, size: int) -> None:
        self._exchange, k = exchange, exchange.k
        self.cell = min(exchange.most_bytes, k.chip.vmem_rows // _SLOTS * k.chip.row_bytes)
        self.cells = ceil_div(size, self.cell)
        self._slots = k.storage(min(self.cell, round_up(size, k.chip.row_bytes)), _SLOTS)
        exchange.meet_all()

    def carry(self, chip: Value, source: Value, destination: Value, length: Value) -> None:
        exchange, k, slot = self._exchange, self._exchange.k, self._slots.address
        k.wait(Queue.LOAD, Queue.SEND, exchange.sent + (1 - _SLOTS))
        k.issue("load", ticket=k.tickets[Queue.LOAD], src=source, dst=slot, length=length)
        k.wait(Queue.SEND, Queue.LOAD, k.tickets[Queue.LOAD])
        exchange.send_to(chip, src=slot, dst=destination, length=length)
        k.advance(self._slots)


def _collective(
    p: ProgramBuilder,
    x: Tensor,
    out: Tensor | None,
    shape: tuple[int, ...],
    emit: Callable[[Exchange, Tensor, Tensor], None],
    *,
    in_place: bool = False,
    remote: bool = False,
) -> Tensor:
    """Copies whatever ``emit`` cannot use where it is. ``remote`` results are written by others."""
    if out is None and remote and prod(shape):
        out = p.temporary(x.dtype, shape, hbm=True)
    out = result(p, out, x.dtype, shape)
    if out.dtype != x.dtype:
        raise KernelError(f"the result is {x.dtype}, and out is {out.dtype}")
    if p.topology.chips == 1:
        return out if out is x else _copy(p, x, out)
    direct = _takes_sends(out) if remote else out.is_dense
    target = out if direct else p.temporary(x.dtype, shape, hbm=True)
    x = unaliased(p, x, target, in_step=in_place) if x.is_dense else _copy(p, x)
    with p.across_chips([target]) as exchange:
        emit(exchange, x, target)
    return out if direct else _copy(p, target, out)


def _copy(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(p, lambda x: x, x, out=out)


def _takes_sends(x: Tensor) -> bool:
    return x.is_dense and x.origin >= Space.HBM.base


def _rows(x: Tensor) -> int:
    if not x.shape:
        raise KernelError("this collective needs a tensor with at least one axis")
    return x.shape[0]


def _check_sums(p: ProgramBuilder, x: Tensor) -> None:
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
