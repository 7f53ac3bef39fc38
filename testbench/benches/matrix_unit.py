"""The MXUs and their three engines, against the model's matmul and drain commands."""

from typing import Any

import cocotb
import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Operand
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.formats import DTYPES
from tpugen.arch.packed import PACKED_TYPES, Packed
from tpugen.arch.units import round_up
from tpugen.arch.widths import unpacks
from tpugen.models.matrix_unit import MatrixUnit
from tpugen.models.memory import Access, Memory, Region
from tpugen.rtl.common.ports import port_names
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.engine_watch import EngineWatch
from tpugen.testbench.row_memory import RowMemory
from tpugen.testbench.stimulus import float_bits
from tpugen.testbench.streams import StreamDriver, assert_back_to_back

_QUEUES = ("weights", "matmul", "drain")


class _Unit:
    """Runs commands on the block and on the model. Operands lie in VMEM's first half."""

    def __init__(self, bench: Bench) -> None:
        self._bench, chip = bench, bench.chip
        self.half = min(chip.vmem // 2, 64 * chip.size * chip.row_bytes)
        contents = (float_bits(bench.numpy, (self.half,), 120, 134) >> 16).astype(np.uint16)
        self.vmem = RowMemory(bench, contents.view(np.uint8))
        self.weight_reads, self.activation_reads = (
            [self.vmem.serve_reads(port) for port in port_names(name, chip.mxu_ports * each)]
            for name, each in (("read_weights", chip.weight_rows), ("read_activations", 1))
        )
        self.writes = [self.vmem.serve_writes(x) for x in port_names("write_sums", chip.mxu_ports)]
        self.queues = {name: StreamDriver(bench, f"{name}_commands") for name in _QUEUES}
        self.done = {name: bench.pulses(f"{name}_done") for name in _QUEUES}
        self.golden = Memory(Space.VMEM, 2 * self.half)
        self.golden.write(Region(0, 2 * self.half), self.vmem.bytes, Access({}))
        self._model = MatrixUnit(chip, self.golden)
        self.macs, self.batch = 0, 1  # which is that of the commands from here on
        self.watches = {name: EngineWatch(bench, name) for name in _QUEUES}
        self._draining: set[int] = set()
        bench.agents.append(self._count)

    @property
    def _teams(self) -> dict[Operand, int]:
        return {Operand.BATCH: self.batch, Operand.SPLIT: 0}

    def _count(self) -> None:
        self.macs += self._bench.read("work")["macs"]

    def _lines(self, count: int, length: int, align: int) -> dict[str, int]:
        """For each product of the batch."""
        random = self._bench.random
        stride = round_up(length, align) + align * random.randint(0, 1)
        offset = random.randrange(0, self.half - self.batch * count * stride + 1, align)
        teams = {"teams": self.batch.bit_length() - 1, "team_stride": count * stride}
        if random.random() < 0.3:
            offset, stride = offset + (count - 1) * stride, -stride
        return {"offset": offset, "stride": stride} | teams

    def matmul(
        self,
        shape: tuple[int, int, int],
        acc: int,
        *,
        accumulate: bool,
        transposed: bool = False,
        packed: Packed | None = None,
    ) -> None:
        chip, (m, k, n) = self._bench.chip, shape
        a = DTYPES["bf16"] if packed else self._bench.random.choice(chip.dtypes)
        w = self._bench.random.choice([t for t in chip.dtypes if t.format is a.format])
        each, vector = a.format.element_bytes, chip.vector_bytes(a.format)
        left = self._lines(m, k * each, vector)
        lines = (n, k * each, vector) if transposed else (k, n * each, chip.size * each)
        right = self._lines(*((packed.lines(k), n, chip.size) if packed else lines))
        right |= {"packed": packed.type.code, "last_in_group": packed.rows - 1} if packed else {}
        shared = {"last_byte": k * each - 1, "last_column": n - 1, "accumulator": acc}
        self.queues["weights"].queue.append(
            shared | right | {"dtype": w.code, "last_line": n - 1, "line_per_k": not transposed}
        )
        self.queues["matmul"].queue.append(
            shared
            | left
            | {"dtype": a.code, "last_line": self.batch * m - 1, "accumulate": accumulate}
        )
        operands = {Operand.M: m, Operand.K: k, Operand.N: n, Operand.ACC: acc}
        operands |= {
            Operand.SRC: Space.VMEM.base + left["offset"],
            Operand.SRC_STRIDE0: left["stride"],
        }
        operands |= {Operand.WEIGHTS: Space.VMEM.base + right["offset"]}
        operands |= {Operand.WEIGHT_STRIDE: right["stride"], Operand.ACCUMULATE: accumulate}
        operands |= {Operand.SRC_STRIDE1: left["team_stride"], **self._teams}
        operands |= {Operand.WEIGHT_STRIDE1: right["team_stride"]}
        operands |= {Operand.LENGTH: packed.rows} if packed else {}
        anyone, w = Access({}), packed.type if packed else w
        self._model.matmul(
            operands, a, w, transposed=transposed, weight_access=anyone, activation_access=anyone
        )

    def drain(self, m: int, n: int, acc: int, *, times: int = 1) -> None:
        """All go to one place, so the order in which their ports write makes no difference.

        They are left out if they would race with a drain that is still running.
        """
        place = self._lines(m, 4 * n, self._bench.chip.row_bytes)
        place["offset"] += self.half
        starts = (place["offset"] + team * place["team_stride"] for team in range(self.batch))
        rows = [start + row * place["stride"] for start in starts for row in range(m)]
        if (written := {row + byte for row in rows for byte in range(4 * n)}) & self._draining:
            return
        self._draining |= written
        extents = {"last_row": self.batch * m - 1, "last_column": n - 1, "accumulator": acc}
        self.queues["drain"].queue += [place | extents] * times
        operands = {
            Operand.M: m,
            Operand.N: n,
            Operand.ACC: acc,
            Operand.DST_STRIDE0: place["stride"],
            Operand.DST_STRIDE1: place["team_stride"],
            **self._teams,
        }
        self._model.drain(operands | {Operand.DST: Space.VMEM.base + place["offset"]}, Access({}))

    async def finish(self, name: str) -> None:
        driver = self.queues[name]
        await self._bench.until(lambda: driver.idle and len(self.done[name]) == len(driver.sent))
        if name == "drain":
            self._draining.clear()


@scenario
async def commands_match_the_model(bench: Bench) -> None:
    unit, chip, random = _Unit(bench), bench.chip, bench.random
    macs = 0
    await bench.cycles()
    for watch in unit.watches.values():
        watch.assert_idle()
    for round in range(8):
        m = random.choice([1, 2, random.randint(1, min(2 * chip.size + 1, chip.bank_rows))])
        unit.batch = 1 << round % chip.mxu_ports.bit_length()
        n, acc = random.randint(1, chip.columns // unit.batch), round % 2 * chip.bank_rows
        for step in range(random.randint(1, 3)):
            k = random.randint(1, 5 * chip.size)
            unit.matmul((m, k, n), acc, accumulate=step > 0, transposed=random.random() < 0.5)
            macs += unit.batch * m * k * n
        await unit.finish("drain")  # of the other bank, beside these matmuls
        assert (unit.vmem.bytes == unit.golden.bytes).all(), f"VMEM differs after round {round}"
        await unit.finish("matmul")
        assert len(unit.done["weights"]) == len(unit.done["matmul"])
        for _ in range(4):  # the last wait at the port while the first runs
            unit.drain(m, n, acc)
    await unit.finish("drain")
    assert (unit.vmem.bytes == unit.golden.bytes).all()
    assert unit.macs == macs
    assert unit.watches["matmul"].stalls == {Stall.MEMORY, Stall.MXU}
    assert Stall.MEMORY in unit.watches["weights"].stalls
    for name, watch in unit.watches.items():
        assert watch.moving >= len(unit.done[name])
        watch.assert_idle()


@scenario
async def packed_weights_match_the_model(bench: Bench) -> None:
    """Plain weights go straight before some. A chip without the option has only those."""
    unit, chip, random = _Unit(bench), bench.chip, bench.random
    kinds = [*PACKED_TYPES.values()] * unpacks(chip)
    for round in range(6):
        unit.batch = 1 << round % chip.mxu_ports.bit_length()
        m, n = random.randint(1, 3), chip.columns // unit.batch - random.choice([0, 0, 1])
        for step, kind in enumerate([*kinds[round % 3 :][:1], None, *kinds[round % 2 :][:1]]):
            packed = kind and Packed(kind, random.choice([2, 6, 2 * chip.size, 1 << 20]))
            unit.matmul(
                (m, random.randint(1, 3 * chip.size), n), 0, accumulate=False, packed=packed
            )
            if step != 1:
                await unit.finish("matmul")
                unit.drain(m, n, 0)
                await unit.finish("drain")
                assert (unit.vmem.bytes == unit.golden.bytes).all(), f"{packed} differs"


@scenario
async def commands_run_without_a_gap(bench: Bench) -> None:
    unit, chip = _Unit(bench), bench.chip
    m = min(max(2 * chip.columns, 8), chip.bank_rows)
    for step in range(12):
        unit.matmul(
            (m, 2 * chip.size, chip.columns), 0, accumulate=step > 0, transposed=step % 2 == 1
        )
    await unit.finish("matmul")
    if not bench.stall and m >= 2 * chip.columns:
        assert_back_to_back(unit.activation_reads[0].times[m + 16 :])


@scenario
async def every_port_drains_a_row_in_each_cycle(bench: Bench) -> None:
    unit, chip, m = _Unit(bench), bench.chip, min(8, bench.chip.bank_rows)
    unit.matmul((m, 1, chip.columns), 0, accumulate=False, transposed=False)
    await unit.finish("matmul")
    unit.drain(m, chip.columns, 0)
    await unit.finish("drain")
    assert (unit.vmem.bytes == unit.golden.bytes).all()
    for writes in unit.writes if not bench.stall else ():
        assert_back_to_back(writes.times)
        assert writes.times == unit.writes[0].times


@scenario
async def a_row_outside_vmem_is_a_fault(bench: Bench) -> None:
    unit = _Unit(bench)
    for name, code in zip(_QUEUES, (Unit.WEIGHTS, Unit.MATMUL, Unit.DRAIN), strict=True):
        command: dict[str, Any] = {"offset": bench.chip.vmem, "pc": 0x40 + 4 * code}
        unit.queues[name].queue += [
            command,
            command | {"pc": 4, "last_column": bench.chip.columns - 1},
        ]
        await bench.until(lambda name=name: bench.now and bench.get(f"{name}_fault"))
        await bench.cycles(30)  # the first fault stands
        expected = {"cause": Cause.ADDRESS_OUT_OF_RANGE, "unit": code, "pc": command["pc"]}
        assert bench.read(f"{name}_fault") == expected
        assert not unit.done[name]
    await bench.reset()  # which must forget the commands that never ended
    unit = _Unit(bench)
    for _ in range(2):
        unit.matmul((2, 3, 1), 0, accumulate=False, transposed=False)
    await unit.finish("matmul")
    assert len(unit.done["weights"]) == 2


@scenario
async def a_port_that_is_held_up_loses_nothing(bench: Bench) -> None:
    """Meanwhile the other ports run as far ahead as they can, and commands pile up."""
    unit, chip = _Unit(bench), bench.chip
    m, reads = min(5, chip.bank_rows), [unit.weight_reads[-1], unit.activation_reads[-1]]
    for port, name in ((bench.random.choice(reads), "matmul"), (unit.writes[-1], "drain")):
        port.paused = True
        if name == "drain":
            unit.drain(m, chip.columns, 0, times=8)
        for step in range(8 * (name == "matmul")):
            unit.matmul((m, chip.size, chip.columns), 0, accumulate=step > 0)
        await bench.cycles(80)
        await bench.until(lambda name=name: unit.watches[name].stalls, limit=1000)
        port.paused = False
        await unit.finish(name)
    assert (unit.vmem.bytes == unit.golden.bytes).all()


@cocotb.test()
async def weights_are_done_only_when_every_port_has_read_them(dut: Any) -> None:
    bench = Bench(dut)
    await bench.reset()
    unit = _Unit(bench)
    for done, port in enumerate(unit.weight_reads[:: bench.chip.weight_rows] * 2):
        port.paused = True
        unit.matmul((1, 2, bench.chip.columns), 0, accumulate=False)
        await bench.cycles(50)
        assert len(unit.done["weights"]) == done
        port.paused = False
        await unit.finish("matmul")
