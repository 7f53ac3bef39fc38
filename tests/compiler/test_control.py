"""Loops, conditions and sorts that run on the chip, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tpugen import ChipFault, Device, InputError, load_chip
from tpugen.cli import main
from tpugen.runtime.compare import compare

MODEL = Device("v5e", 4, "model")
BOTH = pytest.mark.parametrize("config", ["v5e-4", "two-ports"])


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> g {text}')


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((x.name for x in model.graph.output), session.run(None, inputs), strict=True))


def agree(got, want, tolerance=1e-5):
    for name, x in want.items():
        assert (got[name].shape, got[name].dtype) == (x.shape, x.dtype)
        np.testing.assert_allclose(got[name], x, tolerance, tolerance, err_msg=name)


# The steps of Collatz's sequence for each start, by a condition in a loop in a loop.
COLLATZ = """(int32[N] starts, int64 count) => (int32[N] steps) {
    steps = Loop(count, , starts) <body = each (int64 i, bool c, int32[N] old) => (bool d, int32[N] new) {
        zero = Constant<value = int32 {0}>()  one = Constant<value = int32 {1}>()
        two = Constant<value = int32 {2}>()  first = Constant<value = int64[1] {0}>()
        start = Gather(old, i)  going = Greater(start, one)
        last, total = Loop(, going, start, zero) <body = walk (int64 j, bool e, int32 n, int32 k) => (bool f, int32 m, int32 l) {
            rest = Mod(n, two)  odd = Equal(rest, one)
            m = If(odd) <then_branch = up () => (int32 a) { p = Add(n, n)  q = Add(p, n)  a = Add(q, one) },
                else_branch = down () => (int32 b) { b = Div(n, two) }>
            l = Add(k, one)  f = Greater(m, one)
        }>
        at = Unsqueeze(i, first)  item = Unsqueeze(total, first)
        new = ScatterElements(old, at, item)  d = Identity(c)
    }>
}"""  # noqa: E501


@BOTH
def test_nested_loops_follow_the_data(chip, rough_hbm):
    model, starts = parse(COLLATZ), np.int32([6, 1, 5, 4])
    device, inputs = Device(chip, hbm=rough_hbm), {"starts": starts, "count": np.array(3)}
    executable = device.compile(model, inputs)
    assert executable.run(inputs)["steps"].tolist() == [8, 0, 5, 4]
    assert executable.run(inputs | {"count": 0})["steps"].tolist() == [6, 1, 5, 4]
    inputs = {"starts": starts[::-1], "count": np.array(4)}
    agree(Device(chip, backend="model").run(model, inputs), reference(model, inputs))


SWAP = """(float[3, 3] a, float[3, 3] b, float[3, 3] w) => (float[3, 3] p, float[3, 3] q, float[3, 3] r, float[5, 3] s) {
    n = Constant<value = int64 {5}>()  first = Constant<value = int64[1] {0}>()
    p, q, r, s = Loop(n, , a, b, a) <body = step (int64 i, bool c, float[3, 3] x, float[3, 3] y, float[3, 3] z)
            => (bool d, float[3, 3] u, float[3, 3] v, float[3, 3] t, float[3] row) {
        d = Identity(c)  u = Transpose(y)  e = Tanh(w)  v = Mul(x, e)  t = Sub(v, y)
        row = ReduceSum<keepdims = 0>(z, first)
    }>
}"""  # noqa: E501


@pytest.mark.parametrize("settings", [{}, {"cores": 2}, {"vmem": "4 KiB", "imem": "4 KiB"}])
def test_carried_values_may_trade_places(random, settings):
    inputs = dict(zip("abw", np.float32(random.standard_normal((3, 3, 3))), strict=True))
    got = Device("v5e", 4, "model", settings).run(model := parse(SWAP), inputs)
    agree(got, reference(model, inputs))


BRANCHES = """(bool c, float[20] x, int64[20] i) => (float[20] y) {
    y = If(c) <then_branch = yes () => (float[20] a) { a = Gather(x, i) }, else_branch = no () => (float[20] b) { b = Neg(x) }>
}"""  # noqa: E501


def test_one_program_takes_either_branch_and_runs_no_other():
    inputs = {"c": True, "x": np.arange(20, dtype="f"), "i": np.arange(20)[::-1]}
    executable = MODEL.compile(parse(BRANCHES), inputs)
    assert (executable.run(inputs)["y"] == inputs["i"]).all()
    assert (executable.run(inputs | {"c": False, "i": [99] * 20})["y"] == -inputs["x"]).all()
    with pytest.raises(InputError, match="out of range in 'a'"):
        executable.run(inputs | {"i": [99] * 20})


@pytest.mark.parametrize("taken", [True, False])
def test_branches_of_two_shapes_are_settled_by_their_input(taken):
    model = parse(
        BRANCHES.replace("b = Neg(x)", "b = Concat<axis = 0>(x, x)")
        .replace("[20] b", "[40] b")
        .replace("[20] y", "[M] y")
    )
    inputs = {"c": np.array(taken), "x": np.arange(20, dtype="f"), "i": np.arange(20)}
    assert MODEL.run(model, inputs)["y"].shape == (20 if taken else 40,)


def test_a_short_loop_whose_shapes_grow_is_unrolled():
    text = """(float[2] x, int64 n) => (float[M] y) { y = Loop(n, , x) <body = b (int64 i, bool c,
        float[K] a) => (bool d, float[L] z) { d = Identity(c)  z = Concat<axis = 0>(a, x) }> }"""
    inputs = {"x": np.float32([1, 2]), "n": np.array(2)}
    assert MODEL.run(parse(text), inputs)["y"].tolist() == [1, 2] * 3
    with pytest.raises(InputError, match=r"Loop \(a value that changes from float32\[2\]"):
        MODEL.run(parse(text), inputs | {"n": 1000})


def test_a_slice_may_move_with_a_loop(random):
    model = parse("""(float[3, 30] x, int64 n) => (float[N, 3, 4] y) {
        go = Constant<value = bool {1}>()  y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, float[3, 4] z) {
            d = Identity(c)  one = Constant<value = int64[1] {1}>()  four = Constant<value = int64[1] {4}>()
            start = Mul(i, four)  stop = Add(start, four)  z = Slice(x, start, stop, one) }> }""")  # noqa: E501
    inputs = {"x": np.float32(random.standard_normal((3, 30))), "n": np.array(7)}
    agree(MODEL.run(model, inputs), reference(model, inputs))


ENDLESS = """(int64[2] x) => (int64[2] y) { go = Constant<value = bool {1}>()
    [spin] y = Loop(, go, x) <body = b (int64 i, bool c, int64[2] a) => (bool d, int64[2] z) {
        z = Add(a, a)  top = ReduceMax<keepdims = 0>(z)  zero = Constant<value = int64 {0}>()
        d = GreaterOrEqual(top, zero) }> }"""


@BOTH
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_loop_that_never_ends_is_named(chip, backend, tmp_path):
    device = Device(chip, backend=backend)
    device.compile(parse(ENDLESS), {"x": [-1, -1]}).save(tmp_path)
    for limit in range(9000, 9400, 97):
        with pytest.raises(ChipFault, match=f"The loop 'spin' had not ended.*{limit:,}"):
            device.load(tmp_path).run({"x": [0, 0]}, max_cycles=limit)
    with pytest.warns(RuntimeWarning, match="too few for 'z'"):
        device.run(parse(ENDLESS), {"x": [1 << 28, -1]})


def test_the_command_line_stops_it_too(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(ENDLESS), "m.onnx")
    np.savez("x.npz", x=[0, 0])
    chip = ["v5e", "--size", "4", "m.onnx"]
    assert main(["run", *chip, "--backend", "model", "-i", "x.npz", "--max-cycles", "5000"]) == 1
    assert main(["estimate", *chip]) == 0
    assert "'spin'" in (text := capsys.readouterr().err) and "steers" in text


@pytest.mark.parametrize("settings", [{}, {"imem": "4 KiB"}, {"sparsecores": 1}])
@pytest.mark.parametrize("bad", range(3))
def test_an_index_out_of_range_names_its_node(net, settings, bad):
    x = net.input(net.normal(6, 4))
    for _ in range(12 * ("imem" in settings)):  # so that it has overlays
        x = net.MatMul(x, net.normal(4, 4))
    ids = [net.input(np.array([[5 + (n == bad)]])) for n in range(3)]
    y = net.Gather(x, ids[0]), net.ScatterND(x, ids[1], net.normal(1, 4))
    y += (net.ScatterND(net.Neg(x), ids[2], net.normal(1, 4), reduction="add"),)
    with pytest.raises(InputError, match=f"out of range in .*'{y[bad]}'"):
        Device("v5e", 4, "model", settings).run(net.model(*y), net.inputs)


def recurrent(net, op, steps, **settings):
    ways, gates = 1 + ("direction" in settings), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 6
    weights = net.normal(ways, gates, 5, scale=0.5), net.normal(ways, gates, 6, scale=0.3)
    x, lengths = net.input(net.normal(steps, 2, 5)), net.input(np.int32([steps, 2]))
    y = getattr(net, op)(
        x, *weights, net.normal(ways, 2 * gates), lengths, hidden_size=6, **settings
    )
    return net.model(y)


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "clip": 0.8}),
        ("GRU", {"direction": "bidirectional"}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"direction": "bidirectional", "input_forget": 1}),
    ],
)
def test_recurrent_layers(net, op, settings):
    model = recurrent(net, op, 4, **settings)
    agree(MODEL.run(model, net.inputs, precision="highest"), net.expected(model))


@BOTH
def test_an_lstm_stays_a_loop(chip, rough_hbm, new_net):
    def code(steps):
        executable = device.compile(recurrent(net := new_net(), "LSTM", steps), net.inputs)
        return len(executable._compiled.program.labels)

    model, device = recurrent(net := new_net(), "LSTM", 9), Device(chip, hbm=rough_hbm)
    got = device.run(model, net.inputs)
    compare(got, Device(chip, backend="model").run(model, net.inputs))
    agree(got, net.expected(model), 0.01)
    assert code(5000) <= code(9)


@pytest.mark.parametrize(
    ("n", "k", "largest", "dtype"),
    [
        *((n, k, x, y) for n, k in ((7, 7), (70, 4)) for x in (0, 1) for y in ("float32", "int32")),
        (120, 115, 0, "float32"),
        pytest.param(160, 160, 1, "int32", marks=pytest.mark.regress),
    ],
)
def test_top_k_is_stable_by_every_method(net, n, k, largest, dtype):
    x = net.random.integers(-20, 20, (n, 2)).astype(dtype)
    x[:3, 0] = [np.nan, np.inf, -np.inf] if dtype == "float32" else [2**31 - 1, -(2**31), 2**31 - 1]
    ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in x.T], 1)
    want = np.argsort(-ranks if largest else ranks, 0, kind="stable")[:k]
    y = net.TopK(net.input(x), [k], axis=0, largest=largest, also=["places"])
    values, places = Device("v5e", 16, "model").run(net.model(y, "places"), net.inputs).values()
    assert (places == want).all()
    np.testing.assert_array_equal(values, np.take_along_axis(x, want, 0))


@pytest.mark.parametrize("config", ["v5e-4"])
def test_a_mixture_of_experts_reads_the_experts_that_it_picks(chip, rough_hbm, net):
    x = net.input(net.normal(5, 1, 1, 8))
    weights = net.TopK(
        net.Softmax(net.MatMul(net.Reshape(x, [5, 8]), net.normal(8, 6))), [2], also=["chosen"]
    )
    each = net.MatMul(x, net.Gather(net.normal(6, 8, 4, scale=0.3), "chosen"))
    model = net.model(net.Einsum(weights, net.Relu(each), equation="tk,tkio->to"))
    got = Device(chip, hbm=rough_hbm).run(model, net.inputs)
    compare(got, Device(chip, backend="model").run(model, net.inputs))
    agree(got, net.expected(model), 0.03)


@BOTH
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_a_scatter_combines_equal_indices(chip, rough_hbm, net, reduction):
    operands = net.normal(4, 6), net.random.integers(-4, 4, (12, 1)), net.normal(12, 6)
    model = net.model(net.ScatterND(*map(net.input, operands), reduction=reduction))
    got = Device(chip, hbm=rough_hbm).run(model, net.inputs)
    compare(got, Device(chip, backend="model").run(model, net.inputs))
    agree(got, net.expected(model))


def test_a_scatter_of_more_than_vmem_and_smem_hold(net):
    chip = load_chip("v5e", 4, {"vmem": "4 KiB", "smem": "4 KiB"})
    for width, count in ((600, 3), (1, 520)):
        operands = (
            net.normal(5, width),
            net.random.integers(0, 5, (count, 1)),
            net.normal(count, width),
        )
        y = net.ScatterND(*map(net.input, operands), reduction="add")
        agree(
            Device(chip, backend="model").run(model := net.model(y), net.inputs),
            net.expected(model),
        )
