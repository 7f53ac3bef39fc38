"""Each width gives its speed, and programs that need an option are refused without it."""

import numpy as np
import pytest

from tpugen import (
    Device,
    InputError,
    KernelBuilder,
    Queue,
    assemble,
    lang,
    load_program,
    ops,
    to_elf,
)
from tpugen.arch.errors import HazardError
from tpugen.arch.options import Option
from tpugen.runtime.compare import compare

on_wide = pytest.mark.parametrize("config", ["wide"])


def cycles_of_both(chip, build, inputs):
    """On that chip and on the preset, from the same program, whose results must agree."""
    devices = Device(chip), Device("v5e", 4)
    program = build(devices[1].chip)
    compare(*(device.execute(program, inputs) for device in devices))
    return [device.stats.cycles for device in devices]


@on_wide
@pytest.mark.parametrize("runs", [1, 600])
def test_two_channels_move_two_rows_in_a_cycle(chip, random, runs):
    length = 600 * 96 // runs

    def build(chip):
        k = KernelBuilder(chip)
        x, y = k.input("x", "uint8", [600 * 96]), k.output("y", "uint8", [600 * 96])
        room, loaded = k.vmem(600 * 96), k.variable()
        shape = {"length": length, "count0": runs, "src_stride0": length, "dst_stride0": length}
        k.issue("load", ticket=loaded, src=x, dst=room, **shape)
        k.wait(Queue.STORE, Queue.LOAD, loaded)
        k.issue("store", src=room, dst=y, **shape)
        return k.build()

    wide, plain = cycles_of_both(chip, build, {"x": random.integers(0, 256, 600 * 96)})
    assert wide < 0.62 * plain


@on_wide
def test_four_pipes_take_a_quarter_of_the_time(chip, random):
    def build(chip):
        p = lang.ProgramBuilder(chip)

        def body(x, y):
            y[...] = lang.tanh(lang.gelu(lang.tanh(x[...])))

        p.call(
            body,
            inputs=[p.input("x", "float32", (128, 16))],
            outputs=[p.output("y", "float32", (128, 16))],
        )
        return p.build()

    wide, plain = cycles_of_both(chip, build, {"x": random.standard_normal((128, 16))})
    assert wide < 0.3 * plain


@on_wide
def test_a_program_lists_its_options_and_keeps_them_in_a_file(chip, tmp_path):
    p = lang.ProgramBuilder(chip)
    ops.matmul(p, p.constant(np.ones((9, 4), np.int8)), p.constant(np.ones((4, 4), np.int8)))
    (path := tmp_path / "split.elf").write_bytes(to_elf(p.build()))
    for program in (load_program(path), assemble("set.ext split, 1\necall")):
        assert program.options == {Option.TWO_TEAMS}
        Device(chip).execute(program)
        with pytest.raises(InputError, match=r"needs the option two_teams.*mxu_ports of 2"):
            Device("v5e", 4, "model").execute(program)


@on_wide
def test_the_builder_refuses_more_teams_than_ports(chip):
    with pytest.raises(InputError, match="needs mxu_ports of 8 or more, and chip v5e has 4"):
        KernelBuilder(chip).issue("drain", batch=8)


@on_wide
@pytest.mark.parametrize(
    "drain",
    [
        "set m, 4; set n, 4",
        "set m, 4; set n, 3; set.ext split, 1",
        "set m, 3; set n, 4; set.ext split, 1",
    ],
)
def test_split_sums_are_found_only_as_they_were_left(chip, drain):
    source = f"""li s0, VMEM; set dst, s0; set length, 64; load.zero t0; sync load, t0
        set src, s0; set weights, s0; set m, 4; set k, 1; set n, 4; set.ext split, 1
        matmul zero, int8, int8; set dst, 64(s0); set dst_stride0, 16; {drain}; drain zero; ecall"""
    with pytest.raises(HazardError, match="reads accumulator row 0"):
        Device(chip, backend="model").execute(assemble(source.replace(";", "\n")))
