"""The scalar unit against the model's interpreter, instruction by instruction."""

from collections.abc import Mapping
from typing import Any

import cocotb

from tpugen.arch.address_map import Space
from tpugen.arch.commands import COMMANDS, Queue
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, decode
from tpugen.arch.widths import is_extended
from tpugen.kernels.formats.assembler import assemble
from tpugen.models.scalar import Scalar
from tpugen.models.trap import Trap
from tpugen.rtl.scalar.requests import REQUEST_FIELDS, Action
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.programs.scalar import SMEM_USED, ScalarCode
from tpugen.testbench.streams import StreamMonitor, assert_back_to_back

_CORE_ID, _CHIP_ID = 5, 9001
_ACTIONS = {"set": Action.SET, "wait": Action.WAIT, "sync": Action.SYNC, "ecall": Action.FINISH}
_ACTIONS |= {"wait.send": Action.WAIT, "set.ext": Action.SET_EXTENDED}


def _ticket(request_number: int) -> int:
    return request_number * 0x9E37_79B9 % (1 << 32)


class _Golden:
    """Runs the model to its end, and keeps what it did."""

    def __init__(self, bench: Bench, text: bytes, smem: bytes) -> None:
        self._text, self.smem, self._chip = text, bytearray(smem), bench.chip
        self.requests: list[dict[str, int]] = []
        self.trace: list[int] = []
        self.fault = {"cause": 0, "unit": 0, "pc": 0}
        scalar = Scalar(self, entry=4, imem_bytes=bench.chip.imem, smem_bytes=bench.chip.smem)
        try:
            while not scalar.finished:
                self._pc = scalar.pc
                scalar.step()
                self.trace.append(self._pc)
        except Trap as trap:
            self.fault = {"cause": trap.cause, "unit": Unit.SCALAR, "pc": scalar.pc}

    def fetch(self, offset: int) -> int:
        return int.from_bytes(self._text[offset : offset + 4], "little")

    def load(self, offset: int, count: int) -> bytes:
        return bytes(self.smem[offset : offset + count])

    def store(self, offset: int, value: bytes) -> None:
        self.smem[offset : offset + len(value)] = value

    def request(self, name: str, fields: Mapping[str, int], value: int) -> int:
        if name == "coreid":
            return _CORE_ID
        if name == "chipid":
            return _CHIP_ID
        if name == "set.ext" and not is_extended(self._chip):
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        request = {key: fields[key] for key in REQUEST_FIELDS if key in fields}
        request |= {"operand": fields["extended"]} if name == "set.ext" else {}
        request |= {"queue": Queue.SEND} if name == "wait.send" else {}
        request |= {"action": _ACTIONS.get(name, Action.ISSUE).value, "pc": self._pc}
        request |= {"command": COMMANDS[name].code} if name in COMMANDS else {}
        self.requests.append(request | ({"value": value} if "imm" in fields else {}))
        return _ticket(len(self.requests))


class _Surroundings:
    """IMEM, SMEM and a dispatcher that answers late."""

    def __init__(self, bench: Bench, text: bytes, smem: bytes) -> None:
        self._bench, self._text, self.smem = bench, text, bytearray(smem)
        self._owed: str | None = None
        self.trace: list[int] = []
        self.retired, self.advanced = bench.pulses("retired"), bench.pulses("advanced")
        bench.agents.append(self._cycle)
        self.requests = StreamMonitor(bench, "dispatch_requests", self._take)
        bench.drive(go=1, entry=4, core_id=_CORE_ID, chip_id=_CHIP_ID)

    def _take(self, request: dict[str, int]) -> None:
        answers = {Action.ISSUE: "issued", Action.SYNC: "released", Action.FINISH: "released"}
        self._owed = answers.get(Action(request["action"]))

    def _cycle(self) -> None:
        bench = self._bench
        if bench.get("imem_read"):
            address = bench.get("imem_address") & ~3
            bench.drive(imem_read_data=self._text[address : address + 4])
        reads, lanes = bench.get("smem_read"), bench.get("smem_write")
        if reads or lanes:
            offset = (bench.get("smem_address") - Space.SMEM.base) & ~3
            bench.drive(smem_read_data=bytes(self.smem[offset : offset + 4]))
            for lane in (lane for lane in range(4) if lanes >> lane & 1):
                self.smem[offset + lane] = bench.get("smem_write_data") >> 8 * lane & 0xFF
        if bench.get("retired"):
            self.trace.append(bench.get("pc"))
        bench.drive(dispatch_issued=0, dispatch_released=0)
        if self._owed and not bench.holds_back("owed"):
            ticket = _ticket(len(self.requests.items))
            bench.drive(**{f"dispatch_{self._owed}": 1}, dispatch_ticket=ticket)
            self._owed = None


async def _run(bench: Bench, lines: list[str]) -> tuple[_Surroundings, dict[str, int]]:
    text = assemble("\n".join(["ebreak", *lines, "ecall"])).text
    smem = bench.random.randbytes(SMEM_USED)
    golden, rtl = _Golden(bench, text, smem), _Surroundings(bench, text, smem)
    await bench.cycles()
    await bench.until(lambda: bench.get("finished") or bench.get("fault"), limit=100_000)
    await bench.cycles(8)
    assert bench.read("fault") == golden.fault
    assert rtl.trace == golden.trace and rtl.advanced == rtl.retired
    assert rtl.smem == golden.smem
    for got, want in zip(rtl.requests.items, golden.requests, strict=True):
        assert {key: got[key] for key in want} == want
    return rtl, golden.fault


def _custom_instruction(bench: Bench) -> str:
    choose = bench.random.choice
    custom = (i for i in INSTRUCTIONS.values() if i.group in ("queue", "command"))
    instruction = choose([i for i in custom if is_extended(bench.chip) or i.name != "set.ext"])
    fields: dict[str, Any] = {
        name: choose(list(FIELDS[name].names)[:28] or FIELDS[name].values)
        for name in instruction.fields
    }
    return f"{instruction.name} {instruction.syntax.format(**fields)}"


@scenario
async def random_code_matches_the_model(bench: Bench) -> None:
    code = ScalarCode(bench.random)
    lines = code.prologue()
    for _ in range(60):
        lines += [*code.block(8), _custom_instruction(bench), _custom_instruction(bench)]
    _, fault = await _run(bench, lines + code.epilogue())
    assert fault["cause"] == Cause.NONE


@scenario
async def dependent_instructions_take_a_cycle_each(bench: Bench) -> None:
    rtl, _ = await _run(bench, ["addi t0, t0, 3", "slli t1, t0, 2", "set src, 1(t1)"] * 10)
    if not bench.stall:
        assert_back_to_back(rtl.retired[:30])


@scenario
async def faults_name_their_instruction(bench: Bench) -> None:
    smem = Space.SMEM.base
    cases = {
        "ebreak": Cause.BREAKPOINT,
        ".word 0": Cause.ILLEGAL_INSTRUCTION,
        ".word 0x000008ab": Cause.ILLEGAL_INSTRUCTION,  # waits on a semaphore that is not there
        ".word 0x30200073": Cause.ILLEGAL_INSTRUCTION,  # mret
        "lw t1, 0(zero)": Cause.ADDRESS_OUT_OF_RANGE,
        f"li t0, {smem + bench.chip.smem}\nsb t0, 0(t0)": Cause.ADDRESS_OUT_OF_RANGE,
        f"li t0, {smem}\nsw t0, 2(t0)": Cause.MISALIGNED_ADDRESS,
        f"li t0, {smem}\nlh t0, 1(t0)": Cause.MISALIGNED_ADDRESS,
        f"li t0, {smem}\nlw t0, 1(t0)": Cause.MISALIGNED_ADDRESS,
        "jalr ra, 6(zero)": Cause.MISALIGNED_ADDRESS,
        f"li t0, {bench.chip.imem}\njr t0": Cause.ADDRESS_OUT_OF_RANGE,
    }
    if not is_extended(bench.chip):
        cases["set.ext split, 1"] = Cause.ILLEGAL_INSTRUCTION
    for source, cause in cases.items():
        _, fault = await _run(bench, ["nop", source])
        assert fault["cause"] == cause, source
        await bench.reset()


@scenario
async def a_jump_to_itself_is_no_progress(bench: Bench) -> None:
    rtl = _Surroundings(bench, assemble("ebreak\nnop\nj .").text, b"")
    await bench.until(lambda: len(rtl.retired) == 5)
    assert rtl.advanced == rtl.retired[:1]


@cocotb.test()
async def a_word_near_an_instruction_is_illegal(dut: Any) -> None:
    """For each instruction, it differs in one of the bits that the opcode fixes."""
    bench = Bench(dut)
    for instruction in INSTRUCTIONS.values():
        words = [instruction.match ^ 1 << bit for bit in range(32) if instruction.mask >> bit & 1]
        await bench.reset()
        word = bench.random.choice([word for word in words if not decode(word)])
        _, fault = await _run(bench, [f".word {word}"])
        assert fault["cause"] == Cause.ILLEGAL_INSTRUCTION
