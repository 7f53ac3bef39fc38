"""The arguments that several commands share."""

import re
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import DTYPES
from tpugen.arch.units import parse_integer
from tpugen.runtime.array_files import load_array, load_arrays

_NAMING = (".npz", ".pb")

ChipName = Annotated[str, Argument(metavar="CHIP", help="A preset, such as v5e, or a YAML file.")]
Size = Annotated[
    str | None,
    Option(metavar="N", help="The array's side: a power of two from 4 to 256. Default: true size."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a key of the chip.")
]
Json = Annotated[bool, Option("--json", help="Prints one JSON object, on failure too.")]
Backend = Annotated[
    str | None,
    Option(metavar="NAME", help="fast (default), verilator, icarus, model, serial or pynq."),
]
Inputs = Annotated[
    list[str] | None,
    Option("--input", "-i", metavar="NAME=X.npy", help="Or an .npz or a .pb, which needs no name."),
]
MaxCycles = Annotated[int | None, Option(metavar="N", help="Aborts a program that runs longer.")]
Dtypes = Annotated[
    str | None,
    Option("--dtype", metavar="A[,B]", help=f"The operands' types: {', '.join(DTYPES)}."),
]
Precision = Annotated[
    str | None, Option(metavar="NAME", help="With highest, a model's products keep all of fp32.")
]
DumpFolder = Annotated[
    Path | None, Option("--dump", metavar="DIR", help="Writes each stage of compiling a model.")
]
Throttle = Annotated[bool, Option("--throttle", help="Holds HBM to the chip's hbm_gbps.")]
Energy = Annotated[bool, Option("--energy", help="Adds the joules, and where they go.")]
EnergyTable = Annotated[
    Path | None, Option("--energy-table", metavar="FILE", help="The same, by your own figures.")
]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")]
ClockGates = Annotated[
    bool, Option("--clock-gates", help="Stops the clocks of idle cells and lanes, for an ASIC.")
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options as one parameter. Typer sees the fields."""
    parameters = signature(command).parameters.values()
    groups: dict[str, Any] = {
        x.name: x.annotation for x in parameters if is_dataclass(x.annotation)
    }
    members = {name: signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        command(**given)

    listed = (y for x in parameters for y in members.get(x.name, {x.name: x}).values())
    vars(flat)["__signature__"] = Signature([x.replace(kind=x.KEYWORD_ONLY) for x in listed])
    return flat


def pairs(option: str, texts: list[str] | None, form: str) -> dict[str, str]:
    """The ``NAME=VALUE`` arguments of a repeated option."""
    found: dict[str, str] = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} takes {form}, not {text!r}")
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} twice, as {found[name]} and as {value}")
    return found


def load_inputs(inputs: list[str] | None) -> dict[str, np.ndarray]:
    """A file that names its arrays needs no name in front."""
    whole = [x for x in inputs or [] if "=" not in x and x.strip().lower().endswith(_NAMING)]
    files = pairs("--input", [x for x in inputs or [] if x not in whole], "NAME=X.npy or X.npz")
    arrays = {name: _load_one(name, Path(path)) for name, path in files.items()}
    for path in dict.fromkeys(x.strip() for x in whole):
        for name, array in load_arrays(Path(path)).items():
            if not name:
                raise InputError(f"the tensor in {path} has no name; give it as NAME={path}")
            if arrays.setdefault(name, array) is not array:
                raise InputError(f"--input gives {name} twice, once in {path}")
    return arrays


def _load_one(name: str, path: Path) -> np.ndarray:
    if path.suffix.lower() not in _NAMING:
        return load_array(path)
    arrays = load_arrays(path)
    if name not in arrays and len(arrays) != 1:
        raise unknown(f"array in {path}", name, arrays)
    return arrays[name] if name in arrays else arrays.popitem()[1]


def matmul_shape(option: str, text: str) -> tuple[int, int, int]:
    parts = re.split(r"\s*[x\u00d7,*]\s*", text.strip().lower())
    if len(parts) != 3 or not all(re.fullmatch(r"[0-9]{1,30}", part) for part in parts):
        raise InputError(f"{option} takes MxKxN, such as 64x64x64, not {text!r}")
    m, k, n = map(int, parts)
    return m, k, n


def resolve(chip: str, size: str | None, settings: list[str] | None) -> Chip:
    side = None
    if size is not None and size.strip().lower() != "full":
        try:
            side = parse_integer(size)
        except ValueError:
            raise InputError(f"--size takes a number or 'full', not {size!r}") from None
    return load_chip(chip, side, pairs("--set", settings, "KEY=VALUE"))
