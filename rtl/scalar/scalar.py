"""The scalar unit."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import Space
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.ici import CHIP_BITS
from tpugen.arch.isa import FIELDS
from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import assign, chunks, delayed, one_of, select, struct, wire
from tpugen.rtl.common.streams import fires
from tpugen.rtl.engine import PC_BITS, Fault, report_fault
from tpugen.rtl.memory.word_memory import word_port
from tpugen.rtl.scalar.alu import branch_taken, compute
from tpugen.rtl.scalar.decoder import Decoded, Kind, decode, extract
from tpugen.rtl.scalar.muldiv import MulDiv
from tpugen.rtl.scalar.register_file import RegisterFile
from tpugen.rtl.scalar.requests import Action, dispatch_port

_FAULTS = {
    Kind.ILLEGAL: Cause.ILLEGAL_INSTRUCTION,
    Kind.BREAK: Cause.BREAKPOINT,
    Kind.OUTSIDE: Cause.ADDRESS_OUT_OF_RANGE,
    Kind.MISALIGNED: Cause.MISALIGNED_ADDRESS,
}


_INSTANT = (
    *(Kind.ALU, Kind.CONSTANT, Kind.RELATIVE, Kind.CORE_ID, Kind.CHIP_ID),
    *(Kind.JUMP, Kind.JUMP_REGISTER, Kind.BRANCH),
)


class _Execution:
    """The instruction in the execute stage, and what the stage makes of it."""

    def __init__(self) -> None:
        self.valid = Signal(name="x_valid")
        self.live = Signal(name="x_live")  # valid, and not in the shadow of a jump
        self.pc = Signal(32, name="x_pc", reset_less=True)
        self.op = struct(Decoded, name="x", reset_less=True)
        self.instant = Signal(name="x_instant", reset_less=True)  # done in its first cycle
        self.posted = Signal(name="x_posted", reset_less=True)  # done once the dispatcher has it
        self.age = Signal(2, name="x_age")  # cycles in this stage; saturates
        self.rs1, self.rs2 = Signal(32, name="rs1"), Signal(32, name="rs2")
        self.address = Signal(32, name="x_address")  # rs1 + immediate
        self.done = Signal(name="x_done")
        self.result = Signal(32, name="x_result")
        self.jumps = Signal(name="x_jumps")
        self.target = Signal(32, name="x_target")


class Scalar(wiring.Component):
    """An RV32IM core in four stages: fetch, align, decode and execute.

    It starts at ``entry`` once ``go`` is high. An instruction takes one cycle, but a jump or a
    taken branch takes 4, a store 3, a load or a multiply 4, a divide 36, and a command 4 or more.
    A jump to a bad address faults when that address would run.

    Ports:
        go: Starts the program.
        entry: The address of its first instruction.
        core_id: What the instruction ``coreid`` reads.
        chip_id: What the instruction ``chipid`` reads.
        imem: Fetches instructions.
        smem: Loads and stores data.
        dispatch: The operands, commands and waits that the program issues.
        pc: The address of the last instruction that reached the execute stage.
        retired: Pulses for each instruction.
        advanced: Pulses for each instruction that is not a jump to itself.
        finished: The program has run ``ecall``, and all its commands have ended.
        fault: What has stopped the program, if anything.
    """

    go: In(1)
    entry: In(32)
    core_id: In(8)
    chip_id: In(CHIP_BITS)
    imem: Out(word_port())
    smem: Out(word_port())
    dispatch: Out(dispatch_port())
    pc: Out(32)
    retired: Out(1)
    advanced: Out(1)
    finished: Out(1)
    fault: Out(Fault)

    def __init__(self, *, imem_bytes: int, smem_bytes: int, extended: bool) -> None:
        parameters.power_of_two("imem_bytes", imem_bytes, 4, 1 << PC_BITS)
        parameters.power_of_two("smem_bytes", smem_bytes, 4, Space.SMEM.base)
        self._imem_bytes, self._smem_bytes, self._extended = imem_bytes, smem_bytes, extended
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = RegisterFile()
        x = _Execution()
        redirect = Signal()
        target = Signal(32, reset_less=True)
        started = Signal()
        with m.If(~started):
            m.d.sync += target.eq(self.entry)
            m.d.sync += Cat(started, redirect).eq((self.go & registers.ready).replicate(2))
        with m.Else():
            m.d.sync += [redirect.eq(x.done & x.jumps), target.eq(x.target)]

        m.d.comb += x.live.eq(x.valid & ~redirect & ~self.finished)
        advance = wire(m, "advance", ~x.live | x.done)
        word, pc, valid = self._fetch(m, advance & started, redirect, target)
        self._decode(m, x, registers, advance, word, pc, valid & ~redirect)
        self._execute(m, x)

        m.d.comb += assign(registers, destination=Mux(x.done, x.op.rd, 0), result=x.result)
        m.d.sync += self.retired.eq(x.done)
        with m.If(x.live):
            m.d.sync += self.pc.eq(x.pc)
        m.d.comb += self.advanced.eq(self.retired & ~(redirect & (target == self.pc)))
        return m

    def _fetch(
        self, m: Module, advance: Value, redirect: Value, target: Value
    ) -> tuple[Value, Value, Value]:
        """The word that is due for decoding, its address, and whether there is one."""
        following = Signal(32, reset_less=True)
        address = wire(m, "fetch_pc", Mux(redirect, target, following))
        m.d.comb += assign(self.imem, address=address, read=advance)
        with m.If(advance):
            m.d.sync += following.eq(address + 4)
            fetched = delayed(m, "fetched", Const(1), reset=True)
            valid = delayed(m, "aligned", fetched & ~redirect, reset=True)
            return delayed(m, "word", self.imem.read_data), delayed(m, "pc", address, 2), valid

    def _decode(
        self,
        m: Module,
        x: _Execution,
        registers: RegisterFile,
        advance: Value,
        word: Value,
        pc: Value,
        valid: Value,
    ) -> None:
        sources = Cat(extract(word, FIELDS["rs1"]), extract(word, FIELDS["rs2"]))
        m.d.comb += assign(registers, read=advance, sources=sources)
        m.d.comb += Cat(x.rs1, x.rs2).eq(registers.values)
        decoded = decode(m, word, extended=self._extended)
        with m.If(advance):
            m.d.sync += [x.valid.eq(valid), x.pc.eq(pc), x.op.eq(decoded), x.age.eq(0)]
            fetchable = ~pc[exact_log2(self._imem_bytes) :].any() & ~pc[:2].any()
            kind, action = Value.cast(decoded.kind), Value.cast(decoded.request.action)
            posted = kind.matches(Kind.REQUEST) & action.matches(
                Action.SET, Action.SET_EXTENDED, Action.WAIT
            )
            m.d.sync += x.instant.eq(fetchable & kind.matches(*_INSTANT))
            m.d.sync += x.posted.eq(fetchable & posted)
            with m.If(pc[exact_log2(self._imem_bytes) :].any()):
                m.d.sync += assign(x.op, kind=Kind.OUTSIDE)
            with m.Elif(pc[:2].any()):
                m.d.sync += assign(x.op, kind=Kind.MISALIGNED)
        with m.Elif(x.age != 3):
            m.d.sync += x.age.eq(x.age + 1)

    def _execute(self, m: Module, x: _Execution) -> None:
        op = x.op
        m.submodules.muldiv = muldiv = MulDiv()
        m.d.comb += assign(muldiv, funct3=op.funct3, a=x.rs1, b=x.rs2)
        relative = wire(m, "relative", (x.pc + op.immediate)[:32])
        following = wire(m, "following", (x.pc + 4)[:32])
        m.d.comb += [x.address.eq(x.rs1 + op.immediate), x.target.eq(relative)]
        loaded, bad_access, accessed = self._access(m, x)
        results = {
            (Kind.CONSTANT,): op.immediate,
            (Kind.RELATIVE,): relative,
            (Kind.CORE_ID,): self.core_id,
            (Kind.CHIP_ID,): self.chip_id,
            (Kind.JUMP, Kind.JUMP_REGISTER): following,
            (Kind.READ,): loaded,
            (Kind.MULDIV,): muldiv.result,
            (Kind.REQUEST,): self.dispatch.ticket,
        }
        other = one_of((Value.cast(op.kind).matches(*kinds), x) for kinds, x in results.items())
        b = wire(m, "b", Mux(op.uses_rs2, x.rs2, op.immediate))
        is_alu = Value.cast(op.kind) == Kind.ALU
        result = compute(m, Value.cast(op.alu), x.rs1, b, wanted=is_alu, otherwise=other)
        m.d.comb += x.result.eq(result)
        request = self.dispatch.requests.payload
        m.d.comb += [request.eq(op.request), *assign(request, value=x.address, pc=x.pc)]

        # Every stage waits for this bit, so all that it depends on comes straight from registers.
        answered = accessed | muldiv.done | self.dispatch.issued | self.dispatch.released
        m.d.comb += x.done.eq(
            x.live & (x.instant | x.posted & self.dispatch.requests.ready | answered)
        )

        with m.Switch(op.kind):
            with m.Case(Kind.JUMP, Kind.JUMP_REGISTER):
                m.d.comb += x.jumps.eq(1)
                with m.If(op.kind == Kind.JUMP_REGISTER):
                    m.d.comb += x.target.eq(x.address & ~1)
            with m.Case(Kind.BRANCH):
                m.d.comb += x.jumps.eq(branch_taken(op.funct3, x.rs1, x.rs2))
            with m.Case(Kind.READ, Kind.WRITE):
                due = x.live & (x.age == Mux(op.kind == Kind.READ, 3, 2))
                with m.If(due & (bad_access != 0)):
                    report_fault(m, self.fault, cause=bad_access, unit=Unit.SCALAR, pc=x.pc)
            with m.Case(Kind.MULDIV):
                m.d.comb += muldiv.start.eq(x.live & (x.age == 0))
            with m.Case(Kind.REQUEST):
                self._request(m, x, following)
            for kind, cause in _FAULTS.items():
                with m.Case(kind), m.If(x.live):
                    report_fault(m, self.fault, cause=cause, unit=Unit.SCALAR, pc=x.pc)

    def _access(self, m: Module, x: _Execution) -> tuple[Value, Value, Value]:
        """Loads and stores: the address at age 0, the check and read at 1, the write at 2.

        Returns what is loaded, what is wrong with the access, and when a sound one is done.
        """
        op, smem = x.op, self.smem
        address = delayed(m, "address", x.address)
        size, zero_extend = op.funct3[:2], op.funct3[2]
        bits = exact_log2(self._smem_bytes)
        outside = address[bits:] != Space.SMEM.base >> bits
        misaligned = select(size, [0, address[0], address[:2].any()])
        cause = Mux(
            outside, Cause.ADDRESS_OUT_OF_RANGE, Mux(misaligned, Cause.MISALIGNED_ADDRESS, 0)
        )
        cause = delayed(m, "access_cause", cause)

        # The memory's port is driven from registers, so it is decided a cycle ahead.
        reads = delayed(m, "reads", x.live & (op.kind == Kind.READ) & (x.age == 0), reset=True)
        stores = x.live & (op.kind == Kind.WRITE) & (x.age == 1) & ~outside & ~misaligned
        lanes = Mux(stores, select(size, [0b1, 0b11, 0b1111]) << address[:2], 0)[:4]
        m.d.comb += assign(
            smem,
            address=address,
            read=reads,
            write=delayed(m, "lanes", lanes, reset=True),
            write_data=select(size, [x.rs2[:8].replicate(4), x.rs2[:16].replicate(2), x.rs2]),
        )
        word = delayed(m, "loaded", smem.read_data)
        byte = wire(m, "byte", select(address[:2], chunks(word, 8)))
        half = wire(m, "half", select(address[1], chunks(word, 16)))
        extended = [Cat(v, (v[-1] & ~zero_extend).replicate(32 - len(v))) for v in (byte, half)]
        loads = x.live & (op.kind == Kind.READ) & (x.age == 2) & (cause == 0)
        return (
            select(size, [*extended, word]),
            cause,
            delayed(m, "accessed", loads | stores, reset=True),
        )

    def _request(self, m: Module, x: _Execution, following: Value) -> None:
        dispatch, action = self.dispatch, x.op.request.action
        sent = Signal()
        m.d.comb += dispatch.requests.valid.eq(x.live & ~sent)
        with m.If(x.live):
            m.d.sync += sent.eq((sent | fires(dispatch.requests)) & ~x.done)
        with m.If(action.as_value().matches(Action.SYNC, Action.FINISH)):
            # What was fetched ahead may predate an overlay that this wait was for.
            m.d.comb += x.jumps.eq(1)
            m.d.comb += x.target.eq(following)
            with m.If(x.done & (action == Action.FINISH)):
                m.d.sync += self.finished.eq(1)
