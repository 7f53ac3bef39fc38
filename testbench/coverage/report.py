"""All three kinds of coverage, as one page."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tpugen.testbench.coverage.code import LINES, TOGGLES, Point
from tpugen.testbench.coverage.functional import Bin
from tpugen.testbench.coverage.waivers import Waiver, waived_points


class Coverage:
    """``points`` says whether each was hit. ``waived`` has the points of each waiver."""

    def __init__(
        self, points: Mapping[Point, bool], bins: Counter[Bin], waivers: Sequence[Waiver]
    ) -> None:
        self.points, self.bins, self.waived = points, bins, waived_points(waivers, points)

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(waiver.category for waiver in self.waived))

    def left(self, categories: Collection[str]) -> dict[Point, bool]:
        """The points that no waiver of these ``categories`` covers."""
        gone = {x for w, points in self.waived.items() if w.category in categories for x in points}
        return {point: hit for point, hit in self.points.items() if point not in gone}

    def share(self, kind: str, *, waivers: bool) -> float:
        left = self.left(self.categories if waivers else ())
        hits = [hit for point, hit in left.items() if point.kind == kind]
        return sum(hits) / len(hits)

    def wrong_waivers(self) -> Iterator[str]:
        """A complaint about each that matches nothing, or covers a point that was hit."""
        for waiver, points in self.waived.items():
            if not points:
                yield f"'{waiver.pattern}' matches nothing"
            elif hit := [point for point in points if self.points[point]]:
                yield f"'{waiver.pattern}' covers {len(hit)} points that were hit, such as {hit[0]}"


def _tally(hits: Iterable[tuple[str, bool]]) -> dict[str, str]:
    hit, total = Counter[str](), Counter[str]()
    for name, was_hit in hits:
        for key in (name, "all"):
            hit[key] += was_hit
            total[key] += 1
    return {x: f"{hit[x]:,} of {n:,} ({hit[x] / n:.2%})" for x, n in total.items()}


def _by_module(points: Mapping[Point, bool]) -> list[dict[str, str]]:
    return [
        _tally((point.module, hit) for point, hit in points.items() if point.kind == kind)
        for kind in (LINES, TOGGLES)
    ]


def _table(*titles: str) -> list[str]:
    return ["", f"| {' | '.join(titles)} |", "|" + " --- |" * len(titles)]


def markdown(coverage: Coverage) -> Iterable[str]:
    categories, left = coverage.categories, coverage.left(coverage.categories)
    yield from ("# Coverage", *_table("Waivers", "Lines and branches", "Toggles"))
    for count in range(len(categories) + 1):
        lines, toggles = _by_module(coverage.left(categories[:count]))
        applied = " and ".join(categories[:count]) or "none"
        yield f"| {applied} | {lines['all']} | {toggles['all']} |"
    groups = _tally((group, bool(count)) for (group, _), count in coverage.bins.items())
    yield from _table("Plan", "Cases")
    yield from (f"| {group} | {groups[group]} |" for group in sorted(groups))

    yield from ("", "## Waivers", "", "The reasons are model-labelled.")
    yield from _table("Category", "Reason", "Lines and branches", "Toggles")
    reasons: dict[tuple[str, str], set[Point]] = {}
    for waiver, points in coverage.waived.items():
        reasons.setdefault((waiver.category, waiver.reason), set()).update(points)
    for (category, reason), points in reasons.items():
        kinds = Counter(point.kind for point in points)
        yield f"| {category} | {reason} | {kinds[LINES]:,} | {kinds[TOGGLES]:,} |"

    lines, toggles = _by_module(left)
    yield from (
        "",
        "## By module, with the waivers",
        *_table("Module", "Lines and branches", "Toggles"),
    )
    yield from (f"| {x} | {lines.get(x, '')} | {toggles[x]} |" for x in sorted(toggles))
    yield from ("", "## Neither reached nor waived", "")
    yield from (f"- {group}: {name}" for (group, name), n in coverage.bins.items() if not n)
    missed = [x for x, hit in left.items() if not hit and x.kind == LINES]
    for point in sorted(missed, key=lambda x: (x.module, x.place)):
        yield f"- {point.module}, line {point.place}, {point.what}: `{point.name}`"
    yield ""
