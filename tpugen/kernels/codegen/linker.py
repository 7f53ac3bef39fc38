"""Makes a program's text. Code that is too long for IMEM is cut into overlays."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tpugen.arch.commands import Operand, Queue
from tpugen.arch.units import to_signed
from tpugen.kernels.codegen.instructions import (
    Code,
    Jump,
    Label,
    Mark,
    Seam,
    lay_out,
    places_of,
    word,
)
from tpugen.kernels.codegen.scalar import Generator
from tpugen.kernels.formats.assembler import split_constant
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Variable

# An overlay has room to leave for this many others: the next, and those of loops and conditions.
_EXITS = 8
LOADER_BYTES = 8  # at the start of IMEM, which bring in the next overlay


class Site(NamedTuple):
    """Named code, by its addresses in IMEM. Those of two overlays may overlap."""

    start: int
    stop: int
    names: tuple[str, ...]


class Text(NamedTuple):
    """``code`` starts in IMEM, and the ``overlays`` lie together in HBM."""

    code: bytes
    entry: int = 0
    overlays: bytes = b""
    sites: tuple[Site, ...] = ()


class Overlays(NamedTuple):
    """``place`` gives the address that so many bytes would have. ``ticket`` is the load queue's."""

    imem: int
    place: Callable[[int], int]
    ticket: Variable


def link(body: Sequence[ir.Statement], overlays: Overlays | None = None) -> Text:
    """It is cut after kernels if that is enough, and otherwise after any statements."""
    generator = _generated(body, ir.Kernel)
    whole = Text(lay_out(generator.code), sites=tuple(_sites([generator.code], 0)))
    if not overlays or len(whole.code) <= overlays.imem:
        return whole
    ticket = generator.registers[overlays.ticket]
    return (
        _in_overlays(generator.code, overlays, ticket)
        or _in_overlays(_generated(body, object).code, overlays, ticket)
        or whole
    )


def _generated(body: Sequence[ir.Statement], seams_after: type) -> Generator:
    generator = Generator(seams_after=seams_after)
    for statement in body:
        generator.add(statement)
    generator.code.append(word("ecall"))
    return generator


def _in_overlays(code: Code, overlays: Overlays, ticket: int) -> Text | None:
    """One more load only makes the waits that count back from the ``ticket`` stricter."""
    # This much stays in place, as the scalar unit is running it while all the rest is replaced.
    resident = lay_out(
        [word("load", rd=ticket), word("sync", semaphore=Queue.LOAD, rs1=ticket, imm=0)]
    )

    assert len(resident) == LOADER_BYTES

    def leave_for(address: int, length: int) -> Code:
        high, address = divmod(address, 1 << 32)
        words: Code = [word("set", operand=Operand.SRC_HI, rs1=0, imm=high)]
        for operand, value in ((Operand.SRC, address), (Operand.LENGTH, length)):
            upper, low = split_constant(to_signed(value))
            words += [
                word("lui", rd=ticket, upper=upper),
                word("set", operand=operand, rs1=ticket, imm=low),
            ]
        words += [word("set", operand=Operand.DST, rs1=0, imm=len(resident))]
        return [*words, word("jalr", rd=0, rs1=0, imm=0)]

    room = overlays.imem - len(resident)
    parts = _parts(code, room - _EXITS * len(lay_out(leave_for(0, 0))))
    starts = [x for x, *_ in parts if isinstance(x, Label)]

    def finished(n: int, exit_to: Callable[[Label], Code]) -> Code:
        """A label that is in another part is here the way out to it."""
        ways = dict.fromkeys([*starts[n + 1 : n + 2], *_foreign(parts[n])])
        return [*parts[n], *(x for way in ways for x in (way, *exit_to(way)))]

    sizes = [len(lay_out(finished(n, lambda _: leave_for(0, 0)))) for n in range(len(parts))]
    if max(sizes) > room:
        return None
    addresses = accumulate(sizes, initial=overlays.place(sum(sizes)))
    places = {start: place for start, *place in zip(starts, addresses, sizes, strict=False)}
    codes = [finished(n, lambda way: leave_for(*places[way])) for n in range(len(parts))]
    texts, sites = list(map(lay_out, codes)), tuple(_sites(codes, len(resident)))
    return Text(resident + texts[0], len(resident), b"".join(texts), sites)


def _sites(parts: Sequence[Code], base: int) -> Iterator[Site]:
    names: tuple[str, ...] = ()
    for part in parts:
        if names or any(isinstance(x, Mark) for x in part):
            start, places = base, places_of([*part, end := Label()])[0]
            for x in (x for x in places if isinstance(x, Mark) or x is end):
                yield from [Site(start, base + places[x], names)] * bool(names)
                start, names = base + places[x], x.names if isinstance(x, Mark) else names


def _foreign(part: Code) -> list[Label]:
    own = {x for x in part if isinstance(x, Label)}
    return [x.target for x in part if isinstance(x, Jump) and x.target not in own]


def _parts(code: Code, room: int) -> list[Code]:
    """Each starts with a label, and only there do others jump into it.

    So a loop that is cut in two gets a fresh start, and then stays whole if it can.
    """
    entries: set[Label] = set()
    while True:
        parts = _filled(code, room, entries)
        if not (more := {x for part in parts for x in _foreign(part)} - entries):
            return parts
        entries |= more


def _filled(code: Code, room: int, entries: Collection[Label]) -> list[Code]:
    pieces: list[Code] = [[Seam()]]
    for x in code:
        if isinstance(x, Seam) or (isinstance(x, Label) and x in entries):
            pieces.append([])
        pieces[-1].append(x)
    parts, used = list[Code](), 0
    for piece in pieces:
        size = sum(8 if isinstance(x, Jump) else 4 for x in piece if not isinstance(x, Label))
        if not parts or piece[0] in entries or used + size > room:
            parts.append([])
            used = 0
        parts[-1] += piece
        used += size
    return parts
