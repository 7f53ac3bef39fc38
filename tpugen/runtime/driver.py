"""Runs a program through a back end's registers, as any host's driver would."""

import time
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES, Space
from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, HazardError, MismatchError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.ici import link_name
from tpugen.arch.options import BASIC, from_bits
from tpugen.arch.progress import working
from tpugen.arch.registers import (
    COUNTERS,
    LINK_COUNTERS,
    MAGIC,
    REGISTERS,
    TILE_COUNTERS,
    counter_address,
    register_map,
)
from tpugen.arch.routing import SECOND_CHANNEL
from tpugen.arch.units import round_up, to_signed
from tpugen.kernels.formats.disassembler import disassemble_word
from tpugen.kernels.program import Program
from tpugen.runtime.backends.base import Backend, Limits
from tpugen.runtime.fit import check_options

# Simulation comes back to Python this often, to show progress and to notice Ctrl-C.
_SLICE_SECONDS = 0.1


class Images(NamedTuple):
    """Where in the window a program's text and data lie."""

    text: int
    data: int


class Driver:
    """Checks that ``backend`` is ``chip``, whose HBM is at ``hbm_base``.

    Programs see a window on HBM, at first all of it. ``host_bytes`` counts the host's own traffic.
    """

    def __init__(self, backend: Backend, chip: Chip, *, hbm_base: int) -> None:
        self.backend, self.chip = backend, chip
        self._registers = register_map(
            sparse=bool(chip.sparsecores), ici=bool(chip.links), options=True
        )
        for name, value in {"magic": MAGIC, "config_hash": chip.config_hash}.items():
            if (found := self.read(name)) != value:
                raise MismatchError(f"the chip's {name} register is {found:#x}, not {value:#x}")
        # The hash leaves the widths out, so a board may have other options than its description.
        self._options = from_bits(self.read("options")) if self.read("isa_version") > 1 else BASIC
        self._hbm_base, self._start, self._size, self.host_bytes = hbm_base, 0, 0, 0
        self.open_window(0, chip.hbm)

    def open_window(self, offset: int, size: int) -> None:
        if (offset, size) != (self._start, self._size):
            self._start, self._size = offset, size
            self.write("hbm_base", self._hbm_base + offset)
            self.write("hbm_limit", size)

    def forget_window(self) -> None:
        """For after a reset, which clears its registers."""
        self._size = 0

    def read_hbm(self, offset: int, count: int) -> bytes:
        """As for :meth:`write_hbm`, the offset is from HBM's start, wherever the window is."""
        self.host_bytes += count
        return self.backend.read_hbm(offset, count)

    def write_hbm(self, offset: int, data: bytes) -> None:
        self.host_bytes += len(data)
        self.backend.write_hbm(offset, data)

    def read(self, name: str) -> int:
        return self._read_words(self._registers[name].address, self._registers[name].words)

    def write(self, name: str, value: int) -> None:
        for word in range(self._registers[name].words):
            address = self._registers[name].address + 4 * word
            self.backend.write_register(address, (value >> 32 * word) % (1 << 32))

    def counters(self, core: int) -> dict[str, int]:
        """One core's counters of the last run, if the chip has any."""
        names = COUNTERS if self.chip.counters else ()
        return {name: self._read_words(counter_address(name, core), 2) for name in names}

    def tile_counters(self, tile: int) -> dict[str, int]:
        self.write("tile", tile)
        return {name: self.read(f"tile_{name}") for name in TILE_COUNTERS}

    def link_counters(self, link: int) -> dict[str, int]:
        self.write("link", link)
        return {name: self.read(f"link_{name}") for name in LINK_COUNTERS}

    def join(self, chip_id: int, table: np.ndarray, *, plugged: int) -> None:
        """Makes this chip one of a pod, with a route to each chip in ``table``."""
        settings = {"chip_id": chip_id, "pod_chips": len(table), "links_plugged": plugged}
        for name, value in settings.items():
            self.write(name, value)
        route = self._registers["route"]
        for chip, entry in enumerate(table.tolist()):
            channel, link = divmod(entry, SECOND_CHANNEL)
            self.write("route", route.pack(write=1, chip=chip, link=link, channel=channel))

    def command(self, bit: str) -> None:
        self.write("control", REGISTERS["control"].pack(**{bit: 1}))

    def place(self, program: Program, contents: Mapping[str, bytes]) -> None:
        """Fills the program's buffers: its constants, and ``contents`` by name."""
        self.fill(program, {**program.constants, **contents})

    def fill(self, program: Program, contents: Mapping[str, bytes]) -> None:
        for name, data in contents.items():
            self.write_hbm(self._start + program.buffers[name].offset, data)

    def load(self, program: Program, top: int) -> Images:
        """Puts the text and the data just below ``top`` in the window."""
        text = top - round_up(len(program.text), PAGE_BYTES)
        images = Images(text, text - round_up(len(program.data), PAGE_BYTES))
        for name, offset in images._asdict().items():
            self.write_hbm(self._start + offset, getattr(program, name))
        return images

    def collect(self, program: Program, leaving: Container[Any] = ()) -> dict[str, np.ndarray]:
        """Reads back the buffers that the host is meant to see."""
        outputs = {}
        for name, buffer in program.buffers.items():
            if buffer.role not in ("input", "internal") and name not in leaving:
                try:
                    data = bytearray(self.read_hbm(self._start + buffer.offset, buffer.nbytes))
                except HazardError as error:
                    raise HazardError(f"{error}, for the output {name}") from None
                outputs[name] = np.frombuffer(data, buffer.numpy).reshape(buffer.shape)
        return outputs

    def run(
        self,
        program: Program,
        limits: Limits,
        *,
        unit: str = "cycles",
        images: Images | None = None,
    ) -> None:
        """Runs ``program`` to its end, or raises :class:`ChipFault` with the chip ready again."""
        self.start(program, limits.watchdog, images)
        wait(self.backend.run, limits.cycles, unit)
        if fault := self.finish(program, limits, unit):
            raise fault

    def start(self, program: Program, watchdog: int, images: Images | None = None) -> None:
        """Unless the ``images`` are already in place, they go to the top of the window."""
        check_options(program, self._options)
        for name, offset in (images or self.load(program, self._size))._asdict().items():
            self.write(f"{name}_address", Space.HBM.base + offset)
            self.write(f"{name}_bytes", len(getattr(program, name)))
        self.write("entry", program.entry)
        self.write("watchdog", watchdog)
        self.command("start")

    def finish(self, program: Program, limits: Limits, unit: str) -> ChipFault | None:
        """Aborts the program if it is still running. Returns its fault, if it has one."""
        status = REGISTERS["status"]
        if not status.unpack(self.read("status"))["done"]:
            self.command("abort")
            wait(self.backend.run, 4 * limits.watchdog, unit)
        if status.unpack(self.read("status"))["busy"]:
            raise MismatchError("the chip cannot stop, because HBM does not answer")
        self.command("acknowledge")

        fault = REGISTERS["fault"].unpack(self.read("fault"))
        if not (cause := Cause(fault["cause"])):
            return None
        pc = self.read("fault_pc")
        where = Unit(fault["unit"])
        note = cause.meaning.replace("`", "'")
        if cause is Cause.HOST_ABORT:
            note = f"It was still running after the limit of {limits.cycles:,} {unit}."
        elif cause in (Cause.BAD_ID, Cause.BAD_OFFSET):
            what = cause.name.lower().removeprefix("bad_")
            note = f"The {what} is {to_signed(self.read('fault_value'))}. {note}"
        elif cause is Cause.BREAKPOINT and program.labels:  # so it is from the kernel language
            note = "An index or a count of steps that the chip computed is past its bound."
        elif cause is Cause.LINK_DOWN:
            down = self.read("links_down")
            names = [link_name(link) for link in range(self.chip.links) if down >> link & 1]
            note = f"Nothing gets across {' or '.join(names)}."
        word = program.text[pc : pc + 4]
        if pc % 4 == 0 and word and where not in (Unit.ICI, Unit.RECEIVE):
            note += f" The instruction is '{disassemble_word(int.from_bytes(word, 'little'), pc)}'."
        return ChipFault(cause, where, pc, fault["core"], note)

    def _read_words(self, address: int, words: int) -> int:
        return sum(self.backend.read_register(address + 4 * w) << 32 * w for w in range(words))


def wait(run: Callable[[int], bool], limit: int, unit: str) -> None:
    """Calls ``run`` with slices of ``limit``, until it returns that the program is over."""
    elapsed, step = 0, 64
    with working("simulating", lambda: f"{elapsed:,} {unit}"):
        while elapsed < limit:
            began, step = time.monotonic(), min(step, limit - elapsed)
            if run(step):
                return
            elapsed += step
            step *= 2 if time.monotonic() - began < _SLICE_SECONDS else 1
