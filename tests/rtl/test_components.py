"""The blocks as Amaranth's users get them: with no platform of ours."""

import gc
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from amaranth import DomainRenamer, Fragment, Module
from amaranth.back import rtlil, verilog
from amaranth.hdl import UnusedElaboratable
from amaranth.lib import wiring
from amaranth.sim import Simulator

from tpugen import InputError, load_chip, rtl
from tpugen.arch.formats import DTYPES
from tpugen.flow.export import export
from tpugen.flow.verilog.library import as_exported
from tpugen.models.mxu import matmul
from tpugen.rtl.common import manual
from tpugen.rtl.common.fifo import Fifo
from tpugen.rtl.common.ports import flat_ports
from tpugen.rtl.common.ram import Ram
from tpugen.testbench import run_bench

pytestmark = pytest.mark.filterwarnings("ignore", category=UnusedElaboratable)

FEW = {"mxus": 1, "sparsecores": 1, "sparse_tiles": 1, "vmem": "4 KiB", "cmem": "4 KiB"}
PACKS = {"packed_weights": True}
SMALL = load_chip("v4", 4, FEW | {"cores": 1, "spmem": "16 KiB", "links": 4} | PACKS)
PLAIN = load_chip("v1", 4, {"vmem": "4 KiB", "hbm": "64 KiB"})
# Each of these has the others' source in it, and takes Amaranth's back end many seconds.
WHOLE = ("core", "top", "board")


@pytest.fixture(autouse=True, scope="module")
def collect_unused_blocks():
    """Each warns as it is collected, which must not be during another file's test."""
    yield
    gc.collect()


def chip_for(name):
    return PLAIN if name in WHOLE else SMALL


def ticks(design, *benches):
    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    for bench in benches:
        simulator.add_testbench(bench)
    simulator.run()


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.regress] * (x in WHOLE)) for x in rtl.BLOCK_NAMES],
)
def test_a_block_converts_and_ticks(name):
    block, cycles = rtl.block(name, chip_for(name)), []

    async def bench(context):
        for cycle in range(3):
            await context.tick()
            cycles.append(cycle)

    assert isinstance(block, wiring.Component)
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        text = rtlil.convert(block)
    assert "tpu_" not in text and "module \\top" in text
    ticks(rtl.block(name, chip_for(name)), bench)
    assert cycles == [0, 1, 2]


def components(fragment):
    yield from (x for x in fragment.origins or () if isinstance(x, wiring.Component))
    for inner, _, _ in fragment.subfragments:
        yield from components(inner)


def test_every_port_has_a_meaning():
    lean = load_chip(
        Path(__file__).parents[2] / "examples/chips/ulx3s.yaml", 4, {"macs_per_dsp": 2}
    )
    blocks = [rtl.block("top", load_chip(SMALL, overrides={"cores": 2})), rtl.block("board", lean)]
    found = {type(x): x for block in blocks for x in components(Fragment.get(block, None))}
    assert len(found) > 60
    for kind, component in found.items():
        assert manual.description(kind), kind
        for port, member in component.signature.members.items():
            assert manual.meaning(kind, port), f"{kind.__name__}.{port}"
            if (bus := manual.interface_of(member)) and bus.__name__ != "Axi":
                assert all(manual.meaning(bus, x) for x in member.signature.members), bus


@pytest.mark.parametrize(
    ("dtype", "rate"), [("int8", 1), ("int8", 2), ("bf16", 1), ("fp8_e4m3", 2)]
)
def test_an_mxu_gives_the_models_bits(dtype, rate, random):
    kind, size, rows = DTYPES[dtype], 4, 5
    depth = size * rate
    mxu = rtl.Mxu(size=size, formats={kind.format.name: rate})
    shapes = ((rows, 2 * depth), (2 * depth, size))
    a, w = ((40 * random.standard_normal(x)).clip(-128, 127).astype(kind.numpy) for x in shapes)
    common = {"dtype": rtl.DTYPE_CODES[dtype], "last_byte": depth * a.itemsize - 1}
    got = []

    async def send(context, stream, payloads):
        context.set(stream.valid, 1)
        for payload in payloads:
            context.set(stream.payload, payload)
            await context.tick().until(stream.ready)
        context.set(stream.valid, 0)

    def vector(row, **fields):
        return {"vector": int.from_bytes(row.tobytes(), "little"), **common, **fields}

    async def weights(context):
        items = (
            vector(row, index=k % depth, last=k % depth == depth - 1, last_column=size - 1)
            for k, row in enumerate(w)
        )
        await send(context, mxu.weights, items)

    async def activations(context):
        items = (
            vector(row, next_tile=m == 0, accumulator=m, accumulate=k, notify=k and m == rows - 1)
            for k, tile in enumerate(np.split(a, 2, axis=1))
            for m, row in enumerate(tile)
        )
        await send(context, mxu.activations, items)
        await context.tick().until(mxu.done)
        await send(context, mxu.drains, range(rows))

    async def sums(context):
        context.set(mxu.rows.ready, 1)
        for _ in range(rows):
            (row,) = await context.tick().sample(mxu.rows.payload).until(mxu.rows.valid)
            got.append(row.to_bytes(4 * size, "little"))

    ticks(mxu, weights, activations, sums)
    assert b"".join(got) == matmul(a, w, kind.format, size=size, rate=rate).tobytes()


def test_a_block_moves_to_another_clock_domain():
    m = Module()
    m.submodules.mxu = DomainRenamer("fast")(mxu := rtl.Mxu(size=4, formats={"int8": 1}))
    text = rtlil.convert(m, ports=[mxu.done])
    assert "\\fast_clk" in text and "\\clk" not in text


@pytest.mark.regress
@pytest.mark.parametrize("name", ["vpu", "core", "sparse_unit", "ici", "top"])
def test_amaranths_own_verilog_passes_the_bench(name, tmp_path):
    """So the RAMs, tables and resets that stand in for the exporter's do the same."""
    chip = PLAIN if name in WHOLE else SMALL
    block = as_exported(rtl.block(name, chip))
    ports = {x: (v, None) for x, (_, v) in flat_ports(block).items() if len(v)}
    text = verilog.convert(block, name=f"tpu_{name}", ports=ports)
    # As the manual says: Yosys ties some bits off in an `always @*`, which no simulator runs.
    (tmp_path / "all.v").write_text(re.sub(r"always @\*(?=\n.* = \d+'h\w+;)", "initial", text))
    run_bench(name, chip, tmp_path / "all.v", simulator="icarus", folder=tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        ("dispatcher", SMALL),
        pytest.param("mxu", SMALL, marks=pytest.mark.regress),
        pytest.param("top", PLAIN, marks=pytest.mark.regress),
        pytest.param("top", load_chip(SMALL, overrides={"cores": 2}), marks=pytest.mark.regress),
        pytest.param("ici", SMALL, marks=pytest.mark.regress),
    ],
)
def test_without_initial_values_it_comes_out_of_reset(name, chip, tmp_path):
    """Verilator starts every register that has none at random."""
    sources = export(chip, name, initialise=False).folder
    for seed in range(3):
        run_bench(name, chip, sources, seed=seed, folder=tmp_path)


INT8 = {"size": 4, "formats": {"int8": 1}}
VMEM = {"row_bytes": 16, "rows": 64, "banks": 4, "readers": 1, "writers": 1}


@pytest.mark.parametrize(
    ("kind", "good", "name", "bad"),
    [
        *((rtl.Mxu, INT8, "size", x) for x in (0, 2, 6, 512, 4.0, "4", True, None)),
        *(
            (rtl.Mxu, INT8, "formats", x)
            for x in ({}, {"int8": 0}, {"int4": 1}, {"bf16": 2}, "bf16")
        ),
        *(
            (rtl.Mxu, INT8, x, 3)
            for x in ("bank_rows", "weight_rows", "macs_per_dsp", "port_bytes")
        ),
        (rtl.Mxu, INT8, "adder_depth", 6),
        (rtl.Mxu, INT8 | {"formats": {"bf16": 1}}, "macs_per_dsp", 2),
        (rtl.Mxu, INT8 | {"formats": {"bf16": 1}}, "port_bytes", 4),
        (rtl.FloatAdder, {"depth": 1}, "depth", 0),
        *((rtl.Vmem, VMEM, name, 0) for name in VMEM),
        *((rtl.Vmem, VMEM, name, 6) for name in ("row_bytes", "rows", "banks")),
        (rtl.IciLink, {"flit_bytes": 8}, "flit_bytes", 4),
        (rtl.read_port, {"row_bytes": 4}, "row_bytes", 12),
        (rtl.axi4, {"addr_width": 32, "data_width": 32}, "data_width", 48),
        (Fifo, {"shape": 8, "depth": 2}, "depth", 3),
        (Ram, {"width": 12, "depth": 2, "lanes": 3}, "width", 10),
    ],
)
def test_a_bad_parameter_is_named(kind, good, name, bad):
    kind(**good)
    with pytest.raises(InputError, match=rf"\b{name}\b.* must be "):
        kind(**good | {name: bad})


@pytest.mark.parametrize(
    ("name", "key"), [("sparsecore", "sparsecores"), ("ici_link", "links"), ("cmem", "cmem")]
)
def test_a_block_that_the_chip_lacks_names_the_key(name, key):
    with pytest.raises(InputError, match=f"set {key}"):
        rtl.block(name, "v1", 4)


def test_the_package_is_there_without_an_import_of_its_own():
    code = "import tpugen; assert tpugen.rtl.block('MXU', 'v1', 4).elaborate(None)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
