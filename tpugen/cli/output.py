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


def print_layers(layers: Sequence[Layer]) -> None:
    total = sum(layer.cycles for layer in layers)
    print(f"{'cycles':>12} {'share':>6} {'MXU':>7} {'HBM bytes':>14}  {'limit':8} layer")
    for x in layers:
        name = x.name if x.name.isprintable() else ascii(x.name)
        figures = f"{x.cycles:12,} {x.cycles / total:6.1%} {x.mxu_utilization:7.1%}"
        print(f"{figures} {x.hbm_bytes:14,}  {x.limit:8} {name}")
    print()
