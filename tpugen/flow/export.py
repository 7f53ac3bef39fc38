"""A block of a chip as a folder of files, ready for a simulator or an FPGA tool."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from pydantic import TypeAdapter

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import dump_chip
from tpugen.arch.errors import InputError
from tpugen.arch.files import check_folder
from tpugen.flow import fusesoc, vivado
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.generated import chip_file, has_banner, heading, write_generated
from tpugen.flow.header import c_header
from tpugen.flow.verilog import convert_library
from tpugen.flow.verilog.library import GridPlan, Library
from tpugen.rtl.blocks import BLOCKS, block_name

FILE_LIST = "files.f"
_GRIDS = ".grids.json"  # stays in the cache

# A setting can make a comparison constant, and a row can be wider than Verilator expects. Widths,
# latches, multiple drivers and combinational loops stay fatal.
_WAIVED = ("UNSIGNED", "CMPCONST", "WIDTHCONCAT")


@dataclass(frozen=True)
class Export:
    """A folder in the cache. ``seconds`` is the time that it took just now."""

    folder: Path
    top: str
    prefix: str
    seconds: float

    @property
    def sources(self) -> list[Path]:
        return [self.folder / name for name in (self.folder / FILE_LIST).read_text().split()]

    def sources_of(self, module: str, without: Collection[str] = ()) -> list[Path]:
        """The files of ``module`` and of all that it instantiates, less the modules ``without``."""
        found = self._instances(module, without)
        return [path for path in self.sources if path.stem in found]

    @property
    def copies(self) -> Counter[str]:
        """How often the whole design has each module."""
        return self._instances(self.top, ())

    def _instances(self, module: str, without: Collection[str]) -> Counter[str]:
        found = Counter([module])
        text = (self.folder / f"{module}.v").read_text()
        for name, count in Counter(re.findall(rf"(?m)^  ({self.prefix}_\w+) ", text)).items():
            if name not in without:
                found.update({x: n * count for x, n in self._instances(name, without).items()})
        return found

    @property
    def grids(self) -> list[GridPlan]:
        return TypeAdapter(list[GridPlan]).validate_json((self.folder / _GRIDS).read_text())

    @property
    def repeated(self) -> list[str]:
        """The modules that have more than one instance in the text, the RAM aside."""
        text = "".join(path.read_text() for path in self.sources)
        names = (path.stem for path in self.sources if path.stem != f"{self.prefix}_ram")
        return [name for name in names if text.count(f"\n  {name} ") > 1]

    @property
    def waivers(self) -> Path:
        return self.folder / f"{self.prefix}.vlt"

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if not path.name.startswith("."))

    @property
    def rtl_hash(self) -> str:
        return digest(*(path.read_bytes() for path in self.sources))


def export(
    chip: Chip,
    block: str = "top",
    prefix: str = "tpu",
    *,
    initialise: bool = True,
    clock_gates: bool = False,
) -> Export:
    """Exports ``block``, or finds the same export in the cache.

    Only if it is to ``initialise`` them do registers have values before their reset. With
    ``clock_gates``, the clocks of the arrays' cells and of the lanes stop while they idle.
    """
    block = block_name(block)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(
            f"the name {prefix!r} must be a letter, then at most 39 letters, digits or underscores"
        )

    def write(folder: Path) -> None:
        library = Library(prefix, clock_gates=clock_gates)
        library.define(block, BLOCKS[block](chip))
        texts = convert_library(library, initialise=initialise)
        modules = {f"{name}.v": text for name, text in texts.items()}
        scripts = vivado.scripts(chip, prefix) if block == "top" else {}
        if scripts:
            top = f"{prefix}_top.v"
            modules[top] = vivado.with_interfaces(modules[top], chip)
        waivers = [f'lint_off -rule {rule} -file "*{prefix}_*.v"\n' for rule in _WAIVED]
        described = f"The {block} block of {chip.name} at size {chip.size}"
        core = fusesoc.core_file(
            prefix=prefix, block=block, description=described, sources=list(modules)
        )
        files = {name: f"{heading('//')}{text}" for name, text in modules.items()} | {
            FILE_LIST: "".join(f"{name}\n" for name in modules),
            f"{prefix}.vlt": f"`verilator_config\n{heading('//')}{''.join(waivers)}",
            f"{prefix}.h": f"{heading('/*', '*/')}{c_header(chip, prefix)}",
            f"{prefix}.core": f"{fusesoc.HEADER}\n{heading('#')}{core}",
            f"{prefix}.yaml": chip_file(chip),
            _GRIDS: TypeAdapter(list[GridPlan]).dump_json(library.grids).decode(),
        }
        for name, text in (files | scripts).items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")

    key = digest(
        _generator_hash(), dump_chip(chip), block, prefix, str(initialise), str(clock_gates)
    )
    what = (
        f"exporting {'the chip' if block == 'top' else block} for {chip.name} at size {chip.size}"
    )
    entry = cached(Kind.VERILOG, key, what, write)
    return Export(entry.path, f"{prefix}_{block}", prefix, entry.seconds)


def export_to(
    folder: Path,
    chip: Chip,
    block: str = "top",
    prefix: str = "tpu",
    *,
    initialise: bool = True,
    clock_gates: bool = False,
) -> Export:
    """Copies an export into ``folder``, in place of any earlier one with the same prefix.

    A file that tpugen did not write is never replaced or removed.
    """
    check_folder(folder)  # before the minutes that an export can take
    design = export(chip, block, prefix, initialise=initialise, clock_gates=clock_gates)
    earlier = _earlier_sources(folder, prefix)
    files = {path.name: path.read_bytes() for path in design.files}
    write_generated(folder, chip, files, _is_generated)
    for path in earlier:
        if path.name not in files:
            path.unlink(missing_ok=True)
    return design


def _earlier_sources(folder: Path, prefix: str) -> list[Path]:
    """What the file list names, if that export had ``prefix``, and not one such as ``prefix_a``."""
    listing = folder / FILE_LIST
    names = listing.read_text(errors="replace").split() if listing.is_file() else []
    exported = (path.stem for path in folder.glob("*.vlt"))
    fitting = [stem for stem in exported if all(name.startswith(f"{stem}_") for name in names)]
    return [folder / name for name in names] if max(fitting, key=len, default="") == prefix else []


def _is_generated(path: Path) -> bool:
    """Whether ``path`` is absent or ours. A file list has no banner, so its files vouch for it."""
    if not path.exists():
        return True
    if path.name != FILE_LIST:
        return has_banner(path)
    names = path.read_text(errors="replace").split()
    return all(re.fullmatch(r"\w+\.v", n) and _is_generated(path.with_name(n)) for n in names)


@cache
def _generator_hash() -> str:
    """Changes whenever an export could."""
    flow = Path(__file__).parent
    sources = [flow / name for name in ("export.py", "fusesoc.py", "generated.py", "header.py")]
    sources += [flow / "vivado.py", *sorted(flow.glob("*.tcl"))]
    for package in ("arch", "rtl", "flow/verilog"):
        sources += sorted(
            p for p in (flow.parent / package).rglob("*") if p.suffix in (".py", ".v")
        )
    return digest(metadata.version("amaranth"), *(path.read_bytes() for path in sources))
