"""Times a netlist with OpenSTA, and estimates its power."""

import math
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

from tpugen.arch.errors import InputError, ToolError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.cells.library import Cell, CellLibrary
from tpugen.flow.cells.netlist import HIGH, LOW, Netlist, read_netlist
from tpugen.flow.process import run_process

LOG = "opensta.log"
ACTIVITY = 0.1  # the toggles in a cycle that every net but the clock is taken to make
_SLOW_SECONDS = 1e-6
_ERROR = re.compile(r"(?im)^\s*(?:error|critical)\b.*|^.*\bblack box\b.*")
_STEP = re.compile(r"(?m)^ *\S+ +(\d+\.\d+) [v^] g(\d+)_\d+/")


@dataclass(frozen=True)
class Timing:
    """``power_watts`` is at ``fmax_mhz``.

    ``critical_path`` has the blocks on it, each with the nanoseconds at which it is left.
    """

    folder: Path
    fmax_mhz: float
    power_watts: float
    critical_path: Sequence[tuple[float, str]]


def find_opensta() -> tuple[str, str]:
    """Its command and version. conda-forge has no OpenSTA, so tpugen cannot install it."""
    found = "sta is not on PATH"
    if path := shutil.which("sta"):
        found = f"{path} does not give its version"
        try:
            banner = subprocess.run([path, "-version"], capture_output=True, text=True).stdout
        except OSError:
            banner = ""
        if match := re.search(r"\d+\.\d+(\.\d+)?", banner):
            return path, match[0]
    raise ToolError(
        f"timing and power need OpenSTA, and {found}. Install it, for example with "
        "`apt install opensta`, or ask for area alone with --area-only"
    )


def time_netlist(gates: Path, library: CellLibrary) -> Timing:
    """``gates`` is the file that synthesis on ``library`` left."""
    program, version = find_opensta()
    netlist = read_netlist(gates, library)
    for group in netlist.instances:
        if lack := _lacks(group.cell):
            raise InputError(
                f"{library.path} gives no {lack} for {group.cell.name}; try --area-only"
            )
    settings = {
        "slow_period": f"{_SLOW_SECONDS / library.seconds:g}",
        "driver": f"{{{library.driver.name}}}",
        "load": f"{library.load / library.farads:g}",
        "activity": ACTIVITY,
    }
    script = "".join(f"set {name} {value}\n" for name, value in settings.items())
    script += Path(__file__).with_suffix(".tcl").read_text()
    inputs = {"cells.lib": library.text, "design.v": "\n".join(_verilog(netlist))}

    def build(folder: Path) -> None:
        for name, text in (inputs | {"script.tcl": script}).items():
            (folder / name).write_text(text, encoding="utf-8")
        run_process([program, "-no_init", "-no_splash", "-exit", "script.tcl"], log=folder / LOG)
        _read_log(folder, netlist)  # so that a failure is never cached
        for name in inputs:
            (folder / name).unlink()

    key = digest(program, version, script, *inputs.values())
    return _read_log(cached(Kind.SYNTHESIS, key, "timing with OpenSTA", build).path, netlist)


def _lacks(cell: Cell) -> str | None:
    """What the library omits, so that OpenSTA would skip the cell's paths without a word."""
    if cell.inputs and not all(any(cell.pins[x].each("timing")) for x in cell.outputs):
        return "delays"
    arcs = (arc for name in cell.inputs for arc in cell.pins[name].each("timing"))
    is_checked = any(arc.attributes.get("timing_type", "").startswith("setup") for arc in arcs)
    return "setup time" if cell.state and cell.state.kind == "ff" and not is_checked else None


def _verilog(netlist: Netlist) -> Iterator[str]:
    """One flat module of single wires, as OpenSTA reads little else.

    The library has no RAMs, so their pins become ports. So does the input of each latch.
    """
    driven, read = [*netlist.inputs.values()], [*netlist.outputs.values()]
    for ram in netlist.memories:
        driven += [nets for port, nets in ram.ports.items() if port == "read_data"]
        read += [nets for port, nets in ram.ports.items() if port not in ("read_data", "clk")]
    for group in netlist.instances:
        if (state := group.cell.state) and (
            data := state.attributes.get("data_in", "")
        ) in group.nets:
            read.append(group.nets[data].tolist())
    names = {net: f"o{net}" for nets in read for net in nets}
    names |= {net: f"i{net}" for nets in driven for net in nets} | {netlist.clock: "clock"}
    ports = [name for net, name in names.items() if net not in (LOW, HIGH)]
    names |= {LOW: "1'b0", HIGH: "1'b1"}

    yield "module design ({});".format(",\n".join(ports))
    yield from (f"{'output' if name[0] == 'o' else 'input'} {name};" for name in ports)
    yield from (f"wire n{net};" for net in range(netlist.nets) if net not in names)
    numbers = count()
    for group in netlist.instances:
        wires = {
            pin: [names.get(net) or f"n{net}" for net in nets.tolist()]
            for pin, nets in group.nets.items()
        }
        # With no clock tree, a clock gate would drive all its flip-flops alone, and very slowly.
        if (state := group.cell.state) and (pin := state.attributes.get("clocked_on", "")) in wires:
            wires[pin] = ["clock"] * len(group.homes)
        for index, home in enumerate(group.homes.tolist()):
            pins = ", ".join(f".{pin}({each[index]})" for pin, each in wires.items())
            yield f"{group.cell.name} g{home}_{next(numbers)} ({pins});"
    yield "endmodule\n"


def _read_log(folder: Path, netlist: Netlist) -> Timing:
    """OpenSTA carries on after an error, and ends with the status 0. So only its words can tell."""
    log, text = folder / LOG, (folder / LOG).read_text(errors="replace")
    if error := _ERROR.search(text):
        raise ToolError(f"OpenSTA failed: {error[0].strip()[:300]} (see {log})")

    def figure(what: str, pattern: str) -> float:
        match = re.search(pattern + r" +(\d+\.?\d*(?:e[-+]?\d+)?)\s", text, re.MULTILINE)
        if not (match and 0 < float(match[1]) < math.inf):
            raise ToolError(f"OpenSTA found no {what} on {netlist.library.path} (see {log})")
        return float(match[1])

    seconds = netlist.library.seconds
    period = seconds * figure("path with a delay", "^shortest period")
    watts = figure("power", r"^Total(?: +\S+){3}")
    steps = _STEP.findall(text.partition("data arrival time")[0])
    path = [
        (1e9 * seconds * float([*same][-1][0]), netlist.paths[int(home)] or "(top)")
        for home, same in groupby(steps, key=lambda step: step[1])
    ]
    return Timing(folder, 1e-6 / period, watts, path)
