"""From a chip to its area, its timing or a bitstream."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpugen.arch.board import CLOCK_MHZ, check_board
from tpugen.arch.chip import Chip
from tpugen.arch.errors import ToolError
from tpugen.arch.files import make_folder, write_files
from tpugen.arch.progress import notice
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

    @property
    def resources(self) -> list[str]:
        return [*self.target.resources, *["area"] * bool(self.synthesis.total("area"))]

    @property
    def tools(self) -> Mapping[str, str]:
        router = {"nextpnr": nextpnr.find_nextpnr()[1]} if self.routed else {}
        return {"yosys": require("yosys").version, **router}


def implement(
    chip: Chip,
    target: str | None,
    *,
    block: str = "top",
    part: str | None = None,
    routed: bool = False,
    liberty: Path | None = None,
    output: Path | None = None,
) -> Implementation:
    """A design that is too large for the part is refused before synthesis if possible, or after."""
    block, (kind, device) = block_name(block), choose(target, part, route=routed)
    if device and block == "top":
        check_fit(least_area(chip), device, exact=False)
    if routed:
        nextpnr.find_nextpnr()
    if chip.size > 32 and block in ("top", "core"):
        notice(f"synthesising size {chip.size} takes hours and many GB; --size 8 takes minutes")
    if output:
        make_folder(output)  # so that one that will not do is known before the hour of work
    design = export(chip, block)
    outer = wrapper.surround(chip, block, design.top) if routed else None
    synthesis = yosys.synthesise(design, kind, wrapper=outer, liberty=liberty)
    if device:
        check_fit(synthesis.blocks, device, exact=True)
    layout = None
    if routed:
        package, pins = wrapper.PACKAGE, wrapper.PINS
        layout = nextpnr.route(
            synthesis, speed=8, package=package, pins=pins, mhz=_AIM_MHZ, bitstream=False
        )
    return _saved(Implementation(kind, device, synthesis, layout, design.rtl_hash), output)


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
    if output:
        write_files({output / file.name: file.read_bytes() for file in files if file.exists()})
    return found
