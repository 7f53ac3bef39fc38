"""``tpugen estimate``."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tpugen import Device, Pod, SimulatedHbm, energy_of, load_chip, ops
from tpugen.analysis.estimate import estimate
from tpugen.analysis.replay import replay
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.work import Collective, Phase, Step
from tpugen.arch.chip_file import PRESETS
from tpugen.arch.topology import Topology
from tpugen.kernels.lang import ProgramBuilder, gelu
from tpugen.runtime.advice import advice_for
from tpugen.runtime.limits import Limit, Work

PUBLISHED = "--figures published"
MORE_MXUS = "raise mxus and mxu_ports"
CLEAN = "Layer, M, N, K,\nup, 1200, 300, 64,\ndown, 20, 64, 300,\n"
CONVOLUTION = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, "
CONVOLUTION += "Num Filter, Strides,\n"
DENSE = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
DENSE |= {"num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 32000}
DENSE |= {"model_type": "llama"}
MIXTRAL = DENSE | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


def phases(report):
    return {x["phase"]: x for x in report["estimates"]}


@pytest.mark.parametrize("config", ["v5e-8"])
def test_it_is_close_to_the_rtl(chip, ask):
    device = Device(chip)
    for m, k, n in ((5, 7, 3), (90, 200, 41), (3, 40, 2000), (300, 300, 300)):
        device.matmul(np.zeros((m, k)), np.zeros((k, n)))
        found = ask(f"estimate v5e --size 8 --matmul {m}x{k}x{n} --energy")
        assert found["cycles"] == pytest.approx(device.stats.cycles, rel=0.1)
        assert found["mxu_utilization"] == pytest.approx(device.stats.mxu_utilization, rel=0.1)
        assert (found["method"], found["limit"]) == ("replay", device.stats.limit)
        assert found["energy_joules"] == pytest.approx(sum(energy_of(device).values()), rel=0.15)

    text = "g (float[N, 99] x) => (float y) { t = Transpose(x) s = MatMul(x, t) y = Softmax(s) }"
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 20]> {text}'), "model.onnx")
    device.run("model.onnx", {"x": np.zeros((70, 99))})
    found = ask("estimate v5e model.onnx --size 8 --shape x=70x99")
    assert found["cycles"] == pytest.approx(device.stats.cycles, rel=0.1)
    for ours, theirs in zip(found["layers"], device.stats.layers, strict=True):
        assert (ours["name"], ours["macs"]) == (theirs.name, theirs.macs)
        assert ours["cycles"] == pytest.approx(theirs.cycles, abs=0.1 * found["cycles"])

    text = """g (float[9, 40] x, int64[5] i) => (float y)
        { a = Gather(x, i) t = Transpose(a) b = MatMul(x, t) y = Gather(b, i) }"""
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 20]> {text}'), "model.onnx")
    device.run("model.onnx", {"x": np.zeros((9, 40)), "i": np.zeros(5, int)})
    cycles = ask("estimate v5e model.onnx --size 8 --shape x=9x40 --shape i=5")["cycles"]
    assert cycles == pytest.approx(device.stats.cycles, rel=0.1)

    (pod := Pod(chip, 3)).all_reduce(np.zeros((3, 3000), np.float32))
    phase = Phase("", [Step("", Collective("all_reduce", 12000, pod.topology))], 0)
    assert estimate(Simulated(chip, False), phase).cycles == pytest.approx(
        pod.stats.cycles, rel=0.1
    )


def test_a_throttled_hbm_changes_the_bound(ask):
    line = "estimate v1 --matmul 512x4096x4096"
    free, held = ask(line), ask(f"{line} --throttle")
    assert (free["bound"], free["limit"], free["advice"]) == ("compute", "mxu", MORE_MXUS)
    assert (held["bound"], held["limit"], held["advice"]) == ("memory", "hbm", "raise hbm_gbps")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffMy net;;;;\r\n;;;;\r\nLayer;M;N;K;\r\nup;1200;300;64;\r\n\r\ndown;20;64;300;;\r\n",
        'sep=,\nk,"layer",m,n\n64,"up, wide","1,200",300.0\n300,down,20,64\n,,,\n',
        "Layer\tM\tN\tK\nup\t1 200\t300\t64\n# a note\ndown\t20\t64\t3E+02\nTotal\t1\t1\t1",
        "Layer,M,N,K,\n\nEncoder 1,\nup,1200,300,64,\nDecoder,,,,\ndown,20,64,300,\n",
        "Name,Rows,Columns,Depth,\nup,1200,300,64,1:1,\nName,Rows,Columns,Depth,\ndown,20,64,300,",
    ],
)
def test_a_spreadsheet_s_csv_reads_as_a_clean_one(ask, saved):
    line = "estimate v4 work.csv"
    assert ask(line, csv=saved)["cycles"] == ask(line, csv=CLEAN)["cycles"]


def test_columns_go_by_position_unless_their_headings_say_otherwise(ask):
    line, row = "estimate v1 work.csv --figures published", "first,40,20,5,3,1,8,2,"
    usual = ask(line, csv=CONVOLUTION + row)["seconds"]
    assert (
        ask(line, csv=CONVOLUTION.replace("IFMAP Height", "IFMAP Width") + row)["seconds"] == usual
    )
    assert "line 3: Strides" in ask(line, 2, csv=f"a,b\n{row}\n{row[:-2]}")["error"]["message"]


def test_a_convolution_is_its_matmul(ask):
    cycles = ask("estimate v1 work.csv", csv=CONVOLUTION + "first, 31, 31, 3, 3, 8, 50, 2,")[
        "cycles"
    ]
    assert cycles == ask("estimate v1 --matmul 225x72x50")["cycles"]


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("v4 work.csv", {"csv": "a,b\n1,2"}, "has no layers"),
        ("v4 work.csv", {"csv": "Layer,M,N,K\n"}, "has no layers"),
        ("v4 work.csv", {"csv": CLEAN + "last,1.5,2,3"}, "line 4: M must be a positive whole"),
        ("v4 work.csv", {"csv": CLEAN + "last,1,2"}, "line 4: K must be"),
        ("v4 work.csv", {"csv": CONVOLUTION + "c,2,2,3,3,1,1,1"}, "filter is larger"),
        ("v4 work.csv --batch 2", {"csv": CLEAN}, "go with a config.json"),
        ("v4 work.json", {"json": "{"}, "is not JSON"),
        ("v4 work.json", {"json": {"n_layer": 2}}, "hidden_size: field required"),
        ("v1 work.json --phase train", {"json": DENSE}, "v1 has no floats"),
        ("v5e work.json --dtype int4 --phase train", {"json": DENSE}, "cannot be trained"),
        ("v5e work.json --phase decode", {"json": {"model_type": "bert"}}, "an encoder"),
        ("v5e work.json --phase trian", {"json": DENSE}, "train"),
        ("v4 work.json --dtype int4", {"json": DENSE}, "cannot multiply int4"),
        ("v4 work.json --slices 2", {"json": DENSE}, "give --dcn-gbps"),
        ("v5e --matmul 8x8x8 --dtype int4", {}, "goes with a config.json"),
        ("v5e --matmul 8x8x8 --pod 2", {}, "--pod with StableHLO"),
        ("v5e --matmul 8x8x8 --figures published --energy", {}, "tpugen's own RTL"),
        ("v4 work.json --pod 4x4 --parallel tensor=3", {"json": DENSE}, "does not make a 4x4"),
        ("v4 work.json --pod 4 --parallel expert=4", {"json": DENSE}, "at most 1"),
        ("v5e work.json --pod 32x32", {"json": DENSE}, "largest pod is 16x16"),
        ("v4 --size 8 --figures published --matmul 1x1x1", {}, "at its true size"),
        ("v2 --dtype int8 --matmul 1x1x1", {}, "cannot multiply int8"),
        ("v4 --matmul 0x1x1", {}, "from 1 to"),
    ],
)
def test_bad_input_is_named(ask, line, files, message):
    assert message in ask(f"estimate {line}", 2, **files)["error"]["message"]


def test_a_mixture_holds_all_its_experts_and_reads_only_some(ask):
    """Mixtral 8x7B has 46.7 billion weights, and uses 12.9 billion for a token."""
    decode = phases(ask("estimate v5p work.json --figures published --context 1", json=MIXTRAL))[
        "decode"
    ]
    assert decode["hbm_bytes_needed"] == pytest.approx(2 * 46.7e9, rel=0.005)
    assert decode["seconds"] * 2765e9 == pytest.approx(2 * 12.9e9, rel=0.015)


def test_the_kv_cache_decides_what_fits(ask):
    short, long = (
        phases(ask(f"estimate v4 work.json {PUBLISHED} --batch 8 --context {tokens}", json=DENSE))[
            "decode"
        ]
        for tokens in (1000, 21000)
    )
    assert (short["fits"], long["fits"]) == (True, False)
    assert long["hbm_bytes_needed"] - short["hbm_bytes_needed"] == 8 * 20000 * 32 * 2 * 1024 * 2


def test_training_takes_three_times_the_products_and_a_pipeline_has_a_bubble(ask):
    def seconds(options):
        line = f"estimate v5p work.json --figures published --batch 16 {options}"
        return {k: x["seconds_by_bound"] for k, x in phases(ask(line, json=DENSE)).items()}

    alone, piped = seconds(""), seconds("--pod 4 --parallel pipeline=4")
    assert alone["train"]["compute"] == pytest.approx(6 * 7.1e9 * 16 * 2048 / 459e12, rel=0.06)
    assert piped["prefill"]["compute"] == pytest.approx(
        alone["prefill"]["compute"] / 4 * 19 / 16, rel=0.01
    )
    assert piped["train"]["communication"] > alone["train"]["communication"] == 0


def test_the_largest_pod_with_every_kind_of_parallelism(ask):
    line = "estimate v7 work.json --pod 16x24x24 --parallel tensor=8,expert=8,pipeline=4"
    found = phases(ask(f"{line} {PUBLISHED} --batch 4608", json=MIXTRAL))
    prefill, decode, train = (found[x]["seconds_by_bound"] for x in ("prefill", "decode", "train"))
    assert all(x["fits"] for x in found.values())
    # A chip has 16 sequences, and an eighth of the table and of 8 layers with one expert each.
    layers = 2 * 8 * 4096 * (2 * 128 * 40 + 3 * 14336) / 8
    table, cache = 2 * 32000 * 4096 / 8, 2 * 16 * 2048 * 8 * 2 * 128
    assert found["decode"]["hbm_bytes_needed"] == pytest.approx(layers + table + cache, rel=0.002)
    # A token passes 4 stages, each of which reads its weights and a quarter of its cache.
    assert decode["memory"] == pytest.approx((4 * (layers + table) + cache) / 7380e9, rel=0.1)
    # A token uses 12.9 billion weights.
    forward, both = (
        found[x]["mxu_utilization"] * found[x]["seconds"] for x in ("prefill", "train")
    )
    assert forward == pytest.approx(2 * 12.9e9 * 4608 * 2048 / 9216 / 2307e12, rel=0.02)
    assert both == pytest.approx(3 * forward, rel=0.05)
    assert train["communication"] == pytest.approx(2 * prefill["communication"], rel=0.1)
    assert prefill["communication"] > 0


def test_all_chips_side_by_side(ask):
    report = ask("estimate all --matmul 8192x8192x8192 --dtype fp8_e4m3 --figures published")
    assert [x["chip"] for x in report["estimates"]] == ["v7", "b200", "r200", "m5-max", "m5-ultra"]
    assert report["estimates"][1]["figures"] == "press, unverified"
    assert "cannot multiply" in report["left_out"]["v5e"]


def test_a_pipeline_runs_only_the_microbatches_that_there_are(ask):
    def found(options):
        return ask(f"estimate v5p work.json {PUBLISHED} {options}", json=DENSE)

    piped = "--pod 4 --parallel pipeline=4 --phase"
    full, over = (found(f"{piped} prefill --batch {n}")["seconds"] for n in (16, 17))
    assert over == pytest.approx(full * (2 * 12) / 19, rel=0.01)  # 9 of 2, against 16 of 1
    alone, shared = found("--phase decode"), found(f"{piped} decode")
    assert shared["seconds"] == pytest.approx(alone["seconds"], rel=0.01)
    assert shared["mxu_utilization"] == pytest.approx(alone["mxu_utilization"] / 4, rel=0.01)


def test_replicas_with_no_sequence_are_idle(ask):
    line = f"estimate v5p work.json {PUBLISHED} --phase prefill --batch 1"
    alone, pod = ask(line, json=DENSE), ask(f"{line} --pod 4x4")
    assert (pod["seconds"], pod["limit"]) == (alone["seconds"], "mxu")
    assert pod["mxu_utilization"] == pytest.approx(alone["mxu_utilization"] / 16)


@pytest.mark.parametrize("config", ["v5e-8"])
def test_a_throttled_hbm_serves_loads_while_a_store_waits(chip):
    slow = load_chip(chip, overrides={"hbm_gbps": 36})
    p = ProgramBuilder(slow)
    ops.elementwise(
        p, gelu, p.input("x", "float32", (64, 128)), out=p.output("y", "float32", (64, 128))
    )
    device = Device(slow, hbm=SimulatedHbm(throttle=True))
    device.execute(program := p.build(), {"x": np.ones((64, 128))})
    cycles = replay(slow, program, throttle=True, budget=1 << 20)
    assert cycles == pytest.approx(device.stats.cycles, rel=0.1)


@pytest.mark.parametrize(
    "name",
    [*PRESETS, *sorted((Path(__file__).parents[2] / "examples" / "chips").glob("*.yaml"))],
    ids=lambda name: Path(name).stem,
)
def test_advice_names_only_keys_that_the_chip_can_raise(name):
    chip, work = load_chip(name), Work(matmul=9, peak=9, load=1, hbm_bytes=1 << 20)
    for limit in (Limit.MXU, Limit.HBM, Limit.VECTOR, Limit.WEIGHTS):
        for _ in range(3):
            if not (advice := advice_for(chip, limit, work, throttle=False)).startswith("raise"):
                break
            now = chip.model_dump() | {f"axi.{key}": x for key, x in chip.axi}
            now |= {"vector_lanes": chip.lanes, "port_width": 8 * chip.port_bytes}
            keys = advice.removeprefix("raise ").split(" and ")
            chip = load_chip(chip, overrides={key: 2 * now[key] for key in keys})
        assert chip != load_chip(name) or limit is not Limit.MXU


def test_a_chips_cores_share_its_links():
    chip, words = load_chip("v4", 16, {"link_width": 8}), 1 << 15
    phase = Phase("", [Step("", Collective("all_gather", 4 * words, Topology(4)))], 0)
    found = estimate(Simulated(chip, False), phase)
    assert found.limit == "links" and 1 < found.cycles / (3 * 4 * words / 2 / 8) < 1.25
