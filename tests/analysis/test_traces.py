"""Traces and reports of runs on the RTL."""

import json
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pytest

from tpugen import (
    Device,
    InputError,
    Pod,
    SimulatedHbm,
    lang,
    load_chip,
    ops,
    save_report,
    save_trace,
)
from tpugen.arch.ici import link_name
from tpugen.cli import main

HOSTILE = '</title><script>document.title="run"</script><img src=x onerror="alert(1)">&"\\'


def busy_cycles(path):
    """By process and thread. The file must keep the format's rules, and no slices overlap."""
    names, slices = {}, defaultdict(list)
    for event in json.loads(path.read_text())["traceEvents"]:
        assert {type(event[key]) for key in ("pid", "tid")} == {int}
        if event["ph"] == "M":
            names[event["name"], event["tid"]] = event["args"]["name"]
            continue
        assert event["ph"] == "X" and event["name"] and event["ts"] >= 0 and event["dur"] > 0
        track = names["process_name", event["pid"]], names["thread_name", event["tid"]]
        slices[track].append([round(1000 * event[key]) for key in ("ts", "dur")])
    assert all(sum(a) <= b[0] for spans in slices.values() for a, b in pairwise(spans))
    return Counter({track: sum(length for _, length in x) for track, x in slices.items()})


def lookup_and_multiply(chip, hbm=None):
    p = lang.ProgramBuilder(chip)
    p.label("lookup")
    ids = p.constant(np.arange(40, dtype=np.int32))
    rows = ops.embedding_bag(p, p.constant(np.ones((40, 8), np.float32)), ids, ids)
    p.label(HOSTILE)
    ops.matmul(
        p, rows, p.constant(np.ones((8, 50), np.float32)), p.output("y", "float32", (40, 50))
    )
    (device := Device(chip, hbm=hbm, trace=True)).execute(p.build())
    return device


@pytest.mark.parametrize("config", ["two-ports"])
def test_busy_times_add_up_to_the_counters(chip, rough_hbm, tmp_path):
    save_trace(device := lookup_and_multiply(chip, rough_hbm), path := tmp_path / "trace.json")
    busy, stats = busy_cycles(path), device.stats
    for core, counters in enumerate(stats.core_counters):
        for name in (queue.name.lower() for queue in chip.queues):
            assert busy[f"core {core}", name] == counters[f"{name}_busy"]
    places = np.ndindex(chip.sparsecores, chip.sparse_tiles)
    tiles = [busy[f"SparseCore {n}", f"tile {tile}"] for n, tile in places]
    assert tiles == [tile["busy"] for tile in stats.tile_counters] and all(tiles)
    assert stats.cycles - 20 <= busy["chip", "kernels"] <= stats.cycles
    names = {event["name"] for event in json.loads(path.read_text())["traceEvents"]}
    assert {"lookup: embedding", f"{HOSTILE}: matmul"} <= names
    stalls = sum(causes.total() for causes in device._timelines[0].stalls.values())
    assert stalls == sum(
        n for key, n in stats.counters.items() if key.endswith(("_waiting", "_stalled"))
    )


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_pod_has_tracks_for_its_links_and_is_bound_by_them(chip, tmp_path):
    (pod := Pod(chip, 2, trace=True)).all_reduce(np.ones((2, 8192), np.float32))
    save_trace(pod, tmp_path / "trace.json")
    busy = busy_cycles(tmp_path / "trace.json")
    for number, stats in enumerate(pod.stats.chips):
        flits = [busy[f"chip {number}, links", link_name(link)] for link in range(chip.links)]
        assert flits == [link["flits"] for link in stats.link_counters] and flits[0] > 2000
    save_report(pod, tmp_path / "report.html")
    assert "Limited by the links" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("config", ["v1-4"])
def test_the_verdict_follows_the_bandwidth(chip, tmp_path):
    slow, a = load_chip(chip, overrides={"hbm_gbps": 0.3}), np.ones((32, 32), int)
    for throttle, bound in ((False, "the MXUs"), (True, "HBM")):
        (device := Device(slow, hbm=SimulatedHbm(throttle=throttle), trace=True)).matmul(a, a)
        save_report(device, tmp_path / "report.html")
        assert f"Limited by {bound}" in (tmp_path / "report.html").read_text()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text)


def check_page(text):
    page = Page(text)
    assert (page.tags["svg"], page.tags["circle"], page.tags["script"]) == (5, 1, 0)
    assert not page.attributes & {"src", "href", "onerror"}
    assert page.texts.count(HOSTILE) == 2 and not re.search(r"\b(nan|inf)\b", text)


@pytest.mark.parametrize("config", ["two-ports"])
def test_a_report_stands_alone_and_names_stay_text(chip, tmp_path):
    save_report(lookup_and_multiply(chip), tmp_path / "report.html")
    check_page((tmp_path / "report.html").read_text())


@pytest.mark.regress
@pytest.mark.parametrize("config", ["two-ports"])
def test_a_browser_builds_the_same_page(chip, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert browser, "install Chromium"
    save_report(lookup_and_multiply(chip), path := tmp_path / "report.html")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = [browser, *options, f"--user-data-dir={tmp_path}", path.as_uri()]
    check_page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.mark.parametrize("config", ["v1-4"])
def test_the_command_line_writes_both(config, tmp_path, capsys):
    line = ["matmul", "v1", "--size", "4", "--random", "9x9x9"]
    line += ["--trace", str(tmp_path / "t.json"), "--report", str(tmp_path / "r.html")]
    assert main([*line, "--backend", "model"]) == 2 and "needs the fast" in capsys.readouterr().err
    assert main(line) == 0
    assert busy_cycles(tmp_path / "t.json")["core 0", "matmul"] and (tmp_path / "r.html").exists()


def test_an_untraced_device_is_refused(tmp_path):
    with pytest.raises(InputError, match="trace=True"):
        save_trace(Device("v1", 4), tmp_path / "trace.json")


@pytest.mark.parametrize("config", ["v1-4"])
def test_a_runs_energy_is_in_its_json_and_its_report(ask, chip, tmp_path):
    line = "matmul v1 --size 4 --random 16x16x16"
    plain = ask(f"{line} --energy --report report.html")
    assert plain["energy_joules"] == pytest.approx(sum(plain["energy_by_part"].values()))
    assert "% of the joules" in (tmp_path / "report.html").read_text()
    free = ask(f"{line} --energy-table work.yaml", yaml="byte.hbm: 0")["energy_by_part"]
    assert plain["energy_by_part"]["HBM"] > 0 and free == plain["energy_by_part"] | {"HBM": 0}
    assert "energy_joules" not in ask(line)
    assert "does not count" in ask(f"{line} --energy --backend model", 2)["error"]["message"]
