"""What users of a release can come to depend on, as lines of text.

A later release keeps its promises if it has every line of an earlier one. So each line states one
fact that no compatible change can alter.
"""

import contextlib
import inspect
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

import tpugen
from tpugen.cli import main
from tpugen.cli.app import app

ROOT = Path(__file__).parents[1]
PRESETS = ("v1", "v2", "v3", "v4", "v5e", "v5p", "v6e", "v7")
_MODULES = ("tpugen", "tpugen.lang", "tpugen.ops", "tpugen.onnx_backend", "tpugen.testbench")
_MODULES += ("tpugen.rtl", "tpugen.jax", "tpugen.torch", "tpugen.llm", "tpugen.litex")
_OPERATORS = re.compile(r"__(r?(add|sub|mul|truediv|and|or|xor|[lr]shift)|[lg][te]|[gs]etitem)__")
_SPECIAL = ("__neg__", "__abs__", "__invert__", "__len__", "__enter__")

# Between them they have every kind of port: links, several cores, SparseCores and wide rows.
_EXPORTS = ("v1 --size 4", "v5e --size 4", "v5e", "v7", "chips/two-ports.yaml")
_EXPORTS += ("chips/ulx3s.yaml --block board",)
_SMALL = "v1 --size 4"
_JSON_COMMANDS = (
    "info",
    "info v4",
    "info nothing",
    f"generate {_SMALL} -o OUT",
    f"matmul {_SMALL} --random 5x6x7 --check",
    "run v5e --size 4 model/model.onnx -i image=model/image.npy",
    f"compile {_SMALL} --matmul 5x6x7 -o OUT",
    f"exec {_SMALL} bundles/matmul",
    "estimate v5e --size 8 --matmul 64x64x64",
    "estimate v5e,b200 model/config.json --figures published",
    "sweep v5e --size 8 --matmul 64x64x64 --over mxus=1,2 -o OUT.csv",
    f"synth {_SMALL} --block smem --target generic",
    "plan v4 4x4x4",
    "tools ccache",
)
# The keys under these are data, not promises: a design's blocks, and what a cache holds.
_KEYED_BY_DATA = (".blocks", ".cache.kinds")


def command(line: str, scratch: Path) -> dict[str, Any]:
    """The JSON of a command line, in which ``OUT`` stands for a place in ``scratch``."""
    words = [word.replace("OUT", str(scratch / "out")) for word in line.split()]
    with contextlib.redirect_stdout(printed := io.StringIO()):
        main([*words, "--json"])
    return json.loads(printed.getvalue())


def names() -> Iterator[str]:
    """The public functions and classes, their members, and the arguments of each."""
    for path in _MODULES:
        module = getattr(tpugen, path.rpartition(".")[2], None) or import_module(path)
        for name in module.__all__:
            yield from _described(f"{path}.{name}", getattr(module, name))


def _described(name: str, item: Any) -> Iterator[str]:
    yield name
    if isinstance(item, Enum):
        yield f"{name} is {item.value}"
    elif inspect.isclass(item):
        yield from (
            f"{name} is a {x.__name__}" for x in item.__mro__[1:] if issubclass(x, Exception)
        )
        for member in _members(item):
            yield from _described(f"{name}.{member}", getattr(item, member, None))
        if inspect.isfunction(vars(item).get("__init__")):
            yield from _arguments(name, item)
    elif inspect.isfunction(item) or inspect.ismethod(item):
        yield from _arguments(name, item)


def _members(kind: type) -> list[str]:
    ours = [x for x in kind.__mro__ if x.__module__.startswith("tpugen")]
    found = {name for x in ours for name in (*vars(x), *inspect.get_annotations(x))}
    found |= {x.name for x in fields(kind)} if is_dataclass(kind) else set()
    found |= set(getattr(kind, "__members__", ()))
    return [x for x in found if not x.startswith("_") or _OPERATORS.fullmatch(x) or x in _SPECIAL]


def _arguments(name: str, function: Callable[..., Any]) -> Iterator[str]:
    parameters = inspect.signature(function).parameters.values()
    needed = 0
    for place, x in enumerate(parameters):
        if x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            yield f"{name} takes any {x.kind.description} arguments"
            continue
        yield f"{name} takes {x.name}" + f" in place {place}" * (x.kind is not x.KEYWORD_ONLY)
        if x.default is x.empty:
            needed += 1
        elif isinstance(x.default, bool | int | float | str | tuple | None):
            yield f"{name} has the default {x.name}={x.default!r}"
    yield f"{name} needs {needed} arguments"


def flags() -> Iterator[str]:
    """The commands with their arguments and options, and make's targets."""
    group: Any = typer.main.get_command(app)
    for name, each in group.commands.items():
        arguments = [x for x in each.params if x.param_type_name == "argument"]
        yield f"tpugen {name} needs {sum(x.required for x in each.params)} arguments"
        yield from (f"tpugen {name} takes {x.name} in place {n}" for n, x in enumerate(arguments))
        for option in (x for x in each.params if x not in arguments):
            value = "" if option.is_flag else " VALUE" + "..." * option.multiple
            yield from (
                f"tpugen {name} {x}{value}, by default {option.default}" for x in option.opts
            )
    makefile = (Path(tpugen.__file__).parents[1] / "Makefile").read_text()
    yield from (f"make {target}" for target in re.findall(r"(?m)^(\w+):", makefile))


def json_keys() -> Iterator[str]:
    """Each key that the commands print, by its path. They run in a corpus's folder."""
    for line in _JSON_COMMANDS:
        with TemporaryDirectory() as scratch:
            yield from (f"{line}: {key}" for key in _keys(command(line, Path(scratch))))


def _keys(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            place = f"{path}.{'*' if path in _KEYED_BY_DATA else key}"
            yield place
            yield from _keys(inner, place)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")


def hardware() -> Iterator[str]:
    """The ports of the top, and the header's registers. They run in a corpus's folder.

    Hardware round the chip leaves a new input floating, so the count of ports is a fact too.
    """
    for chip in _EXPORTS:
        with TemporaryDirectory() as scratch:
            top = command(f"generate {chip} -o OUT", Path(scratch))["top"]
            verilog, header = (Path(scratch, "out", x).read_text() for x in (f"{top}.v", "tpu.h"))
        ports = re.findall(r"(?m)^ +(input|output) (?:wire|reg) ((?:\[\d+:0\] )?\w+)", verilog)
        yield f"{chip}: {top} has {len(ports)} ports"
        yield from (f"{chip}: {way} {port}" for way, port in ports)
        macros = re.findall(r"(?m)^#define (\w+(?: 0x\w+|\(.*\)))", header)
        yield from (f"{chip}: {x}" for x in macros if not x.startswith("TPU_ISA_VERSION"))


def hashes() -> Iterator[str]:
    """Of each preset at each size, and of the chip files in a corpus's folder."""
    for name in PRESETS:
        for size in (4, 8, 16, 32, 64, 128, 256):
            yield f"{name} at size {size}: {tpugen.load_chip(name, size).config_hash:#010x}"
    for path in Path("chips").glob("*.yaml"):
        yield f"{path.name}: {tpugen.load_chip(path).config_hash:#010x}"


FACTS = {x.__name__: x for x in (names, flags, json_keys, hardware, hashes)}
