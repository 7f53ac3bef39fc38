"""``torch.compile`` against eager PyTorch, forward and backward."""

import copy
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from tpugen import Device, InputError, to_elf
from tpugen.compiler.frontends.aten.graphs import to_array
from tpugen.compiler.ir.value import Node
from tpugen.runtime import traced

SPARSE = Device("v4", 4, "model", {"cores": 1})
PLAIN = Device("v5e", 4, "model")
LONG = pytest.mark.regress


@pytest.fixture(autouse=True)
def fresh(seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    torch.compiler.reset()


def compiled(net, device=SPARSE, **options):
    return torch.compile(net, backend="tpugen", options={"device": device, **options})


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def check(net, *inputs, device=SPARSE, tolerance=1e-3):
    eager, close = copy.deepcopy(net), {"rtol": tolerance, "atol": tolerance}
    with torch.set_grad_enabled(net.training):
        got, want = compiled(net, device, precision="highest")(*inputs), eager(*inputs)
    torch.testing.assert_close(got, want, **close)
    torch.testing.assert_close(net.state_dict(), eager.state_dict(), **close)
    if net.training:
        got, want = (y[0] if isinstance(y, tuple) else y for y in (got, want))
        got.backward(weights := torch.randn_like(want))
        want.backward(weights)
        for ours, theirs in zip(net.parameters(), eager.parameters(), strict=True):
            assert ours.grad.layout == theirs.grad.layout
            torch.testing.assert_close(ours.grad.to_dense(), theirs.grad.to_dense(), **close)


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)


def experts(net, x):
    weights, chosen = net.gate(x).softmax(-1).topk(2)
    y = torch.einsum("tkio,ti->tko", net.experts[chosen], x) * weights[..., None]
    return y.sum(1) + functional.one_hot(chosen, 4).sum(1)


def scatters(net, ids):
    x = net.table.index_add(0, ids, net.table[:4] * 2).scatter_reduce(
        1, ids[None] % 3, net.table[:1], "amax"
    )
    x = x.clone()
    x[::2, 1:] = net.table[1::2, :3].cumsum(0)
    return x.sort(0).values.flip(1) + x.gather(1, ids.expand(6, 4) % 4).var(0)


def grouped(net, x):
    q, k = net.q(x).view(2, 5, 4, 2).transpose(1, 2), net.k(x).view(2, 5, 2, 2).transpose(1, 2)
    return functional.scaled_dot_product_attention(q, k, k * k, is_causal=True, enable_gqa=True)


R, IDS, OFFSETS = torch.randn, torch.tensor([3, 1, 4, 1, 5, 9, 2, 6, 5]), torch.tensor([0, 3, 3, 7])
NETS = {
    "pools": lambda: (
        nn.Sequential(
            nn.Conv2d(2, 4, 3, 2, 1, groups=2),
            nn.BatchNorm2d(4),
            nn.MaxPool2d(3, 1, 1),
            nn.AvgPool2d(2, 1),
            nn.AdaptiveAvgPool2d(2),
        ),
        R(2, 2, 8, 7),
    ),
    "upward": lambda: (
        nn.Sequential(
            nn.Conv2d(2, 2, 3, groups=2),
            nn.ConvTranspose2d(2, 3, 3, 2, 1, 1),
            nn.GroupNorm(1, 3),
            nn.SiLU(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        ),
        R(1, 2, 4, 4),
    ),
    "encoder": lambda: (
        Net(
            lambda s, ids: functional.cross_entropy(s.layer(s.words(ids))[0], ids[0]),
            words=nn.Embedding(10, 8, padding_idx=1),
            layer=encoder(),
        ),
        IDS[None, :5],
    ),
    "fast path": lambda: (
        Net(lambda s, x, m: s.layer(x, src_key_padding_mask=m), layer=encoder()).eval(),
        R(2, 5, 8),
        torch.arange(5) > torch.tensor([[2], [3]]),
    ),
    "grouped": lambda: (Net(grouped, q=nn.Linear(3, 8), k=nn.Linear(3, 4)), R(2, 5, 3)),
    "lstm": lambda: (nn.LSTM(3, 4, bidirectional=True, batch_first=True), R(2, 3, 3)),
    "gru": lambda: (nn.GRU(3, 4), R(2, 2, 3)),
    "experts": lambda: (
        Net(experts, gate=nn.Linear(3, 4), experts=nn.Parameter(R(4, 3, 4))),
        R(5, 3),
    ),
    "scatters": lambda: (Net(scatters, table=nn.Parameter(R(6, 4))), IDS[:4]),
    "cond": lambda: (
        Net(lambda s, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))).eval(),
        R(3, 4),
    ),
    "while": lambda: (
        Net(
            lambda s, x: torch.while_loop(lambda x: x.abs().sum() < 99, lambda x: (x * 2,), (x,))
        ).eval(),
        R(3),
    ),
    "integers": lambda: (
        Net(lambda s, x: (x // -3, x % -3, x**2 >> 1, x / 2, x.argmax(), (x > 2.5).any())).eval(),
        IDS - 4,
    ),
}
QUICK = ("pools", "experts", "while", "integers")


@pytest.mark.parametrize("name", [pytest.param(x, marks=[LONG] * (x not in QUICK)) for x in NETS])
def test_results_and_gradients_are_eagers(name):
    check(*NETS[name]())


@pytest.mark.parametrize(
    ("device", "settings"),
    [
        (SPARSE, {"mode": "mean"}),
        (PLAIN, {"mode": "mean"}),
        (SPARSE, {"mode": "max"}),
        (SPARSE, {"mode": "mean", "padding_idx": 5, "sparse": True}),
        (SPARSE, {"mode": "sum"}),
        (PLAIN, {"mode": "sum"}),
    ],
)
def test_bags_and_their_gradients_reach_the_sparsecores(device, settings):
    weights = nn.Parameter(R(9)) if settings["mode"] == "sum" else None
    net = Net(
        lambda s, *x: s.bag(*x, s.weights), bag=nn.EmbeddingBag(10, 6, **settings), weights=weights
    )
    check(net, IDS, OFFSETS, device=device)
    if device is SPARSE and settings["mode"] != "max":
        assert sum(tile["lookups"] for tile in device.stats.tile_counters) >= 9
        assert device.stats.counters["sparse_write_bytes"]


def test_a_program_does_not_depend_on_the_order_of_any_set_of_nodes(monkeypatch):
    """Nodes hash by their addresses, which differ from one process to the next."""
    compile_graph, (net, x) = traced.compile_graph, NETS["experts"]()

    def programs(salt):
        def recorded(*arguments, **options):
            found.append(to_elf((result := compile_graph(*arguments, **options)).program))
            return result

        found = []
        monkeypatch.setattr(traced, "compile_graph", recorded)
        monkeypatch.setattr(Node, "__hash__", lambda node: hash((salt, node.serial)))
        torch.compiler.reset()
        compiled(net)(x).sum().backward()
        return found

    assert len(first := programs(1)) == 2 and programs(2) == first


def test_a_floor_division_of_floats_is_of_the_exact_quotient():
    def floors(net, a, b):
        return a // 0.1, a // -2, torch.div(a, b, rounding_mode="floor")

    a = torch.tensor([1, 2, -1, 0.5, 7, -7, 6, 3, -3])
    b = torch.tensor([0.1, -0.1, 0.1, 0.1, -2, 2, 3, 0, torch.inf])
    check(Net(floors).eval(), a, b, tolerance=0)


def test_a_comparison_rounds_to_the_narrow_float_that_it_has():
    def relations(net, x, number, integers):
        return x == 0.1, x > 0.1, x.half() <= 0.1, x == number, integers == x, x == number[None]

    x = torch.tensor([0.1, 0.2, 256]).bfloat16()
    check(Net(relations).eval(), x, torch.tensor(0.1), torch.tensor([0, 1, 257]))


def narrow_integers(u, s, number):
    odd = s.short() | 1
    return u == -1, u < 300, s > 200, u == number, u & -2, s * 200, 3**u, odd ** odd.abs()


def narrow_floats(x, integers):
    truncated = torch.div(x, x.flip(0) * 0.1, rounding_mode="trunc")
    return (
        x % 0.1,
        x.half().fmod(0.1),
        integers % x,
        truncated,
        (x * 9).to(torch.float8_e4m3fn).float(),
    )


def special_values(x):
    norm, spread = torch.linalg.vector_norm(x, 0), x[1:].var(correction=3)
    elu = torch.ops.aten.elu(x, 1, 2, -1)
    return x.sign(), norm, spread, elu, x.erfc().log(), (x / 7).round(decimals=2)


def no_axes(x, z, i):
    picked = x.gather(1, i.new_zeros(0)), x[0].gather(0, i), z.index_select(0, i)
    scattered = x[0].long().scatter_reduce(0, i, i - 1, "amax", include_self=False)
    return x.any(dim=()), x.all(dim=()), z.sort(), z.softmax(0), z.flip(0), picked, scattered


def arguments(x):
    tables = torch.arange(-2.5, 5, 1.5, dtype=torch.int32), torch.linspace(4.3, 1, 9, dtype=int)
    padded = functional.pad(x, (-3, 3), "reflect"), functional.pad(x, (2, -5), "replicate")
    return torch.add(x > 0, x < 0, alpha=False), tables, padded


def items(x):
    n = x.max().item()
    return x.float() * (n == 5), x.int() * (n * 100), x * (n / 2), n // -2


T = torch.tensor
EDGES = {
    narrow_integers: (T([0, 44, 100, 255]).byte(), T([-56, 100, 127, -1]).char(), T(300)),
    narrow_floats: (T([1, 2, -1, 0.3, 7, 100.5]).bfloat16(), T([0, 257, -1, 2049, 300, -7])),
    special_values: (T([torch.nan, -1.5, 0, 7]),),
    no_axes: (T([[0.0, 2], [3, 4]]), T(2.5), T(0)),
    arguments: (T([[1.0, -2, 3, -4, 5]]),),
    items: (T([0, 5, 1]).byte(),),
}


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize("function", EDGES)
def test_edges_of_types_shapes_and_arguments_are_eagers(function):
    options = {"device": PLAIN, "precision": "highest"}
    run = torch.compile(function, backend="tpugen", options=options, fullgraph=True)
    got, want = (f(*EDGES[function]) for f in (run, function))
    torch.testing.assert_close(got, want, rtol=0, atol=1e-5, equal_nan=True)


def test_a_narrow_random_number_stays_below_one():
    assert compiled(lambda x: torch.rand_like(x))(torch.zeros(4000).bfloat16()).max() < 1


def test_a_tensor_that_the_chip_cannot_hold_is_refused():
    for x, why in (R(2, dtype=torch.cdouble), "complex128"), (R(2, device="meta"), "meta"):
        with pytest.raises(InputError, match=why):
            to_array(x)


def test_attention_takes_a_scale_of_zero():
    def attend(net, q):
        return functional.scaled_dot_product_attention(q, q, q, scale=0.0)

    check(Net(attend).eval(), R(1, 1, 2, 2))


def test_bf16_modules_and_changing_shapes():
    net = nn.Sequential(nn.Linear(4, 8), nn.RMSNorm(8), nn.Linear(8, 2)).bfloat16()
    run = compiled(net)
    with torch.no_grad():
        for x in (R(batch, 4).bfloat16() for batch in (2, 3, 5)):
            torch.testing.assert_close(run(x), net(x), rtol=0.05, atol=0.05)


def test_parameters_stay_in_hbm_until_they_change():
    net, x = nn.Linear(32, 32), R(1, 32)
    run = compiled(net)
    with torch.no_grad():
        run(x), run(x)
        assert SPARSE.stats.host_bytes == 2 * x.nbytes
        net.weight.data *= 2  # which PyTorch's own count of versions misses
        torch.testing.assert_close(run(x), net(x), rtol=0.05, atol=0.05)
        SPARSE.close()
        torch.testing.assert_close(run(x), net(x), rtol=0.05, atol=0.05)


def test_dropout_draws_on_the_chip_from_pytorchs_seed():
    run, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(40, 50, requires_grad=True)
    torch.manual_seed(3)
    first, second = run(x), run(x)
    torch.manual_seed(3)
    assert torch.equal(run(x), first) and not torch.equal(first, second)
    assert 0.2 < (first == 0).float().mean() < 0.3
    first.sum().backward()
    torch.testing.assert_close(x.grad, first.detach())


def test_nothing_runs_on_the_cpu_in_silence():
    with pytest.raises(Exception, match=r"not supported:\n  aten._linalg_det"):
        compiled(torch.linalg.det)(R(3, 3))
    with pytest.warns(RuntimeWarning, match=r"test_torch.py.* to the CPU"):
        compiled(lambda x: (x + 1).tolist())(R(3))
    with pytest.raises(Exception, match="unknown option 'chip'"):
        compiled(torch.sin, chip="v4")(R(3))


def test_a_bad_id_or_class_is_an_error():
    with pytest.raises(InputError, match=r"out of range in 'words.embedding'"):
        compiled(Net(lambda s, ids: s.words(ids), words=nn.Embedding(9, 4)))(IDS)
    with pytest.raises(InputError, match="Class values"):
        compiled(lambda ids: functional.one_hot(ids, 9))(IDS)


@pytest.mark.parametrize(
    ("task", "config"),
    [("dlrm", "v5e-4"), ("dlrm", "v4-4"), ("cnn", "v4-4"), ("transformer", "v4-4")],
)
def test_training_on_the_rtl(task, config, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train_torch.py", task, config.partition("-")[0]])
    assert runpy.run_path(Path(__file__).parents[1] / "examples/train_torch.py")["main"]() == 0
