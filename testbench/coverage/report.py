"""All three kinds of coverage, as one page."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tpugen.testbench.coverage.code import Point
from tpugen.testbench.coverage.functional import Bin


@dataclass(frozen=True)
class Coverage:
    points: Counter[Point]
    bins: Counter[Bin]

    def share(self, kind: str) -> float:
        counts = [count for point, count in self.points.items() if point.kind == kind]
        return sum(map(bool, counts)) / len(counts)


def markdown(coverage: Coverage) -> Iterable[str]:
    def tally(counts: Iterable[tuple[str, int]]) -> Mapping[str, str]:
        hit, total = Counter[str](), Counter[str]()
        for name, count in counts:
            hit.update({name: bool(count), "all": bool(count)})
            total.update([name, "all"])
        return {x: f"{hit[x]:,} of {n:,} ({hit[x] / n:.1%})" for x, n in total.items()}

    lines, toggles = (
        tally((point.module, n) for point, n in coverage.points.items() if point.kind == kind)
        for kind in ("lines", "toggles")
    )
    groups = tally((group, count) for (group, _), count in coverage.bins.items())
    yield from ("# Coverage", "", "| Plan | Cases |", "| --- | --- |")
    yield from (f"| {group} | {groups[group]} |" for group in sorted(groups))
    yield from ("", "| Module | Lines and branches | Toggles |", "| --- | --- | --- |")
    yield from (f"| {x} | {lines.get(x, '')} | {toggles[x]} |" for x in sorted(toggles))
    yield from ("", "## Not reached", "")
    yield from (f"- {group}: {name}" for (group, name), n in coverage.bins.items() if not n)
    missed = sorted(x for x, n in coverage.points.items() if not n and x.kind == "lines")
    yield from (f"- {point.module}.v, line {point.line}: {point.what}" for point in missed)
    yield ""
