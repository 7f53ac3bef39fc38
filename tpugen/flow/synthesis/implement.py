"""From a chip to its area, its timing or a bitstream."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpugen.arch.board import CLOCK_MHZ, check_board
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, ToolError
from tpugen.arch.files import make_folder, write_files
from tpugen.arch.progress import notice
from tpugen.flow.cells import opensta
from tpugen.flow.cells.library import CellLibrary
from tpugen.flow.export import export
from tpugen.flow.synthesis import nextpnr, wrapper, yosys
from tpugen.flow.synthesis.fit import check_fit, least_area
from tpugen.flow.synthesis.targets import ROUTED_PART, TARGETS, Part, Target, choose
from tpugen.flow.tools import require
from tpugen.rtl.blocks import block_name
from tpugen.rtl.boards import ulx3s

_AIM_MHZ = 100  # more than any chip reaches, so that the router never stops trying


@dataclass(frozen=True)
class Implementation:
    target: Target
    part: Part | None
    synthesis: yosys.Synthesis
    routed: nextpnr.Routed | None
    rtl_hash: str
    timing: opensta.Timing | None = None

    @property
    def resources(self) -> list[str]:
        return [*self.target.resources, *["area"] * bool(self.synthesis.total("area"))]

    @property
    def tools(self) -> Mapping[str, str]:
        router = {"nextpnr": nextpnr.find_nextpnr()[1]} if self.routed else {}
        timer = {"opensta": opensta.find_opensta()[1]} if self.timing else {}
        return {"yosys": require("yosys").version, **router, **timer}


def implement(
    chip: Chip,
    target: str | None,
    *,
    block: str = "top",
    part: str | None = None,
    routed: bool = False,
    liberty: Path | None = None,
    area_only: bool = False,
    clock_gates: bool = False,
    output: Path | None = None,
) -> Implementation:
    """A design that is too large for the part is refused before synthesis if possible, or after.

    A netlist on a ``liberty`` file is timed, unless that has no delays or ``area_only`` is set.
    """
    block, (kind, device) = block_name(block), choose(target, part, route=routed)
    if clock_gates and kind.name != "generic":
        raise InputError(
            f"clock gates are for an ASIC; they go with --target generic, not {kind.name}"
        )
    if area_only and not liberty:
        raise InputError("--area-only goes with --liberty")
    library = yosys.library_for(kind, liberty)
    timed = library and not area_only and _can_time(library)
    if device and block == "top":
        check_fit(least_area(chip), device, exact=False)
    if routed:
        nextpnr.find_nextpnr()
    if chip.size > 32 and block in ("top", "core"):
        notice(f"synthesising size {chip.size} takes hours and many GB; --size 8 takes minutes")
    if output:
        make_folder(output)  # so that one that will not do is known before the hour of work
    design = export(chip, block, clock_gates=clock_gates)
    outer = wrapper.surround(chip, block, design.top) if routed else None
    synthesis = yosys.synthesise(design, kind, wrapper=outer, liberty=library)
    if device:
        check_fit(synthesis.blocks, device, exact=True)
    layout = None
    if routed:
        package, pins = wrapper.PACKAGE, wrapper.PINS
        layout = nextpnr.route(
            synthesis, speed=8, package=package, pins=pins, mhz=_AIM_MHZ, bitstream=False
        )
    timing = None
    if library and timed:
        timing = opensta.time_netlist(synthesis.folder / yosys.GATES, library)
    return _saved(Implementation(kind, device, synthesis, layout, design.rtl_hash, timing), output)


def _can_time(library: CellLibrary) -> bool:
    """If it has delays, then a missing OpenSTA is an error, and is known before synthesis."""
    if library.has_timing:
        opensta.find_opensta()
    else:
        notice(f"{library.path} has no delays, so it gives area, but no timing or power")
    return library.has_timing


def implement_board(chip: Chip, output: Path) -> Implementation:
    check_board(chip)
    check_fit(least_area(chip, hbm=True), ROUTED_PART, exact=False)
    nextpnr.find_nextpnr()
    nextpnr.find_packer()
    make_folder(output)
    design, target = export(chip, "board"), TARGETS[ROUTED_PART.target]
    synthesis = yosys.synthesise(design, target, wrapper=ulx3s.top(design.top))
    check_fit(synthesis.blocks, ROUTED_PART, exact=True)
    speed, package, pins = ulx3s.SPEED, ulx3s.PACKAGE, ulx3s.pins()
    layout = nextpnr.route(
        synthesis, speed=speed, package=package, pins=pins, mhz=CLOCK_MHZ, bitstream=True
    )
    if layout.fmax_mhz < CLOCK_MHZ:
        raise ToolError(
            f"the board's clock is {CLOCK_MHZ} MHz, and this chip reaches {layout.fmax_mhz:.1f}; "
            f"shrink it (see {layout.folder / nextpnr.LOG})"
        )
    return _saved(Implementation(target, ROUTED_PART, synthesis, layout, design.rtl_hash), output)


def _saved(found: Implementation, output: Path | None) -> Implementation:
    files = [found.synthesis.folder / name for name in (yosys.LOG, yosys.NETLIST)]
    if found.routed:
        files += [found.routed.folder / name for name in (nextpnr.LOG, nextpnr.BITSTREAM)]
    if found.timing:
        files.append(found.timing.folder / opensta.LOG)
    if output:
        write_files({output / file.name: file.read_bytes() for file in files if file.exists()})
    return found
