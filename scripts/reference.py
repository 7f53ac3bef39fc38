"""Writes the manual's reference tables from the declarations in ``tpugen.arch`` and the RTL.

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->`` in a page under docs/.
"""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import fill

from amaranth import Shape
from amaranth.lib import data, wiring
from pydantic import BaseModel

from tpugen import rtl
from tpugen.arch.address_map import Space
from tpugen.arch.chip import Axi, Chip, Rule
from tpugen.arch.chip_file import PRESETS, load_chip
from tpugen.arch.commands import COMMANDS, Operand, Queue
from tpugen.arch.documented import Documented
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.generations import DIFFERENCES, LEGEND, comparison
from tpugen.arch.ici import REMOTE_FIELDS, TRAILER_FIELDS
from tpugen.arch.isa import FIELDS, INSTRUCTIONS
from tpugen.arch.options import Option
from tpugen.arch.packed import PACKED_TYPES
from tpugen.arch.registers import (
    COUNTERS,
    ICI_REGISTERS,
    OPTIONS,
    REGISTERS,
    SPARSE_REGISTERS,
    Register,
)
from tpugen.arch.sparse import ROLES
from tpugen.arch.vector import Bundle, Cross, Op, Packing, Source, field_widths
from tpugen.rtl.common import manual
from tpugen.rtl.common.sharing import unbuilt
from tpugen.rtl.engine import engine_port

_Rows = Iterable[Sequence[object]]


def _code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _codes(members: Iterable[Documented]) -> _Rows:
    return [
        ("Code", "Name", "Meaning"),
        *((int(m), f"`{m.name.lower()}`", m.meaning) for m in members),
    ]


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[Sequence[object]]:
    for name, field in model.model_fields.items():
        if field.annotation is Axi:
            yield from _keys(Axi, "axi.")
            continue
        rules = [
            rule.func.text
            for rule in field.metadata
            if isinstance(getattr(rule, "func", None), Rule)
        ]
        key = f"`{prefix}{name}{'.FORMAT' * (name == 'formats')}`"
        yield key, "".join(rules), "" if field.is_required() else field.default, field.description


def _bits(position: int, width: int) -> str:
    return f"{position + width - 1}:{position}" if width > 1 else str(position)


def _bundle_fields() -> Iterator[Sequence[object]]:
    """A slot's own fields are given once, from the slot's first bit."""
    position, described = 0, []
    for name, width in field_widths(Bundle).items():
        parts = ""
        if isinstance(width, dict):
            parts = ", ".join(f"`{part}` ({bits})" for part, bits in width.items())
            parts, described = "" if parts in described else f": {parts}", [*described, parts]
            width = sum(width.values())
        yield f"`{name}`{parts}", _bits(position, width)
        position += width


def _registers(registers: Iterable[Register]) -> Iterator[Sequence[object]]:
    yield "Address", "Name", "Words", "Access", "Fields", "Meaning"
    for r in registers:
        fields = ", ".join(f"`{name}` {_bits(*at)}" for name, at in r.fields.items())
        yield f"`{r.address:#05x}`", f"`{r.name}`", r.words, r.access, fields, r.summary


def _carries(member: wiring.Member) -> str:
    if member.is_signature:
        inner = member.signature.members
        return f"a stream of {_carries(inner['payload'])}" if "payload" in inner else _code(inner)
    layout = data.Layout.cast(member.shape) if isinstance(member.shape, type) else member.shape  # pyright: ignore
    if isinstance(layout, data.StructLayout):
        return _code(name for name, field in layout if field.width)
    return "a bit" if Shape.cast(layout).width == 1 else "bits"


def _ports(kind: type, signature: wiring.Signature) -> _Rows:
    rows: list[Sequence[object]] = [("Port", "Way", "Carries", "Meaning")]
    for name, member in signature.members.items():
        label = f"`{name}{'[]' * len(member.dimensions)}`"
        rows.append((label, member.flow.value, _carries(member), manual.meaning(kind, name)))
    return rows


def _port_tables() -> dict[str, _Rows]:
    chips = dict.fromkeys(("mxu", "vpu", "scalar", "dispatcher", "dma"), "v1")
    chips |= {"sparsecore": "v4", "ici_link": "v5e", "ici": "v5e"}
    blocks = {name: unbuilt(rtl.block(name, chip, 4)) for name, chip in chips.items()}
    engine = engine_port(data.ArrayLayout(1, 2))
    buses = {"read": rtl.read_port(16), "write": rtl.write_port(16), "engine": engine}
    tables = {name: _ports(type(block), block.signature) for name, block in blocks.items()}
    tables |= {name: _ports(bus.interface, bus) for name, bus in buses.items()}
    return {f"{name}_ports": rows for name, rows in tables.items()}


def _tables() -> dict[str, _Rows]:
    custom = [i for i in INSTRUCTIONS.values() if i.summary]
    fields = sorted({name for instruction in custom for name in instruction.fields})
    return {
        "keys": [("Key", "Range", "Default", "Meaning"), *_keys(Chip)],
        "generations": comparison([load_chip(name) for name in PRESETS]),
        "address_map": [("Memory", "Base"), *((s.name, f"`{s.base:#011_x}`") for s in Space)],
        "instructions": [
            ("Syntax", "Fixed bits", "Effect"),
            *(
                (
                    _code([re.sub("[{}]", "", f"{i.name} {i.syntax}").strip()]),
                    f"`{i.match:#010x}`",
                    i.summary,
                )
                for i in custom
            ),
        ],
        "fields": [("Field", "Bits"), *((f"`{n}`", _bits(*FIELDS[n].pieces[0])) for n in fields)],
        "commands": [
            ("Command", "Queues", "From", "To", "Operands"),
            *(
                (
                    f"`{c.name}`",
                    _code(queue.name.lower() for queue in c.queues),
                    *(", ".join(s.name for s in spaces) for spaces in (c.sources, c.destinations)),
                    _code(operand.name.lower() for operand in sorted(c.operands)),
                )
                for c in COMMANDS.values()
            ),
        ],
        "bundle": [("Field", "Bits"), *_bundle_fields()],
        "ops": [
            ("Code", "Name", "ALUs", "Meaning"),
            *(
                (int(op), f"`{op.name.lower()}`", ", ".join(map(str, op.alus)), op.meaning)
                for op in Op
            ),
        ],
        **_port_tables(),
        "packed_types": [
            ("Code", "Name", "Bits", "Lines in a header", "A weight is"),
            *((x.code, f"`{x.name}`", x.bits, x.header, x.meaning) for x in PACKED_TYPES.values()),
        ],
        "cross_modes": _codes(Cross),
        "registers": list(_registers([*REGISTERS.values(), OPTIONS])),
        "sparse_registers": list(_registers(SPARSE_REGISTERS.values())),
        "ici_registers": list(_registers(ICI_REGISTERS.values())),
        "remote_fields": [
            ("Field", "Bits"),
            *((f"`{n}`", _bits(*at)) for n, at in REMOTE_FIELDS.items()),
        ],
        "trailer": [
            ("Field", "Width", "Meaning"),
            *((f"`{n}`", *row) for n, row in TRAILER_FIELDS.items()),
        ],
        "sparse_operands": [
            ("Value", "Operands", "Meaning"),
            *((f"`{name}`", _code(role.operands), role.meaning) for name, role in ROLES.items()),
        ],
        "counters": [
            ("Address", "Name", "Meaning"),
            *(
                (f"`{c.address:#05x}`", f"`{c.name}`", c.summary)
                for c in sorted(COUNTERS.values(), key=lambda c: c.address)
            ),
        ],
        **{
            f"{kind.__name__.lower()}s": _codes(kind)
            for kind in (Queue, Operand, Cause, Unit, Stall, Source, Packing, Option)
        },
    }


def _markdown(rows: _Rows) -> str:
    heading, *body = rows
    lines = (" | ".join(map(str, row)) for row in (heading, ["---"] * len(heading), *body))
    return "".join(f"| {line} |\n" for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is out of date")
    check, stale = parser.parse_args().check, []
    texts = {name: _markdown(rows) for name, rows in _tables().items()}
    texts["generations"] += f"\n{fill(LEGEND, 100)}\n"
    texts["differences"] = "".join(
        f"{fill(line, 100, initial_indent='- ', subsequent_indent='  ')}\n" for line in DIFFERENCES
    )
    for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md")):
        old = page.read_text(encoding="utf-8")
        new = re.sub(
            r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)",
            lambda match: match[1] + texts[match[2]] + match[3],
            old,
            flags=re.DOTALL,
        )
        if new != old and check:
            stale.append(page.name)
        elif new != old:
            page.write_text(new, encoding="utf-8")
    if stale:
        print(f"out of date: {', '.join(stale)}; run `make docs`", file=sys.stderr)
    return bool(stale)


if __name__ == "__main__":
    sys.exit(main())
