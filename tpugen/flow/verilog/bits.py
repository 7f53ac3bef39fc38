"""Values as runs of bits, which can be cut and joined without touching each bit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tpugen.flow.verilog.fields import Field

_NO_FIELDS = Field("", 0, 0)


@dataclass(eq=False)
class Wire:
    """An Amaranth signal. ``rank`` sorts wires in the order in which they were declared."""

    width: int
    name: str
    rank: int
    init: int = 0
    resets: bool = False
    fields: Field = _NO_FIELDS


@dataclass(eq=False)
class Term:
    """A Verilog expression, whose ``form`` has a field for each of its ``operands``.

    It is unsigned and exactly ``width`` wide, so Verilog's rules of context never change it. The
    operands in ``aligned`` are as wide, and their high bits do not affect its low ones. One that
    stands ``alone`` has its width only when it is assigned to a wire of its own.
    """

    width: int
    form: str
    operands: tuple["Bits", ...]
    aligned: tuple[int, ...] = ()
    alone: bool = False


class Run(NamedTuple):
    """``width`` bits of ``net`` from bit ``low`` up. With no net, ``low`` is a constant's value."""

    net: Wire | Term | None
    low: int
    width: int


Bits = tuple[Run, ...]  # the lowest first


def constant(value: int, width: int) -> Bits:
    return (Run(None, value % (1 << width), width),) if width else ()


def whole(net: Wire | Term) -> Bits:
    return (Run(net, 0, net.width),) if net.width else ()


def width_of(bits: Bits) -> int:
    return sum(run.width for run in bits)


def value_of(bits: Bits) -> int | None:
    """The value of a constant, or ``None``."""
    if not bits:
        return 0
    return bits[0].low if len(bits) == 1 and bits[0].net is None else None


def join(parts: Iterable[Bits]) -> Bits:
    runs: list[Run] = []
    for part in parts:
        for run in part:
            net, low, width = runs[-1] if runs else (False, 0, 0)
            if net is None and run.net is None:
                runs[-1] = Run(None, low | run.low << width, width + run.width)
            elif net is run.net and run.low == low + width:
                runs[-1] = Run(run.net, low, width + run.width)
            else:
                runs.append(run)
    return tuple(runs)


def cut(bits: Bits, start: int, stop: int) -> Bits:
    runs, position = [], 0
    for net, low, width in bits:
        if position >= stop:
            break
        skipped = max(start - position, 0)
        if (kept := min(stop - position, width) - skipped) > 0:
            runs.append(Run(net, low + skipped if net else (low >> skipped) % (1 << kept), kept))
        position += width
    return tuple(runs)


def resize(bits: Bits, width: int, *, signed: bool) -> Bits:
    have = width_of(bits)
    if width <= have:
        return bits if width == have else cut(bits, 0, width)
    if signed:
        return join([bits, *[cut(bits, have - 1, have)] * (width - have)])
    return join([bits, constant(0, width - have)])
