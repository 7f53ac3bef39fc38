"""Adds up the lines and toggles that simulated chips hit. verilated_cov.h has the files' format."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tpugen.arch.units import ceil_div
from tpugen.flow.export import Export
from tpugen.flow.verilator import with_direct_writes

LINES, TOGGLES = "lines", "toggles"
# Verilator's own toggle counters leave out any wider signal.
_WIDEST = 256
# Signals are sampled once in a cycle, so clocks seem still. The RAM's `i` is a loop's variable.
_NOT_SIGNALS = re.compile(r"\w+ a?clk|\w+_ram i")
_INSTANCE = re.compile(r"(?m)^  (\w+) (?:#\(.*\) )?(\w+) \($")
_DECLARATION = re.compile(r" +(?:input |output )?(?:wire|reg) (?:signed )?(?:\[\d+:0\] )?(\w+)")
_FIELD = re.compile(r"\[(?:(\d+):)?(\d+)\] ([\w.]+)")


class Point(NamedTuple):
    """A block or a branch, under "lines", or one bit's rise or fall, under "toggles".

    ``name`` is the text of the line with ``<here>`` at the point, or else the signal's name, with
    any field's after a dot. ``place`` is the number of the line, or of the bit in that field.
    ``what`` is the arm of a branch, or the way that the bit changes.
    """

    kind: str
    module: str
    name: str
    place: int
    what: str


class CodeCoverage:
    """Chips write their files in ``folder``. Any instance of a module may hit its points."""

    def __init__(self, design: Export, folder: Path) -> None:
        self._design, self._folder = design, folder
        self._index: list[list[str]] = []
        self.hits = np.zeros(0, np.uint8)

    def output(self, chip: int) -> Path:
        """The file for that chip of a machine."""
        return self._folder / f"chip{chip}.hits"

    def collect(self) -> None:
        """Takes in the files of the chips that have closed, and removes them."""
        for file in self._folder.glob("*.hits"):
            if not self._index:
                lines = Path(f"{file}.index").read_text().splitlines()
                self._index = [line.split(" ", 4) for line in lines]
            hits = np.fromfile(file, np.uint8)
            self.hits = self.hits | hits if self.hits.size else hits
            file.unlink()

    def points(self) -> dict[Point, bool]:
        """Whether each was hit. Modules go by their names without the prefix."""
        texts = {path.stem: path.read_text() for path in self._design.sources}
        ram = f"{self._design.prefix}_ram"
        texts[ram] = with_direct_writes(texts[ram].encode()).decode()  # as it was compiled
        found, hits = defaultdict[Point, bool](bool), BytesIO(self.hits.tobytes())
        for point, hit in chain(self._lines(texts, hits), self._toggles(texts, hits)):
            module = point.module.removeprefix(f"{self._design.prefix}_")
            found[point._replace(module=module)] |= hit
        assert not hits.read(), "the index does not describe the hits"
        return dict(found)

    def _lines(self, texts: Mapping[str, str], hits: BytesIO) -> Iterator[tuple[Point, bool]]:
        lines = {module: text.splitlines() for module, text in texts.items()}
        for _, file, line, column, arm in (x for x in self._index if x[0] == "line"):
            module = Path(file).stem
            text = _marked(lines[module][int(line) - 1], int(column), arm)
            yield Point(LINES, module, text, int(line), arm), any(hits.read(1))

    def _toggles(self, texts: Mapping[str, str], hits: BytesIO) -> Iterator[tuple[Point, bool]]:
        modules = dict(_instances(texts, self._design.top, self._design.top))
        changes = defaultdict[tuple[str, str, int, str], int](int)
        for _, scope, name, width in (x for x in self._index if x[0] == "signal"):
            for way in ("rise", "fall"):
                bits = int.from_bytes(hits.read(ceil_div(int(width), 8)), "little")
                if scope != "TOP.TOP":  # which has copies of the top module's ports
                    changes[modules[scope.removeprefix("TOP.")], name, int(width), way] |= bits
        fields = {module: _fields(text.splitlines()) for module, text in texts.items()}
        for (module, name, width, way), bits in changes.items():
            if width <= _WIDEST and not _NOT_SIGNALS.fullmatch(f"{module} {name}"):
                for bit in range(width):
                    field, place = fields[module].get(name, {}).get(bit, ("", bit))
                    yield Point(TOGGLES, module, name + field, place, way), bool(bits >> bit & 1)


def _marked(line: str, column: int, arm: str) -> str:
    """Verilator sees a comment as one space, and puts an `else` a column after its `if`."""
    line, at = re.sub(r"/\*.*?\*/", " ", line), column - 1 - (arm == "else")
    return f"{line[:at]}<here>{line[at:]}".strip()


def _instances(texts: Mapping[str, str], module: str, path: str) -> Iterator[tuple[str, str]]:
    """The path and the module of this instance, and of all within it."""
    yield path, module
    for inner, name in _INSTANCE.findall(texts[module]):
        yield from _instances(texts, inner, f"{path}.{name}")


def _fields(lines: list[str]) -> dict[str, dict[int, tuple[str, int]]]:
    """For each signal's bits, the field and the place in it that the module's comments give."""
    found, comment = dict[str, dict[int, tuple[str, int]]](), ""
    for line in lines:
        code, _, remark = line.partition("//")
        if code.strip() or remark.startswith("   "):  # and not a port's description
            comment += remark
        if declared := _DECLARATION.match(code):
            alike = re.search(r"fields as in (\w+)", comment)
            found[declared[1]] = (
                found[alike[1]]
                if alike
                else {
                    bit: (f".{name}", bit - int(low))
                    for high, low, name in _FIELD.findall(comment)
                    for bit in range(int(low), int(high or low) + 1)
                }
            )
        if code.strip():
            comment = ""
    return found
