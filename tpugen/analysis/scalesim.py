"""Reads a SCALE-Sim topology: a CSV with a row for each convolution, or for each matmul."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from tpugen.analysis.work import Matmul, Phase, Step
from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes
from tpugen.arch.formats import Format
from tpugen.arch.text_file import decode_text
from tpugen.arch.units import ceil_div

_MAX_BYTES, _MAX_LAYERS, _LARGEST = 1 << 20, 2000, 1 << 31
_MATMUL = ("M", "N", "K")
_CONVOLUTION = ("IFMAP Height", "IFMAP Width", "Filter Height", "Filter Width")
_CONVOLUTION += ("Channels", "Num Filter", "Strides")
# A whole number, perhaps with zeros after a decimal mark, or else with marks between thousands.
_PLAIN = re.compile(r"\+?(\d{1,12})(?:[.,]0{1,2})?")
_GROUPED = re.compile(r"\d{1,3}(?:([ ,.'])\d{3})(?:\1\d{3}){0,3}")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,12})?[eE]\+?\d\d?")
_SUMMARIES = ("total", "subtotal", "grandtotal")  # rows that are no layers


def _key(heading: str) -> str:
    return re.sub("[^a-z]", "", heading.lower()).removesuffix("s")


def _is_number(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in (_PLAIN, _GROUPED, _SCIENTIFIC))


def _columns_by_heading(cells: Sequence[str]) -> dict[str, int] | None:
    """The place of each column, and under "" of the layer's name, if ``cells`` names them all."""
    keys = list(map(_key, cells))
    for headings in (_CONVOLUTION, _MATMUL):
        if all(_key(name) in keys for name in headings):
            layer = next((n for n, key in enumerate(keys) if "layer" in key), 0)
            return {name: keys.index(_key(name)) for name in headings} | {"": layer}
    return None


def _columns_by_position(cells: Sequence[str]) -> dict[str, int] | None:
    """The same if ``cells`` is a layer in SCALE-Sim's order, which never reads the headings."""
    numbers = len(list(takewhile(_is_number, cells[1:])))
    if numbers < len(_CONVOLUTION) and numbers != len(_MATMUL):
        return None
    headings = _MATMUL if numbers == len(_MATMUL) else _CONVOLUTION
    return {name: place for place, name in enumerate(headings, 1)} | {"": 0}


def _is_title(cells: Sequence[str]) -> bool:
    """One cell of text, and not a row that has lost its delimiters."""
    texts = list(filter(None, cells))
    return len(texts) == 1 and len(re.findall(r"[,;|\s]\d+\b", texts[0])) < len(_MATMUL)


def _table(path: Path) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Each layer's line, its name, and its cells by SCALE-Sim's headings."""
    lines = decode_text(read_bytes(path, _MAX_BYTES), path, keep_tabs=True).splitlines(True)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(line, x) for line, x in rows if any(x) and not x[0].startswith("#")]
        named = [n for n, (_, cells) in enumerate(rows) if _columns_by_heading(cells)]
        places = next(filter(None, (_columns_by_position(cells) for _, cells in rows)), None)
        if named or places:
            break
    else:
        raise InputError(
            f"{path} has no layers; each is a name and then {', '.join(_MATMUL)}, or else "
            f"{', '.join(_CONVOLUTION)}"
        )
    # Without headings that tell more, the table starts at the first row that has numbers.
    start = (
        named[0] if named else next(n for n, x in enumerate(rows) if any(map(_is_number, x[1][1:])))
    )
    for line, cells in rows[start:]:
        if headed := _columns_by_heading(cells):
            places, order = headed, [place for name, place in headed.items() if name]
            if order != sorted(order):
                warnings.warn(
                    f"{path} is read by its headings, which are not in SCALE-Sim's order",
                    stacklevel=2,
                )
        elif places and not (_is_title(cells) or cells == rows[start - 1][1] * bool(start)):
            found = {name: cells[n] if n < len(cells) else "" for name, n in places.items()}
            if any(re.fullmatch(r"(\d+):(?!\1$)\d+", cell) for cell in cells[1:]):
                warnings.warn(
                    f"{path} has sparse layers, which are estimated as dense", stacklevel=2
                )
            if _key(name := found.pop("")) not in _SUMMARIES:
                yield line, name, found


def _number(heading: str, text: str) -> int:
    if found := _PLAIN.fullmatch(text):
        value = int(found[1])
    elif _GROUPED.fullmatch(text) and not re.fullmatch(r"\d+[.,]000", text):
        value = int(re.sub(r"\D", "", text))
    elif _SCIENTIFIC.fullmatch(text) and float(text.replace(",", ".")).is_integer():
        value = int(float(text.replace(",", ".")))
    else:
        value = 0
    if not 0 < value < _LARGEST:
        raise InputError(f"{heading} must be a positive whole number in plain digits, not {text!r}")
    return value


def _matmul(name: str, numbers: Sequence[int], format: Format) -> Matmul:
    if len(numbers) == len(_MATMUL):
        m, n, k = numbers
        return Matmul(m, k, n, format)
    height, width, down, across, channels, filters, stride = numbers
    if down > height or across > width:
        raise InputError("the filter is larger than the IFMAP")
    # As in SCALE-Sim, the IFMAP includes its padding, and DP in a name marks a depthwise layer.
    pixels = (ceil_div(height - down, stride) + 1) * (ceil_div(width - across, stride) + 1)
    groups = channels if "DP" in name else 1
    return Matmul(pixels, down * across * channels // groups, filters, format, groups)


def read_topology(path: Path, format: Format) -> Phase:
    layers, names = list[Matmul](), list[str]()
    try:
        for line, name, cells in _table(path):
            try:
                layers.append(_matmul(name, [_number(*cell) for cell in cells.items()], format))
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            names.append(name or f"line {line}")
            if len(layers) > _MAX_LAYERS:
                raise InputError(f"{path} has more than {_MAX_LAYERS:,} layers")
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    if not layers:
        raise InputError(f"{path} has no layers under its header")
    weights = sum(x.copies * x.k * x.n for x in layers) * format.element_bytes
    tensors = max(x.copies * x.m * (x.k * format.element_bytes + 4 * x.n) for x in layers)
    return Phase("all layers", list(map(Step, names, layers)), weights + tensors)
