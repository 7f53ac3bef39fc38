"""The energy of each event: the default table, and users' changes to it."""

import math
import os
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from tpugen.arch.errors import InputError, unknown
from tpugen.arch.files import read_bytes
from tpugen.arch.formats import FORMATS
from tpugen.arch.text_file import decode_text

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
    text = textwrap.dedent(decode_text(read_bytes(path, _MOST_BYTES), path))
    try:
        # Scalars stay text, as YAML would take 1e-3 for a word, and 010 for 8.
        documents = [x for x in yaml.compose_all(text, yaml.BaseLoader) if x and x.value]
        if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
            raise InputError("an energy table is one set of 'key: value' lines, as 'byte.hbm: 30'")
        return _figures(list(_entries(documents[0])), known)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: not valid YAML") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _entries(node: yaml.MappingNode, section: str = "") -> Iterator[tuple[str, str]]:
    for name, value in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"line {name.start_mark.line + 1}: a key must be a name")
        key = section + name.value.strip().lower().replace("-", "_")
        if isinstance(value, yaml.MappingNode) and not section:
            yield from _entries(value, f"{key}.")
        elif isinstance(value, yaml.ScalarNode):
            yield key, value.value.strip()
        else:
            raise InputError(f"line {value.start_mark.line + 1}: {key} takes a single number")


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
