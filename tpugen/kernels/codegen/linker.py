"""Makes a program's text. Code that is too long for IMEM is cut into overlays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.commands import Operand, Queue
from tpugen.arch.units import to_signed
from tpugen.kernels.codegen.instructions import lay_out, word
from tpugen.kernels.codegen.scalar import Generator
from tpugen.kernels.formats.assembler import split_constant
from tpugen.kernels.ir import statements as ir
from tpugen.kernels.ir.expressions import Variable


class Text(NamedTuple):
    code: bytes
    entry: int = 0


class Overlays(NamedTuple):
    """``store`` puts an overlay in HBM, from ``free`` on, and gives its address.

    ``ticket`` is the load queue's.
    """

    imem: int
    store: Callable[[bytes], int]
    free: int
    ticket: Variable


def link(body: Sequence[ir.Statement], overlays: Overlays | None = None) -> Text:
    """It is cut only after kernels of the outermost block, so it may still be too long."""
    generator, parts = Generator(), []
    for statement in body:
        generator.add(statement)
        if isinstance(statement, ir.Kernel):
            parts.append(lay_out(generator.code))
            generator.code.clear()
    parts.append(lay_out([*generator.code, word("ecall")]))
    whole = Text(b"".join(parts))
    if not overlays or len(whole.code) <= overlays.imem:
        return whole
    ticket, spare = generator.registers[overlays.ticket], generator.free[0]
    return _in_overlays(parts, overlays, ticket=ticket, spare=spare) or whole


def _in_overlays(
    parts: Sequence[bytes], overlays: Overlays, *, ticket: int, spare: int
) -> Text | None:
    """Each overlay ends by loading the next."""
    # This much stays in place, as the scalar unit is running it while all the rest is replaced.
    resident = lay_out(
        [word("load", rd=ticket), word("sync", semaphore=Queue.LOAD, rs1=ticket, imm=0)]
    )

    far = overlays.free + sum(len(part) + 2 * PAGE_BYTES for part in parts) > 1 << 32

    def leave_for(address: int, length: int) -> bytes:
        high, address = divmod(address, 1 << 32)
        words = [word("set", operand=Operand.SRC_HI, rs1=0, imm=high)] * far
        for operand, value in ((Operand.SRC, address), (Operand.LENGTH, length)):
            upper, low = split_constant(to_signed(value))
            words += [
                word("lui", rd=spare, upper=upper),
                word("set", operand=operand, rs1=spare, imm=low),
            ]
        words += [word("set", operand=Operand.DST, rs1=0, imm=len(resident))]
        return lay_out([*words, word("jalr", rd=0, rs1=0, imm=0)])

    room = overlays.imem - len(resident) - len(leave_for(0, 0))
    if max(map(len, parts)) > room:
        return None
    cut = [b""]
    for part in parts:
        if len(cut[-1]) + len(part) > room:
            cut.append(b"")
        cut[-1] += part
    code = cut.pop()
    for earlier in reversed(cut):
        code = earlier + leave_for(overlays.store(code), len(code))
    return Text(resident + code, len(resident))
