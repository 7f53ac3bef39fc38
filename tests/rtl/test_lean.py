"""Narrow chips give the same results and faults, and name the options that they lack."""

import numpy as np
import pytest

from tpugen import ChipFault, Device, InputError, lang, load_chip, load_program, ops, to_elf
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.options import Option
from tpugen.runtime.compare import compare
from tpugen.testbench.programs.faults import INPUTS, Faulty

on_lean = pytest.mark.parametrize("config", ["lean"])


@on_lean
@pytest.mark.parametrize("types", ["int8,int8", "int8,uint8", "uint8,int8", "uint8,uint8"])
def test_packed_cells_multiply_every_pair_of_signs(chip, types, random):
    limits = [np.iinfo(name) for name in types.split(",")]
    a, b = (random.choice([x.min, x.max, x.max, 3], (37, 37)) for x in limits)
    a[0], b[:, 0] = limits[0].max, limits[1].max
    assert (Device(chip).matmul(a, b, types) == a @ b).all()


@on_lean
def test_a_kernel_for_the_plain_chip_gives_the_same_bits(chip, random):
    plain = load_chip(chip, overrides={"port_width": 0, "vector_lanes": 0, "macs_per_dsp": 1})
    assert plain.config_hash == chip.config_hash
    p = lang.ProgramBuilder(plain)
    x, y = p.input("x", "int8", (19, 21)), p.output("y", "int32", (21, 19))

    def body(x, y):
        y[...] = x[...] * 3 - x[...].max() + x[...].sum()

    p.call(body, inputs=[x], outputs=[sums := p.temporary("int32", x.shape)])
    ops.transpose(p, sums, y)
    program, values = p.build(), random.integers(-128, 128, (19, 21))
    expected = values * 3 - values.max(1, keepdims=True) + values.sum(1, keepdims=True)
    compare(Device(chip).execute(program, {"x": values}), {"y": expected.T.astype(np.int32)})


_COPY = "set length, 4; set dst, s0; set src, s1; set count0, 2; set dst_stride0, 4; "
_BLOCK = "set m, 2; set k, 1; set n, 1; set weights, s0; set src, s0; set dst, s0; "
_MATMUL = "bad: matmul zero, int8, int8"


@on_lean
@pytest.mark.parametrize(
    ("source", "unit"),
    [
        (_COPY + "set dst_stride0, t0; bad: load zero", Unit.LOAD),
        (_COPY + "neg t0, t0; set dst_stride0, t0; bad: load zero", Unit.LOAD),
        (_COPY + "add t0, t0, s0; set dst, t0; bad: load zero", Unit.LOAD),
        (_COPY + "set length, 4(t0); bad: load.zero zero", Unit.LOAD),
        (_COPY + "set count0, 2(t0); bad: load.zero zero", Unit.LOAD),
        (_COPY + "slli t0, t0, 2; set dst_stride0, t0; bad: load zero", Unit.LOAD),
        (_BLOCK + "set src_stride0, t0; " + _MATMUL, Unit.MATMUL),
        (_BLOCK + "sub t0, s0, t0; set weights, t0; " + _MATMUL, Unit.WEIGHTS),
        (_BLOCK + "neg t0, t0; set dst_stride0, t0; bad: drain zero", Unit.DRAIN),
    ],
)
def test_narrow_control_lets_nothing_wrap_back_in(chip, source, unit):
    """Each power of two from VMEM's size up would be zero in few enough bits."""
    device = Device(chip)
    for bit in (*range(chip.vmem.bit_length() - 1, chip.vmem.bit_length() + 3), 29):
        case = Faulty(f"li t0, {1 << bit}; {source}", Cause.ADDRESS_OUT_OF_RANGE, unit)
        program, pc = case.build(chip)
        with pytest.raises(ChipFault) as caught:
            device.execute(program, INPUTS)
        assert (caught.value.cause, caught.value.unit, caught.value.pc) == (*case[1:], pc), bit


def program_of(chip, formula):
    p = lang.ProgramBuilder(chip)
    ops.elementwise(
        p, formula, p.constant(np.arange(9, dtype=np.int32)), out=p.output("y", "int32", [9])
    )
    return p.build()


@pytest.mark.parametrize(
    ("option", "formula"),
    [(Option.RANDOM, lambda x: lang.random_bits(x, 7)), (Option.MULTIPLIER, lambda x: x * x)],
)
def test_a_missing_option_is_named(option, formula, tmp_path):
    key, full = option.name.lower(), load_chip("v1", 4)
    lacking, complaint = load_chip(full, overrides={key: "no"}), f"option {key}.*{key}: true"
    with pytest.raises(InputError, match=complaint):
        program_of(lacking, formula)
    (path := tmp_path / "kernel.elf").write_bytes(to_elf(program_of(full, formula)))
    assert load_program(path).options == {option}
    with pytest.raises(InputError, match=complaint):
        Device(lacking, backend="model").execute(path)
    assert Device(lacking, backend="model").execute(program_of(full, lambda x: x + x))["y"][8] == 16


def test_a_chip_without_counters_claims_no_figures():
    device = Device("v1", 4, "model", {"counters": False})
    assert device.matmul([[2]], [[3]]) == 6
    assert (device.stats.counters, device.stats.mxu_utilization) == ({}, None)
