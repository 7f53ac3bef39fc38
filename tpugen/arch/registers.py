"""The registers that the host reaches over AXI4-Lite.

The RTL, the chip model, the runtime, the C header and the manual all read this declaration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.formats import FORMATS
from tpugen.arch.ici import CHIP_BITS
from tpugen.arch.options import BASIC, to_bits
from tpugen.arch.widths import options_of

MAGIC = 0x5450_5547  # "TPUG"
REGISTER_ADDRESS_BITS = 12
COUNTER_BITS = 48


@dataclass(frozen=True)
class Register:
    """A register of one 32-bit word, or of two with the low one first.

    ``fields`` maps a name to its (position, width). ``zeros`` are bits that always read as zero.
    """

    name: str
    address: int
    access: str
    summary: str
    words: int = 1
    fields: Mapping[str, tuple[int, int]] = field(default_factory=dict[str, tuple[int, int]])
    reset: int = 0
    zeros: int = 0

    def pack(self, **values: int) -> int:
        return sum(value << self.fields[name][0] for name, value in values.items())

    def unpack(self, value: int) -> dict[str, int]:
        return {name: (value >> at) % (1 << width) for name, (at, width) in self.fields.items()}


def _by_name(*registers: Register) -> dict[str, Register]:
    return {register.name: register for register in registers}


REGISTERS = _by_name(
    Register("magic", 0x00, "r", f"Always {MAGIC:#x}."),
    Register(
        "isa_version", 0x04, "r", "That of the instruction set: 1, or 2 if there is `options`."
    ),
    Register("config_hash", 0x08, "r", "A hash of the chip's hardware settings."),
    Register(
        "control",
        0x0C,
        "w",
        "Write 1 to start a program, abort it, lower the interrupt, or stop the links.",
        fields={"start": (0, 1), "abort": (1, 1), "acknowledge": (2, 1), "unlink": (3, 1)},
    ),
    Register(
        "status",
        0x10,
        "r",
        "`busy` lasts until the last AXI burst has ended. `done` is the interrupt.",
        fields={"busy": (0, 1), "done": (1, 1)},
    ),
    Register(
        "fault",
        0x14,
        "r",
        "Why the last program stopped; zero if it ran to its end.",
        fields={"cause": (0, 8), "unit": (8, 8), "core": (16, 8)},
    ),
    Register("fault_pc", 0x18, "r", "The instruction that caused the fault."),
    Register(
        "watchdog",
        0x1C,
        "rw",
        "The cycles without progress that are a fault; 0 turns the watchdog off.",
        reset=1 << 20,
    ),
    Register("cycles", 0x20, "r", "Cycles from the start to the interrupt.", words=2),
    Register(
        "hbm_base",
        0x28,
        "rw",
        "The AXI address of HBM's first byte, a multiple of 4 KiB.",
        words=2,
        zeros=PAGE_BYTES - 1,
    ),
    Register(
        "hbm_limit",
        0x30,
        "rw",
        "The bytes of HBM that programs may reach, a multiple of 4 KiB below 1 TiB.",
        words=2,
        zeros=PAGE_BYTES - 1 | 0xFFFF_FF00 << 32,
    ),
    Register("text_address", 0x38, "rw", "Where the code is, in the address map.", words=2),
    Register("data_address", 0x40, "rw", "Where the data is, in the address map.", words=2),
    Register("text_bytes", 0x48, "rw", "The bytes of code to copy to the start of IMEM."),
    Register("data_bytes", 0x4C, "rw", "The bytes of data to copy to the start of SMEM."),
    Register("entry", 0x50, "rw", "The address of the first instruction."),
)

OPTIONS = Register("options", 0x54, "r", "A bit for each option, unless `isa_version` is 1.")

# Only a chip with SparseCores has these. Its counters restart with each program.
SPARSE_REGISTERS = _by_name(
    Register("fault_value", 0x80, "r", "The id or the offset that caused the fault."),
    Register("tile", 0x84, "rw", "The tile that the `tile_` registers describe."),
    Register("sparse_read_bytes", 0x88, "r", "Bytes that SparseCores asked of HBM.", words=2),
    Register("sparse_write_bytes", 0x90, "r", "Bytes that they wrote to HBM.", words=2),
    Register("tile_lookups", 0x98, "r", "Ids that the tile took.", words=2),
    Register("tile_fetches", 0xA0, "r", "Rows of tables that it read from HBM.", words=2),
    Register("tile_busy", 0xA8, "r", "Cycles in which its SIMD unit worked.", words=2),
)
TILE_COUNTERS = ("lookups", "fetches", "busy")


# Only a chip with links has these. They too restart their counters with each program.
ICI_REGISTERS = _by_name(
    Register("chip_id", 0xC0, "rw", "This chip's number in its pod.", zeros=-1 << CHIP_BITS),
    Register("pod_chips", 0xC4, "rw", "The chips in the pod.", reset=1, zeros=-1 << CHIP_BITS),
    Register("links_plugged", 0xC8, "rw", "A bit for each link in use.", zeros=-1 << 6),
    Register(
        "link_timeout",
        0xCC,
        "rw",
        "The cycles without progress after which a link is down; 0 is never.",
        reset=1 << 20,
    ),
    Register(
        "route",
        0xD0,
        "w",
        "With `write` set, stores the route to `chip`. The links must be stopped.",
        fields={"link": (0, 3), "channel": (3, 1), "write": (4, 1), "chip": (16, CHIP_BITS)},
    ),
    Register("links_down", 0xD4, "r", "A bit for each link that went down."),
    Register("link", 0xD8, "rw", "The link that the registers below describe."),
    Register("link_flits", 0xE0, "r", "Flits of packets that it took, headers too.", words=2),
    Register("link_errors", 0xE8, "r", "Frames that came in with a bad CRC.", words=2),
    Register("link_replays", 0xF0, "r", "Times that it went back to send again.", words=2),
)
LINK_COUNTERS = ("flits", "errors", "replays")


def register_map(*, sparse: bool, ici: bool, options: bool) -> dict[str, Register]:
    registers = REGISTERS | ({OPTIONS.name: OPTIONS} if options else {})
    return registers | (SPARSE_REGISTERS if sparse else {}) | (ICI_REGISTERS if ici else {})


def registers_of(chip: Chip) -> dict[str, Register]:
    options = options_of(chip) != BASIC
    return register_map(sparse=bool(chip.sparsecores), ici=bool(chip.links), options=options)


def identity_of(chip: Chip) -> dict[str, int]:
    """The registers that never change, by name.

    A chip that lacks a basic option is of version 2 too, though a program that needs none is not.
    """
    fixed = {"magic": MAGIC, "isa_version": 1, "config_hash": chip.config_hash}
    if (options := options_of(chip)) == BASIC:
        return fixed
    return fixed | {"isa_version": 2, OPTIONS.name: to_bits(options)}


COUNTER_BASE = 0x400
COUNTER_CORE_STRIDE = 0x180

_PER_QUEUE = {
    "busy": "Cycles with a {} command in flight.",
    "waiting": "Cycles that the {} queue lost to a semaphore or an accumulator bank.",
    "stalled": "Cycles that the {} engine lost to a memory or an MXU.",
}


def _counter(slot: int, name: str, summary: str) -> Register:
    return Register(name, COUNTER_BASE + 8 * slot, "r", summary, words=2)


_QUEUE_SLOTS = {queue: 12 if queue is Queue.SEND else 16 + 4 * queue for queue in Queue}

# Core 0's counters. Those of core n lie n * COUNTER_CORE_STRIDE further on.
COUNTERS = _by_name(
    _counter(0, "instructions", "Instructions retired."),
    _counter(1, "hbm_read_bytes", "Bytes that commands asked of HBM, the program included."),
    _counter(2, "hbm_write_bytes", "Bytes that commands wrote to HBM."),
    _counter(3, "sent_bytes", "Bytes that commands sent."),
    *(
        _counter(4 + index, f"macs_{name}", f"Useful {name} multiply-accumulates.")
        for index, name in enumerate(FORMATS)
    ),
    *(
        _counter(_QUEUE_SLOTS[queue] + index, f"{name}_{kind}", summary.format(name))
        for queue in Queue
        for name in [queue.name.lower()]
        for index, (kind, summary) in enumerate(_PER_QUEUE.items())
    ),
)


def counter_address(name: str, core: int) -> int:
    return COUNTERS[name].address + core * COUNTER_CORE_STRIDE
