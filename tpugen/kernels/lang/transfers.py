"""The DMA command that moves a part of a tensor to or from a block in VMEM."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import NamedTuple

from tpugen.arch.commands import COMMANDS
from tpugen.kernels.ir.expressions import Expression, Value
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.emitter import Emitter
from tpugen.kernels.lang.refs import Ref


class Part(NamedTuple):
    """It starts at ``address``, and has ``counts`` of a block of ``shape`` along each axis.

    The axes from ``split`` on make the block's columns.
    """

    address: Value
    strides: Sequence[int]
    counts: Sequence[Value]
    shape: Sequence[int]
    split: int


def move(emitter: Emitter, command: str, part: Part, ref: Ref, *, awaited: bool = True) -> None:
    """A ``load`` or a ``store``. Unless it is ``awaited``, later commands wait only if told to."""
    uses = [Use(COMMANDS[command].queue, ref.storage, writes=command == "load")]
    hbm, vmem = ("src", "dst") if command == "load" else ("dst", "src")
    length, loops = _loops(part, ref)
    operands = {hbm: part.address, vmem: ref.address, "length": length}
    for n, (count, outer, inner) in enumerate(loops[:3]):
        operands |= {f"count{n}": count, f"{hbm}_stride{n}": outer, f"{vmem}_stride{n}": inner}
    emitter.order(uses)
    with ExitStack() as stack:
        for count, outer, inner in loops[3:]:  # more than the engine has
            i = stack.enter_context(emitter.loop(0, count))
            operands |= {hbm: operands[hbm] + i * outer, vmem: operands[vmem] + i * inner}
        emitter.command(command, uses if awaited else [], ordered=True, **operands)


def _loops(part: Part, ref: Ref) -> tuple[Value, list[tuple[Value, int, int]]]:
    """The bytes in a run, and loops of (count, HBM stride, VMEM stride), inner first."""
    sides = (ref.pitch, part.shape[: part.split]), (ref.itemsize, part.shape[part.split :])
    packed = [unit * prod(side[axis + 1 :]) for unit, side in sides for axis in range(len(side))]
    loops: list[tuple[Value, int, int]] = [(ref.itemsize, 1, 1)]
    for count, outer, inner in reversed(list(zip(part.counts, part.strides, packed, strict=True))):
        below, below_outer, below_inner = loops[-1]
        if isinstance(below, int) and (outer, inner) == (below * below_outer, below * below_inner):
            loops[-1] = count * below, below_outer, below_inner
        elif isinstance(count, Expression) or count > 1:
            loops.append((count, outer, inner))
    return loops[0][0], loops[1:]
