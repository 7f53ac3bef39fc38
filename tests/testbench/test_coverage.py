"""The coverage report goes to build/coverage/report.md."""

from collections import Counter
from pathlib import Path

import pytest

from tpugen.arch.commands import COMMANDS
from tpugen.testbench.coverage.code import LINES, TOGGLES, Point
from tpugen.testbench.coverage.report import Coverage
from tpugen.testbench.coverage.run import covered_chip, measure_coverage
from tpugen.testbench.coverage.waivers import Waiver
from tpugen.testbench.programs.generator import random_program

TARGETS = {LINES: 0.98, TOGGLES: 0.90}


@pytest.mark.regress
def test_coverage(seed, record_property):
    coverage = measure_coverage(seed, Path("build", "coverage"))
    for kind in TARGETS:
        record_property(kind, coverage.share(kind, waivers=True))
        record_property(f"{kind}_without_waivers", coverage.share(kind, waivers=False))
    assert not [name for name, count in coverage.bins.items() if not count]
    assert not list(coverage.wrong_waivers())
    for kind, target in TARGETS.items():
        assert coverage.share(kind, waivers=True) >= target, kind


def test_random_programs_draw_every_command():
    programs = (random_program(covered_chip(), seed, ring=1) for seed in range(4))
    assert {draft.command.name for x in programs for draft in x.drafts} == COMMANDS.keys()


def test_a_waiver_must_match_and_must_not_cover_a_hit():
    points = {Point(TOGGLES, "queue", "head.pc", bit, "rise"): bit == 2 for bit in range(5)}
    points[Point(LINES, "queue", "x = a ? <here>b : c;", 7, "cond_then")] = False

    def coverage(*patterns):
        return Coverage(points, Counter(), [Waiver("constant", "Why.", x) for x in patterns])

    sound = coverage(r"queue head\.pc 0-1", r"q.* \w+\.pc 4", r"queue cond_then in a \? <here>")
    assert not list(sound.wrong_waivers())
    assert [sound.share(TOGGLES, waivers=x) for x in (False, True)] == [1 / 5, 1 / 2]
    hit, *idle = coverage("queue head.pc 1-", "queue head", "queue if in a").wrong_waivers()
    assert "were hit" in hit and ["matches nothing" in x for x in idle] == [True, True]
