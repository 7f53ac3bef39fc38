"""Bundles, and the C driver against the RTL."""

import ctypes as c
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tpugen import InputError, SimulatedHbm, assemble, load_chip, ops
from tpugen import lang as tl
from tpugen.arch.faults import Cause
from tpugen.arch.options import Option
from tpugen.compiler.interface import Compiled
from tpugen.flow.tools import child_environment, require
from tpugen.kernels.formats.bundle import load_bundle
from tpugen.runtime.backends.fast import FastBackend
from tpugen.runtime.host.bundles import bundle_of, write_bundle

BASE, WINDOW = 0x7_1234_5000, 1 << 18
ROOT = Path(__file__).parents[2]
OK, BAD_BUNDLE, NEWER, WRONG_CHIP, BAD_MEMORY, BUSY, FAULT, MISMATCH = range(8)

READ = c.CFUNCTYPE(c.c_uint32, c.c_void_p, c.c_uint32)
WRITE = c.CFUNCTYPE(None, c.c_void_p, c.c_uint32, c.c_uint32)
CACHE = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_size_t)
WAIT = c.CFUNCTYPE(c.c_int, c.c_void_p)


class Platform(c.Structure):
    _fields_ = (
        *(("context", c.c_void_p), ("hbm", c.c_void_p), ("base", c.c_uint64), ("size", c.c_uint64)),
        *(
            ("read", READ),
            ("write", WRITE),
            ("flush", CACHE),
            ("invalidate", CACHE),
            ("wait", WAIT),
        ),
    )


class Job(c.Structure):
    _fields_ = (
        *(("platform", c.c_void_p), ("bundle", c.c_void_p), ("offsets", c.c_uint64 * 2)),
        *(("cycles", c.c_uint64), ("fault", c.c_uint32), ("fault_pc", c.c_uint32)),
    )


def layer(chip, random):
    """It has a constant, a temporary and a state, and so every kind of buffer that lang makes."""
    p = tl.ProgramBuilder(chip)
    weights = random.integers(-128, 128, (9, 6), np.int8)
    product = ops.matmul(p, p.input("x", "int8", (5, 9)), p.constant(weights))
    total = p.state("total", "int32", (5, 6))
    ops.elementwise(p, lambda a, b: a + b, product, total, out=total)
    ops.relu(p, product, p.output("y", "int32", (5, 6)))
    inputs = {"x": random.integers(-128, 128, (5, 9)), "total": np.ones((5, 6), int)}
    return bundle_of(chip, Compiled.of(p.build(), inputs)), weights


class Host:
    """A processor whose cache never writes back or refills by itself: only the hooks move data."""

    def __init__(self, chip, folder, base=BASE):
        command = [
            "cc",
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-shared",
            "-fPIC",
        ]
        env = child_environment(require("verilator"))
        subprocess.run(
            [*command, "tpugen_driver.c", "-o", "driver.so"], cwd=folder, env=env, check=True
        )
        self.driver, self.job = c.CDLL(folder / "driver.so"), Job()
        self.driver.tpugen_buffer.restype = c.c_void_p
        self.cache, self.patience = c.create_string_buffer(WINDOW), 1000
        self.chip = rtl = FastBackend(chip, SimulatedHbm(base=base, stall=0.2), None)
        start = c.addressof(self.cache)
        self.platform = Platform(
            *(None, start, base, WINDOW),
            READ(lambda _, at: rtl.read_register(at)),
            WRITE(lambda _, at, value: rtl.write_register(at, value)),
            CACHE(lambda _, at, n: rtl.write_hbm(at - start, c.string_at(at, n))),
            CACHE(lambda _, at, n: c.memmove(at, rtl.read_hbm(at - start, n), n) and None),
            WAIT(self._wait),
        )

    def _wait(self, context):
        self.patience -= 1
        return not self.chip.run(50) and self.patience < 0

    def load(self, file):
        self.file = c.create_string_buffer(bytes(file))
        return self.call("load", c.byref(self.platform), self.file, c.c_size_t(len(file)))

    def call(self, name, *arguments):
        return getattr(self.driver, f"tpugen_{name}")(c.byref(self.job), *arguments)

    def array(self, name, dtype):
        size = c.c_size_t()
        start = self.call("buffer", name.encode(), c.byref(size))
        return np.frombuffer((c.c_char * size.value).from_address(start), dtype)


@pytest.mark.parametrize("config", ["v1-4"])
def test_the_c_driver_runs_a_bundle_high_in_memory(chip, random, tmp_path):
    bundle, weights = layer(chip, random)
    write_bundle(tmp_path, chip, bundle)
    host = Host(chip, tmp_path)
    assert host.load((tmp_path / "bundle.bin").read_bytes()) == OK
    assert host.call("self_test") == OK and host.job.cycles > 300
    x, before = random.integers(-128, 128, (5, 9)), host.array("total", np.int32).copy()
    host.array("x", np.int8)[:] = x.ravel()
    assert host.call("run") == OK and host.call("buffer", b"z", None) is None
    assert (host.array("y", np.int32) == np.maximum(x @ weights, 0).ravel()).all()
    assert (host.array("total", np.int32) == before + (x @ weights).ravel()).all()
    host.platform.invalidate = CACHE()
    assert host.call("self_test") == MISMATCH


@pytest.mark.parametrize("config", ["wide"])
def test_the_c_driver_refuses_a_chip_that_lacks_an_option(chip, random, tmp_path):
    bundle, _ = layer(chip, random)
    write_bundle(tmp_path, chip, bundle)
    host = Host(chip, tmp_path)
    assert (host.load(bundle.to_bytes()), host.call("self_test")) == (OK, OK)
    assert Host(load_chip("v5e", 4), tmp_path).load(bundle.to_bytes()) == WRONG_CHIP
    greedy = replace(bundle, program=replace(bundle.program, options=frozenset(Option)))
    assert Host(chip, tmp_path).load(greedy.to_bytes()) == WRONG_CHIP


@pytest.mark.parametrize("config", ["lean"])
def test_a_basic_option_leaves_a_bundle_fit_for_the_first_driver(chip, random, tmp_path):
    bundle, _ = layer(chip, random)
    write_bundle(tmp_path, chip, bundle)
    host = Host(chip, tmp_path, base=0x1234_5000)
    for option, status in ((Option.MULTIPLIER, OK), (Option.RANDOM, WRONG_CHIP)):
        needy = replace(bundle, program=replace(bundle.program, options=frozenset({option})))
        (tmp_path / "bundle.bin").write_bytes(raw := needy.to_bytes())
        assert (host.load(raw), raw[16:20]) == (status, b"\1\0\0\0")
        assert load_bundle(tmp_path).program.options == {option}


@pytest.mark.parametrize("config", ["v1-4"])
def test_the_c_driver_refuses_and_recovers(chip, random, tmp_path):
    bundle, _ = layer(chip, random)
    write_bundle(tmp_path, chip, bundle)
    host, good = Host(chip, tmp_path), bundle.to_bytes()
    elsewhere = layer(load_chip(chip, overrides={"mxus": 2}), random)[0].to_bytes()
    files = {good[:-1]: BAD_BUNDLE, good[:-1] + b"?": BAD_BUNDLE, b"": BAD_BUNDLE}
    files |= {good[:4] + b"\2" + good[5:]: NEWER, elsewhere: WRONG_CHIP}
    assert [host.load(file) for file in files] == list(files.values())
    host.platform.size = 8192
    assert host.load(good) == BAD_MEMORY
    host.platform.size = WINDOW

    outside = f"li t0, HBM + {WINDOW}\nset dst, t0\nset length, 1\nstore.zero zero\necall"
    endless = "again: addi t0, t0, 1\nj again"
    for source, cause in ((outside, Cause.ADDRESS_OUT_OF_RANGE), (endless, Cause.HOST_ABORT)):
        host.patience = 20
        assert host.load(type(bundle)(assemble(source), chip.config_hash, {}, {}).to_bytes()) == OK
        assert (host.call("run"), host.job.fault % 256) == (FAULT, cause)
    host.patience = 1000
    assert (host.load(good), host.call("self_test")) == (OK, OK)


@pytest.mark.parametrize(
    "folder",
    sorted(ROOT.glob("tests/releases/*/bundles/*")),
    ids=lambda x: f"{x.parts[-3]}-{x.name}",
)
def test_a_released_bundle_runs_through_its_own_driver_and_todays(folder, tmp_path):
    chip, then, now = load_chip(folder / "tpu.yaml"), tmp_path / "then", tmp_path / "now"
    shutil.copytree(folder, then)
    write_bundle(now, chip, load_bundle(folder))
    for host in (Host(chip, then), Host(chip, now)):
        for source in (then, now):
            host.patience = 10_000
            assert (host.load((source / "bundle.bin").read_bytes()), host.call("self_test")) == (
                OK,
                OK,
            )


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize(("bits", "base"), [(32, 1 << 32), (24, 1 << 24), (64, 1 << 64)])
def test_the_c_driver_refuses_a_window_past_the_chips_addresses(chip, bits, base, random, tmp_path):
    """The width comes from the header, so the wider chip's RTL can answer for the registers."""
    bundle, _ = layer(chip, random)
    write_bundle(tmp_path, load_chip("v1", 4, {"axi.addr_width": bits}), bundle)
    host = Host(chip, tmp_path)
    for start, status in ((base - WINDOW, OK), (base - WINDOW + 4096, BAD_MEMORY)):
        host.platform.base = start
        assert host.load(bundle.to_bytes()) == status
    host.platform.base = 1 << 35
    assert host.load(bundle.to_bytes()) == (OK if bits > 35 else BAD_MEMORY)


def test_the_manuals_cache_hooks_have_the_drivers_types(tmp_path):
    (hooks,) = re.findall(r"```c\n(static.*?)```", (ROOT / "docs/fpga.md").read_text(), re.DOTALL)
    xilinx = "typedef intptr_t INTPTR; void Xil_DCacheFlushRange(INTPTR, uint32_t);"
    xilinx += "void Xil_DCacheInvalidateRange(INTPTR, uint32_t);"
    use = "tpugen_platform platform = {.flush = flush, .invalidate = invalidate};"
    (tmp_path / "host.c").write_text(f'#include "tpugen_driver.h"\n{xilinx}\n{hooks}\n{use}\n')
    command = ["cc", "-Werror", "-c", "host.c", "-I", ROOT / "tpugen/runtime/host"]
    subprocess.run(command, cwd=tmp_path, env=child_environment(require("verilator")), check=True)


def test_a_bundle_reads_back_whole_or_not_at_all(random, tmp_path):
    chip = load_chip("v1", 4)
    bundle, _ = layer(chip, random)
    write_bundle(tmp_path, chip, bundle)
    assert load_bundle(tmp_path) == bundle
    file, good = tmp_path / "bundle.bin", bundle.to_bytes()
    for bad, message in (
        (good[:100], "damaged or truncated"),
        (good[:70] + b"?" + good[71:], "damaged or truncated"),
        (good[:4] + b"\2" + good[5:], "newer tpugen"),
        (b"mine", "not a bundle"),
    ):
        file.write_bytes(bad)
        with pytest.raises(InputError, match=message):
            load_bundle(file)
    with pytest.raises(InputError, match="did not write"):
        write_bundle(tmp_path, chip, bundle)
    assert file.read_bytes() == b"mine"
