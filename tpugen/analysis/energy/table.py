"""The energy of each event: the default table, and users' changes to it."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import FORMATS
from tpugen.arch.settings_file import settings_in

TABLE_FORMAT_VERSION = 1
DEFAULT_TABLE = Path(__file__).with_name("default.yaml")
_MOST_BYTES = 64 << 10
_MOST = 1e9


@dataclass(frozen=True)
class Table:
    """``picojoules`` is by ``section.event``. ``logic_scale`` multiplies all of those for logic."""

    picojoules: Mapping[str, float]
    logic_scale: float = 1.0

    def cost(self, counts: Mapping[str, float]) -> float:
        """In picojoules, of so many of each event."""
        happened = {event: count for event, count in counts.items() if count}
        if missing := sorted(happened.keys() - self.picojoules.keys()):
            raise InputError(f"the energy table has no {missing[0]}; give a table that adds it")
        return sum(count * self.picojoules[event] for event, count in happened.items())


TableSpec = bool | str | os.PathLike[str] | Table


def load_table(path: Path | None) -> Table:
    """The default table, with any figures that the file at ``path`` gives in place of its own."""
    figures = _read(DEFAULT_TABLE, None)
    if path is not None:
        figures |= _read(Path(path), {*figures, *(f"cells.mac_{name}" for name in FORMATS)})
    scale = figures.pop("logic_scale")
    return Table(figures, scale)


def table_for(given: TableSpec) -> Table | None:
    """True stands for the default table, and False for none."""
    if isinstance(given, bool):
        return load_table(None) if given else None
    if not isinstance(given, Table | str | os.PathLike):
        raise InputError(f"energy is True, False or the file of a table, not {given!r:.80}")
    return given if isinstance(given, Table) else load_table(Path(given))


def _read(path: Path, known: Collection[str] | None) -> dict[str, float]:
    with settings_in(path, _MOST_BYTES, "an energy table", "byte.hbm: 30") as entries:
        return _figures(entries, known)


def _figures(entries: list[tuple[str, str]], known: Collection[str] | None) -> dict[str, float]:
    # The version comes first, as a newer table has keys that this release lacks.
    if (version := dict(entries).get("version", "1")) != str(TABLE_FORMAT_VERSION):
        raise InputError(
            f"version must be {TABLE_FORMAT_VERSION}, not {version!r}; "
            "a later one needs a newer tpugen"
        )
    figures: dict[str, float] = {}
    sections = {key.partition(".")[0] for key in known or () if "." in key}
    for key, text in entries:
        if key == "version" or (key in sections and not text):
            continue
        if known is not None and key not in known:
            raise unknown("key", key, sorted(known))
        if figures.setdefault(key, figure := _number(key, text)) != figure:
            raise InputError(f"{key} is given twice, as {figures[key]:g} and as {figure:g}")
    return figures


def _number(key: str, text: str) -> float:
    is_energy = key != "logic_scale"
    try:
        number = float(text.removesuffix("pJ").removesuffix("pj") if is_energy else text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= _MOST:
        what = "a number of picojoules" if is_energy else "a number"
        raise InputError(f"{key} must be {what} from 0 to {_MOST:.0e}, such as 0.25, not {text!r}")
    return number
