"""What each target's cells count as, and the parts that a design can be held to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tpugen.arch.errors import InputError, unknown

BRAM_BITS = 18 << 10
RESOURCES = {
    "lut": "LUTs",
    "ff": "flip-flops",
    "dsp": "DSPs",
    "bram": "block RAMs",
    "gates": "gates",
    "ram_bits": "RAM bits",
    "area": "area",
}


@dataclass(frozen=True)
class Target:
    """``cells`` maps a pattern of cell types to a resource, and how much of it one takes."""

    name: str
    script: tuple[str, ...]
    cells: Mapping[str, tuple[str, int]]
    resources: tuple[str, ...] = ("lut", "ff", "dsp", "bram")

    def count(self, cell_type: str) -> dict[str, int]:
        found = (cost for kind, cost in self.cells.items() if re.fullmatch(kind, cell_type))
        return dict([cost] if (cost := next(found, None)) else [])


TARGETS = {
    target.name: target
    for target in (
        Target(
            "xc7",
            ("synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -top {top}",),
            {
                "LUT[1-6]|INV|SRL16E|SRLC32E|RAM(32|64)X1S": ("lut", 1),
                "RAM(32|64)X1D|RAM128X1S": ("lut", 2),
                "RAM(32|64)M|RAM128X1D|RAM256X1S": ("lut", 4),
                "FD[RSCP]E": ("ff", 1),
                "DSP48E1": ("dsp", 1),
                "RAMB18E1": ("bram", 1),
                "RAMB36E1": ("bram", 2),
            },
        ),
        # Wide LUTs make multiplexers larger and far harder to route. ABC is told that a wire
        # takes 1,000 ps, not its usual 300, or it would save area with long chains of LUTs.
        # Without an aim of 10 ns, it would spend area on making small modules faster than that.
        Target(
            "ecp5",
            (
                "synth_ecp5 -nowidelut -top {top} -run :map_luts",
                "abc9 -maxlut 4 -W 1000 -D 10000",
                "synth_ecp5 -nowidelut -top {top} -run map_cells:",
            ),
            {
                "LUT4": ("lut", 1),
                "CCU2C": ("lut", 2),
                "TRELLIS_DPR16X4": ("lut", 6),
                "TRELLIS_FF": ("ff", 1),
                "MULT18X18D": ("dsp", 1),
                "DP16KD": ("bram", 1),
            },
        ),
        Target(
            "generic",
            ("synth -flatten -noabc -top {top}",),
            {r"\$_\w*DFF\w*": ("ff", 1), r"\$_\w+": ("gates", 1)},
            ("gates", "ff", "ram_bits"),
        ),
    )
}


@dataclass(frozen=True)
class Part:
    name: str
    target: str
    capacity: Mapping[str, int]


PARTS = {
    part.name: part
    for part in (
        Part("ecp5-85f", "ecp5", {"lut": 83_640, "ff": 83_640, "dsp": 156, "bram": 208}),
        Part("xc7a35t", "xc7", {"lut": 20_800, "ff": 41_600, "dsp": 90, "bram": 100}),
        Part("xc7z020", "xc7", {"lut": 53_200, "ff": 106_400, "dsp": 220, "bram": 280}),
        Part("xc7a200t", "xc7", {"lut": 134_600, "ff": 269_200, "dsp": 740, "bram": 730}),
    )
}
ROUTED_PART = PARTS["ecp5-85f"]


def choose(target: str | None, part: str | None, *, route: bool) -> tuple[Target, Part | None]:
    """The target and the part that a user's options name. A part implies its target."""
    target, part = (name and name.strip().lower() for name in (target, part))
    if target is not None and target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if part is not None and part not in PARTS:
        raise unknown("part", part, PARTS)
    found = PARTS[part] if part else ROUTED_PART if route else None
    if route and (found is not ROUTED_PART or target not in (None, ROUTED_PART.target)):
        raise InputError(
            f"only {ROUTED_PART.name} can be routed; give --target ecp5, or no --route"
        )
    if found and target not in (None, found.target):
        raise InputError(f"{found.name} is a part for the target {found.target}, not {target}")
    if not (found or target):
        raise InputError(f"give --target, one of {', '.join(TARGETS)}")
    return TARGETS[found.target if found else target or ""], found
