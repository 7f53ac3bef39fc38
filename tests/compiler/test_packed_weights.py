"""Quantised weights stay packed where the chip can unpack them, and give the same bits."""

import ml_dtypes
import numpy as np
import pytest

from tpugen import Device, InputError, KernelBuilder, load_chip
from tpugen.arch.packed import MXFP4, Packed
from tpugen.compiler.frontends.hub.quantising import FORMATS, quantised
from tpugen.models.unpacker import unpack

K, N = 70, 21


def blocked(net, dtype, block, rows=3):
    """Its first column has every code."""
    groups = (-(-K // block), N) if block else (N,)
    if dtype == ml_dtypes.float4_e2m1fn:
        codes = (np.arange(K * N).reshape(N, K).T % 16).astype(np.uint8).view(dtype)
        parts = [codes, np.float32(2.0 ** net.random.integers(-9, 9, groups))]
    else:
        span = ml_dtypes.iinfo(dtype)
        codes, zeros = (net.random.integers(span.min, span.max + 1, x) for x in ((K, N), groups))
        parts = [codes.astype(dtype), net.normal(*groups), zeros.astype(dtype)]
    weights = net.DequantizeLinear(*parts, **({"axis": 0, "block_size": block} if block else {}))
    return net.MatMul(net.input(net.normal(rows, K)), weights)


@pytest.mark.parametrize("config", ["v5e-8", "wide"])
def test_each_type_gives_the_bits_of_dequantising_beforehand(new_net, chip):
    net = new_net(opset=23)
    kinds = [(np.int8, 32), (np.uint8, 0), (ml_dtypes.int4, 16), (ml_dtypes.uint4, 10)]
    model = net.model(*(blocked(net, *x) for x in (*kinds, (ml_dtypes.float4_e2m1fn, 32))))
    packing, plain = Device(chip), Device(chip, None, "model", {"packed_weights": False})
    got, want = (x.run(model, net.inputs) for x in (packing, plain))
    assert all(got[name].tobytes() == x.tobytes() for name, x in want.items())
    saved = plain.stats.hbm_bytes - packing.stats.hbm_bytes
    assert saved > 0.4 * 5 * 2 * K * N


def test_packed_weights_under_a_norm_and_in_a_bundle(new_net, tmp_path):
    net = new_net(opset=23)
    y = net.LayerNormalization(blocked(net, ml_dtypes.int4, 16, rows=64), net.normal(N))
    devices = [Device("v5e", 8, "model", {"packed_weights": x}) for x in (True, False)]
    got, want = (x.run(net.model(y), net.inputs)[y] for x in devices)
    assert got.tobytes() == want.tobytes()
    devices[0].compile(net.model(y), net.inputs).save(tmp_path)
    with pytest.raises(InputError, match="needs the option packed_weights"):
        devices[1].load(tmp_path)


@pytest.mark.parametrize(("block", "precision"), [(7, None), (2, None), (32, "highest")])
def test_what_cannot_be_packed_is_dequantised(new_net, block, precision):
    net = new_net(opset=21)
    model = net.model(y := blocked(net, np.int8, block))
    got = Device("v5e", 8, "model").run(model, net.inputs, precision=precision)[y]
    want = net.expected(model)[y]
    assert abs(got - want).max() < abs(want).max() * (1e-5 if precision else 1e-2)


def test_a_kernel_is_refused_packed_weights_that_the_chip_cannot_take():
    with pytest.raises(InputError, match="packed_weights: true"):
        KernelBuilder(load_chip("v4", 4)).issue("matmul.packed", "mxfp4")
    with pytest.raises(InputError, match="unknown packed type"):
        KernelBuilder(load_chip("v5e", 4)).issue("matmul.packed", "bf16")


def test_every_code_and_scale_of_mxfp4_is_the_specifications():
    codes, scales = np.arange(16, dtype=np.uint8)[:, None], np.arange(256, dtype=np.uint8)[None]
    got = unpack(Packed(MXFP4, 32).pack(codes.repeat(256, 1), scales, None), Packed(MXFP4, 32), 16)
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    want = np.concatenate([sizes, -sizes])[:, None] * 2.0 ** (np.arange(255) - 127)
    want = np.where(abs(want) >= 2.0**128, np.copysign(np.inf, want), want * (abs(want) >= 2**-126))
    assert (got[:, :255].astype(np.float64) == want).all()
    assert np.isnan(got[:, 255].astype(np.float32)).all()


@pytest.mark.parametrize(("name", "error"), [("int8", 0.009), ("int4", 0.12), ("mxfp4", 0.13)])
def test_quantising_keeps_the_weights_close(name, error, random):
    weights = random.standard_normal((301, 9)).astype(np.float32) * 10.0 ** np.arange(-6, 3)
    weights[:, 4] = 0
    back = unpack(quantised(weights, FORMATS[name]), FORMATS[name], 301).astype(np.float32)
    assert (np.linalg.norm(back - weights, axis=0) <= error * np.linalg.norm(weights, axis=0)).all()
