"""What commands print."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.runtime.stats import Layer

JSON_SCHEMA_VERSION = 1


def print_json(
    chip: Chip | None = None, *, tools: Mapping[str, str] | None = None, **fields: Any
) -> None:
    versions = {name: metadata.version(name) for name in ("tpugen", "amaranth")}
    report = {"schema_version": JSON_SCHEMA_VERSION, "ok": True, **fields}
    if chip:
        report["chip"] = chip.model_dump()
    print(json.dumps(report | {"tools": versions | dict(tools or {})}))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, which survive a pipe and a narrow terminal."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def shown(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def in_units(amount: float, unit: str) -> str:
    scales = {"": 1, "m": 1e3, "u": 1e6, "n": 1e9}
    prefix = next((name for name, scale in scales.items() if amount * scale >= 1), "n")
    return f"{amount * scales[prefix]:,.4g} {prefix}{unit}"


def shares_of(parts: Mapping[str, float], unit: str) -> str:
    """Their sum, and then each, the largest first."""
    total, order = sum(parts.values()), sorted(parts, key=lambda name: -parts[name])
    shares = ", ".join(f"{name} {parts[name] / (total or 1):.0%}" for name in order)
    return f"{in_units(total, unit)} ({shares})"


def print_layers(layers: Sequence[Layer]) -> None:
    total = sum(layer.cycles for layer in layers)
    print(f"{'cycles':>12} {'share':>6} {'MXU':>7} {'HBM bytes':>14}  {'limit':8} layer")
    for x in layers:
        figures = f"{x.cycles:12,} {x.cycles / total:6.1%} {x.mxu_utilization:7.1%}"
        print(f"{figures} {x.hbm_bytes:14,}  {x.limit:8} {shown(x.name)}")
    print()
