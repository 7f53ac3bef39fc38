"""Topologies, routes and the planner."""

import json
from collections import deque

import numpy as np
import pytest

from tpugen import InputError, MismatchError, load_chip, load_plan, plan_slice
from tpugen.arch.cost import collective_cycles
from tpugen.arch.optics import OpticalSwitch
from tpugen.arch.routing import SECOND_CHANNEL, check_routes, routing_tables, total_distance
from tpugen.arch.topology import UNPLUGGED, Topology

SHAPES = {
    "torus": ["2x1", "5", "2x2", "3x4", "6x6", "2x2x2", "3x4x5"],
    "mesh": ["4", "3x3", "2x3x4"],
    "twisted": ["2x4", "6x3", "2x2x4", "3x6x6", "4x8x4"],
}
SMALL_CUBES = load_chip("v4", 4, {"cube": 2, "max_pod": "4x4x4"})


def distances(neighbours, start):
    found, queue = {start: 0}, deque([start])
    while queue:
        chip = queue.popleft()
        for other in set(neighbours[chip].tolist()) - {UNPLUGGED, *found}:
            found[other] = found[chip] + 1
            queue.append(other)
    return found


@pytest.mark.parametrize(
    ("kind", "shape"), [(k, s) for k, shapes in SHAPES.items() for s in shapes]
)
def test_routes_are_shortest_and_take_the_axes_in_order(kind, shape):
    topology = Topology(shape, kind)
    neighbours, tables, total = topology.neighbours, routing_tables(topology), 0
    check_routes(neighbours, tables)
    for chip, link in np.argwhere(neighbours != UNPLUGGED):
        assert neighbours[neighbours[chip, link], link ^ 1] == chip
    for source in range(topology.chips):
        for destination, distance in distances(neighbours, source).items():
            chip, links = source, []
            while chip != destination:
                links.append(tables[chip, destination] % SECOND_CHANNEL)
                chip = neighbours[chip, links[-1]]
            assert len(links) == distance and links == sorted(links)
            total += distance
    assert total == total_distance(topology)


@pytest.mark.parametrize(("shape", "plain", "twisted"), [("4x4x8", 8, 6), ("4x8x8", 10, 6)])
def test_a_twist_cuts_the_diameter_as_published(shape, plain, twisted):
    for kind, diameter in (("torus", plain), ("twisted", twisted)):
        assert max(distances(plan_slice("v4", shape, kind).neighbours, 0).values()) == diameter


def test_the_check_finds_bad_tables():
    ring = Topology(5)
    tables = routing_tables(ring)
    with pytest.raises(MismatchError, match="5 buffers wait in a ring"):
        check_routes(ring.neighbours, tables % SECOND_CHANNEL)
    with pytest.raises(MismatchError, match="chip 0 routes over link 1, which leads nowhere"):
        check_routes(Topology(5, "mesh").neighbours, tables)
    tables[1, 2] = 1  # back to chip 0, which sends it on to chip 1
    with pytest.raises(MismatchError, match="can deadlock"):
        check_routes(ring.neighbours, tables)


@pytest.mark.parametrize("kind", SHAPES)
def test_a_slice_is_wired_as_asked_from_healthy_cubes(kind):
    plan = plan_slice(SMALL_CUBES, (2, 4, 4), kind, failed=[0, 3])
    assert set(plan.cubes) == {1, 2, 4, 5} and len(plan.switches) == 12
    assert (plan.neighbours == Topology((2, 4, 4), kind).neighbours).all()


@pytest.mark.parametrize(
    "name", ["v4", *(pytest.param(name, marks=pytest.mark.regress) for name in ("v5p", "v7"))]
)
def test_a_full_pod(name):
    chip = load_chip(name)
    plan = plan_slice(chip, chip.max_pod)
    assert len(plan.switches) == 48 and (plan.neighbours == plan.topology.neighbours).all()
    assert all(len(circuits) == chip.most_chips // 64 for circuits in plan.switches.values())


def test_a_port_of_a_switch_takes_one_circuit():
    switch = OpticalSwitch(3)
    switch.connect(0, 1)
    for circuit in ((0, 2), (2, 1), (1, 3)):
        with pytest.raises(InputError):
            switch.connect(*circuit)
    assert switch.circuits == {0: 1}


@pytest.mark.parametrize(
    ("chip", "shape", "options", "message"),
    [
        ("v5e", "4x4", {}, "no optical switches"),
        ("v4", "4x4x6", {}, "whole cubes of 4x4x4"),
        ("v4", "4x4", {}, "whole cubes"),
        ("v4", "16x16x20", {}, "largest pod is 16x16x16"),
        ("v4", "16x16x16", {"failed": [5]}, "needs 64 cubes, and 63"),
        ("v4", "4x4x4", {"failed": [64]}, "cubes 0 to 63, and no 64"),
        ("v4", "4x4x12", {"topology": "twisted"}, "sides of k and 2k"),
    ],
)
def test_a_slice_that_cannot_be(chip, shape, options, message):
    with pytest.raises(InputError, match=message):
        plan_slice(chip, shape, **options)


def test_a_plan_is_saved_over_nothing_but_a_plan(tmp_path):
    plan = plan_slice(SMALL_CUBES, "2x2x4")
    plan_slice(SMALL_CUBES, "2x2x2").save(tmp_path)
    plan.save(tmp_path)
    saved = json.loads((tmp_path / "plan.json").read_text())
    assert (saved["version"], saved["shape"], saved["cubes"]) == (1, [2, 2, 4], [0] * 8 + [1] * 8)
    assert saved["switches"][-1] == {"axis": 2, "place": [1, 1], "circuits": [[0, 1], [1, 0]]}
    assert (np.load(tmp_path / "routes.npy") == plan.tables).all()
    (tmp_path / "plan.json").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        plan.save(tmp_path)
    assert (tmp_path / "plan.json").read_text() == "mine"


def test_the_bounds_of_collectives():
    def bound(name, size, kind="torus"):
        return collective_cycles(Topology((4, 4), kind), 8, name, size)

    assert bound("all_reduce", 1 << 18) == 15_360
    assert bound("reduce_scatter", 1 << 18) == bound("all_gather", 1 << 14) == 7_680
    assert bound("all_gather", 1 << 14, "mesh") == 15_360  # a corner has two links
    assert bound("all_to_all", 1 << 18) == 16_384  # two links for each byte, on average


@pytest.mark.parametrize("kind", ["torus", "twisted", "mesh"])
def test_a_saved_plan_loads_as_it_was(kind, tmp_path):
    (plan := plan_slice(SMALL_CUBES, "2x2x4", kind, failed=[1])).save(tmp_path)
    for loaded in map(load_plan, (tmp_path, tmp_path / "plan.json")):
        assert (loaded.topology, loaded.switches) == (plan.topology, plan.switches)
        for name in ("cubes", "tables", "neighbours"):
            assert np.array_equal(getattr(loaded, name), getattr(plan, name))


@pytest.mark.parametrize(
    "change",
    [{"version": 99}, {"format": "mine"}, {"shape": [2, 2, 2]}, {"switches": []}, {"cubes": 3}, {}],
    ids=str,
)
def test_a_damaged_plan_is_refused(change, tmp_path):
    (plan := plan_slice(SMALL_CUBES, "2x2x4")).save(tmp_path)
    stored = json.loads((tmp_path / "plan.json").read_text())
    (tmp_path / "plan.json").write_text(json.dumps(stored | change))
    np.save(tmp_path / "routes.npy", plan.tables * bool(change))
    with pytest.raises(InputError, match="cannot use the plan"):
        load_plan(tmp_path)


@pytest.mark.parametrize("name", ["routes.npy", "plan.json"])
def test_a_file_of_another_kind_is_no_plan(name, tmp_path):
    plan_slice(SMALL_CUBES, "2x2x4").save(tmp_path)
    (tmp_path / name).write_bytes(b"PK\3\4" if name == "routes.npy" else b"[" * 100_000)
    with pytest.raises(InputError, match="cannot use the plan"):
        load_plan(tmp_path)
