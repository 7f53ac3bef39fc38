"""The manual's links lead somewhere, its pictures are of real runs, and its figures agree."""

import importlib
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
timing = SimpleNamespace(**runpy.run_path(ROOT / "scripts" / "timing_diagrams.py"))


def read(path):
    return path.read_text(encoding="utf-8")


def links(page):
    """Each one's file, and its anchor if it has one."""
    found = re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read(page))
    return [((page.parent / (target or page.name)).resolve(), anchor) for target, anchor in found]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", read(page))
    named = re.findall(r'<a name="([\w-]+)">', read(page))
    return [*named, *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles)]


def test_links_lead_somewhere():
    for page in [README, *DOCS]:
        for target, anchor in links(page):
            assert target.is_file(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {target.name}#{anchor}"


def test_every_page_is_within_two_links_of_the_readme():
    near = {target for target, _ in links(README) if target.suffix == ".md"}
    reached = near | {target for page in near for target, _ in links(page)}
    assert not {page.resolve() for page in DOCS} - reached


def test_the_readmes_figures_are_those_of_the_benchmarks():
    def numbers(text):
        return set(re.findall(r"\d+(?:[.,]\d+)*%?", text))

    headlines = re.search(r"(?m)^\|.*\[Measured\].*\n(\|.*\n)+", read(README))[0]
    assert not numbers(headlines) - numbers(read(ROOT / "docs" / "benchmarks.md"))


@pytest.mark.parametrize("diagram", list(timing.diagrams()), ids=lambda diagram: diagram.name)
def test_a_timing_diagram_is_what_its_example_does(diagram):
    assert timing.draw(diagram) == read(diagram.path), "run `make docs`"


@pytest.mark.parametrize("config", ["v5e-8"])
def test_the_readmes_picture_is_what_its_run_gives(config, monkeypatch):
    for folder in ("examples", "scripts"):
        monkeypatch.syspath_prepend(ROOT / folder)
    picture = importlib.import_module("run_picture")
    assert picture.draw(picture.run()) == read(picture.PICTURE), "run `make docs`"
