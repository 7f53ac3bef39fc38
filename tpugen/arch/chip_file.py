"""Turns a preset's name or a YAML file, a size and overrides into a :class:`Chip`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from tpugen.arch.chip import CHIP_FORMAT_VERSION, Axi, Chip, Size
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import FORMATS
from tpugen.arch.ici import least_link_width
from tpugen.arch.settings_file import normal_key, settings_in
from tpugen.arch.units import parse_bytes, parse_integer
from tpugen.arch.vector import ALUS

ChipSpec = Chip | str | os.PathLike[str]
_Settings = dict[str, Any]  # by dotted key

PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = sorted(path.stem for path in PRESET_FOLDER.glob("*.yaml"))
ALIASES = {"v5": "v5e", "v6": "v6e", "trillium": "v6e", "ironwood": "v7"}
MAX_FILE_BYTES = 64 << 10

_SECTIONS = {"axi": list(Axi.model_fields), "formats": list(FORMATS)}
_WIDTHS = ("mxu_ports", "weight_rows", "vector_alus", "sublanes", "vmem_subbanks")
_KEYS = [key for key in Chip.model_fields if key not in _SECTIONS] + [
    f"{section}.{key}" for section, keys in _SECTIONS.items() for key in keys
]


def load_chip(
    chip: ChipSpec, size: int | None = None, overrides: Mapping[str, object] | None = None
) -> Chip:
    """Resolves a chip: the preset, scaled to the final size, the file's keys, then ``overrides``.

    ``chip`` is a preset's name, the path of a YAML file, or a chip. ``overrides`` takes the keys
    of a chip file, dotted or nested. Raises :class:`InputError` with the rule that is broken.
    """
    base, explicit = _open(chip)
    changes = _flatten(overrides or {})
    if size is not None and str(changes.setdefault("size", size)).strip() != str(size):
        raise InputError(f"size is given twice, as {size} and as {changes['size']}")
    explicit |= changes
    final_size = _final_size(base | explicit)
    settings = {f"formats.{name}": 0 for name in FORMATS} | _default_axi(final_size)
    settings["link_width"] = least_link_width(4 * final_size)
    if base:
        settings |= _scaled(base, final_size, explicit)
    settings |= explicit
    # Widths that come with a preset or a Chip give way to the other keys. Stated ones must fit.
    stated = changes if isinstance(chip, Chip) else explicit
    plain = _validate({key: value for key, value in settings.items() if key not in _WIDTHS})
    widths = {key: settings[key] for key in _WIDTHS if key in settings}
    return _validate(settings | _fitted(plain, widths, stated))


def dump_chip(chip: Chip) -> str:
    """A chip file that reloads as ``chip``."""
    return yaml.safe_dump(chip.model_dump(), sort_keys=False)


def _preset(name: object) -> _Settings | None:
    key = str(name).strip().lower()
    key = ALIASES.get(key, key)
    return _read(PRESET_FOLDER / f"{key}.yaml") if key in PRESETS else None


def _open(chip: ChipSpec) -> tuple[_Settings, _Settings]:
    """The preset that ``chip`` starts from, and the settings that it states itself."""
    if isinstance(chip, Chip):
        return {}, _flatten(chip.model_dump())
    if isinstance(chip, str) and (preset := _preset(chip)):
        return preset, {}
    path = Path(chip)
    if str(chip) == path.stem[:40] and not path.exists():
        raise unknown("chip", str(chip), [*PRESETS, *ALIASES])
    settings = _read(path)
    if "base" not in settings:
        return {}, settings
    name = settings.pop("base")
    if not (preset := _preset(name)):
        raise InputError(f"{path}: {unknown('base', name, [*PRESETS, *ALIASES])}")
    return preset, settings


def _read(path: Path) -> _Settings:
    with settings_in(path, MAX_FILE_BYTES, "a chip file", "base: v5e") as pairs:
        _check_version(dict(pairs).get("version"))
        return _collect(pairs, [*_KEYS, "base"])


def _check_version(version: object) -> None:
    """Comes before the keys are checked, as a newer file has keys that this release lacks."""
    if str(version).isdecimal() and int(str(version)[:9]) > CHIP_FORMAT_VERSION:
        raise InputError(
            f"version {version} is a newer chip file format than this tpugen reads "
            f"({CHIP_FORMAT_VERSION}); upgrade tpugen, or pick a generation with 'base'"
        )


def _flatten(nested: Mapping[str, object]) -> _Settings:
    pairs: list[tuple[str, object]] = []
    for key, value in nested.items():
        if isinstance(value, Mapping):
            pairs += [(normal_key(f"{key}.{inner}"), v) for inner, v in value.items()]
        else:
            pairs.append((normal_key(key), value))
    return _collect(pairs, _KEYS)


def _collect(pairs: Sequence[tuple[str, object]], known: list[str]) -> _Settings:
    settings: _Settings = {}
    for key, value in pairs:
        if key in _SECTIONS:
            if value == "":
                continue
            raise InputError(f"{key} is a section; set a key in it, as {key}.{_SECTIONS[key][0]}")
        if key not in known:
            raise unknown("key", key, known)
        if settings.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {settings[key]} and as {value}")
    return settings


def _final_size(settings: _Settings) -> int:
    if "size" not in settings:
        raise InputError("size is missing; give every key, or start from a preset: 'base: v5e'")
    try:
        return TypeAdapter(Size).validate_python(settings["size"])
    except ValidationError as error:
        raise _explain(error, "size") from None


def _default_axi(size: int) -> _Settings:
    """Enough masters, each as wide as AXI allows, to move one VMEM row per cycle."""
    row_bits = 32 * size
    width = min(row_bits, 1024)
    return {"axi.data_width": width, "axi.ports": row_bits // width}


def _scaled(preset: _Settings, size: int, explicit: _Settings) -> _Settings:
    """The preset with on-chip memories in proportion to the square of ``size``."""
    row_bytes = 4 * size
    floors = {
        "vmem": min(4096 * row_bytes, 256 << 10),
        "accumulators": min(512 * row_bytes, 256 << 10),
        "smem": 16 << 10,
        "imem": 32 << 10,
        "cmem": 0,
    }
    side = Fraction(size, parse_integer(preset["size"]))
    scaled = {
        key: max(int(parse_bytes(preset.get(key, 0)) * side**2), low) for key, low in floors.items()
    }
    width = int(parse_integer(preset.get("link_width", 0)) * side)
    scaled["link_width"] = max(width, least_link_width(row_bytes))
    if "spmem" in preset:  # fewer tiles, and then less in each
        scaled |= {
            "sparse_tiles": max(int(parse_integer(preset["sparse_tiles"]) * side), 1),
            "sparse_lanes": min(parse_integer(preset["sparse_lanes"]), size),
            "spmem": max(int(parse_bytes(preset["spmem"]) * side), 64 << 10),
        }
    with contextlib.suppress(ValueError):  # a bad width is reported with the other settings
        bits = min(parse_integer(explicit.get("axi.addr_width", 64)), 64)
        scaled["hbm"] = min(parse_bytes(preset["hbm"]), 1 << max(bits, 24))
    return preset | scaled | _scaled_widths(preset, size, side)


def _scaled_widths(preset: _Settings, size: int, side: Fraction) -> _Settings:
    """A smaller chip keeps its MACs for each ALU. Up to size 8, it has the least of every width."""
    if size <= 8:
        return {key: Chip.model_fields[key].default for key in _WIDTHS}
    widths = {k: parse_integer(preset.get(k, Chip.model_fields[k].default)) for k in _WIDTHS}
    if side >= 1:
        return widths
    alus = max(int(widths["sublanes"] * widths["vector_alus"] * side), ALUS)
    widths["vector_alus"] = min(widths["vector_alus"], alus)
    subbanks = max(int(widths["vmem_subbanks"] * side), widths["mxu_ports"])
    sublanes = alus // widths["vector_alus"]
    return widths | {"sublanes": sublanes, "vmem_subbanks": subbanks, "weight_rows": 1}


def _fitted(chip: Chip, widths: _Settings, stated: _Settings) -> _Settings:
    """Each of ``widths`` that is not ``stated``, halved until it goes with all that are settled."""

    def allows(settings: _Settings) -> bool:
        with contextlib.suppress(ValidationError):
            return bool(Chip.model_validate(chip.model_dump() | settings))
        return False

    settled = {key: value for key, value in widths.items() if key in stated}
    for key in (key for key in widths if key not in stated):
        width = parse_integer(widths[key])
        while width > Chip.model_fields[key].default and not allows(settled | {key: width}):
            width //= 2
        settled[key] = width
    return settled


def _validate(settings: _Settings) -> Chip:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, inner = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[inner] = value
    try:
        return Chip.model_validate(nested)
    except ValidationError as error:
        raise _explain(error) from None


def _explain(error: ValidationError, key: str = "") -> InputError:
    first = error.errors()[0]
    key = key or ".".join(map(str, first["loc"]))
    rule = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if first["type"] == "missing":
        return InputError(f"{key} is missing; give it, or start from a preset: 'base: v5e'")
    return InputError(f"{key} {rule}, not {first['input']!r:.80}" if key else rule)
