"""Records what this release writes and promises, for every later one to be tested against."""

import argparse
import contextlib
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from release_facts import FACTS, PRESETS, ROOT

import tpugen
from tpugen import lang as tl
from tpugen import ops
from tpugen.arch.chip_file import dump_chip
from tpugen.testbench.programs.chips import LEAN, WIDE

_TWO_PORTS = "v4 --size 4 --set axi.data_width=64 --set axi.ports=2 --set mxus=1"
_TWO_PORTS += " --set adder_depth=5 --set vmem=6KiB --set sparsecores=2 --set sparse_tiles=2"
_TWO_PORTS += " --set spmem=16KiB"
_PACKED = """
    <ir_version: 10, opset_import: ["" : 21]>
    packed (float[3, 32] x) => (float[3, 20] y) {
        weights = DequantizeLinear <axis = 0, block_size = 16> (codes, scales)
        logits = MatMul(x, weights)
        y = Softmax(logits)
    }
"""
_Arrays = Mapping[str, np.ndarray]


def _tpugen(line: str) -> bytes:
    return subprocess.check_output([sys.executable, "-m", "tpugen", *line.split()])


def _chips() -> None:
    Path("chips").mkdir()
    resolved = {name: name for name in PRESETS} | {"two-ports": _TWO_PORTS}
    resolved |= {
        f"{name}-{size}": f"{name} --size {size}" for name in ("v1", "v5e") for size in (4, 8)
    }
    for name, chip in resolved.items():
        Path("chips", f"{name}.yaml").write_bytes(_tpugen(f"info {chip}"))
    for name, chip in {"wide": ("v5e", 4, WIDE), "lean": ("v1", 8, LEAN)}.items():
        Path("chips", f"{name}.yaml").write_text(dump_chip(tpugen.load_chip(*chip)))
    for path in (ROOT / "examples" / "chips").glob("*.yaml"):  # which start from presets
        shutil.copy(path, "chips")


def _store(name: str, program: tpugen.Program, inputs: _Arrays, outputs: _Arrays) -> None:
    """A program's name starts with that of its chip."""
    Path("programs", f"{name}.elf").write_bytes(tpugen.to_elf(program))
    for kind, arrays in (("inputs", inputs), ("outputs", outputs)):
        np.savez_compressed(f"programs/{name}.{kind}.npz", allow_pickle=False, **arrays)


def _run_and_store(name: str, program: tpugen.Program, inputs: _Arrays) -> None:
    device = tpugen.Device(f"chips/{name.partition('.')[0]}.yaml", backend="model")
    _store(name, program, inputs, device.execute(program, inputs))


def _programs(random: np.random.Generator) -> None:
    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    def builder(chip: str) -> tl.ProgramBuilder:
        return tl.ProgramBuilder(tpugen.load_chip(f"chips/{chip}.yaml"))

    Path("programs").mkdir()
    square = {"a": random.integers(-128, 128, (8, 8), np.int8)}
    _run_and_store("v1-8.assembly", tpugen.load_program(ROOT / "examples" / "gram.s"), square)

    p = builder("v1-4")
    weights = p.constant(random.integers(-128, 128, (9, 6), np.int8))
    ops.relu(
        p, ops.matmul(p, p.input("x", "uint8", (5, 9)), weights), p.output("y", "int32", (5, 6))
    )
    _run_and_store("v1-4.layer", p.build(), {"x": random.integers(0, 256, (5, 9), np.uint8)})

    p = builder("v5e-4")
    q, k, v = (p.input(name, "bf16", (2, 9, 6)) for name in "qkv")
    mixed = ops.gelu(p, ops.attention(p, q, k, v, causal=True))
    ops.transpose(p, ops.softmax(p, mixed), p.output("y", "float32", (2, 6, 9)))
    _run_and_store("v5e-4.attention", p.build(), {name: normal(2, 9, 6) for name in "qkv"})

    p = builder("two-ports")
    ids, offsets = p.input("ids", "int32", (7,)), p.input("offsets", "int32", (3,))
    bags = ops.embedding_bag(p, p.input("table", "float32", (20, 8)), ids, offsets)
    ops.matmul(p, bags, p.constant(normal(8, 9)), p.output("y", "float32", (3, 9)))
    inputs = {"ids": random.integers(0, 20, 7), "offsets": np.array([0, 2, 2])}
    _run_and_store("two-ports.embedding", p.build(), inputs | {"table": normal(20, 8)})

    pod = tpugen.Pod("chips/v5e-4.yaml", 2, backend="model")
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    ops.all_reduce(p, p.input("x", "float32", (2, 50))[p.chip_id], p.output("y", "float32", (50,)))
    inputs = {"x": normal(2, 50)}
    _store("v5e-4.pod", p.build(), inputs, pod.execute(p.build(), inputs)[0])


def _bundles(random: np.random.Generator) -> None:
    subprocess.run([sys.executable, ROOT / "examples" / "small_model.py", "model"], check=True)
    shutil.copy(ROOT / "examples" / "workloads" / "config.json", "model")
    _tpugen("compile v1 --size 4 --matmul 9x10x11 -o bundles/matmul")
    _tpugen("compile v5e --size 4 model/model.onnx -i image=model/image.npy -o bundles/model")
    _tpugen("compile chips/lean.yaml --matmul 9x10x11 -o bundles/lean")

    model = onnx.parser.parse_model(_PACKED)
    codes = random.integers(-8, 8, (32, 20)).astype(ml_dtypes.int4)
    for name, array in {"codes": codes, "scales": random.random((2, 20), np.float32) / 8}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "model/packed.onnx")
    np.save("model/x.npy", random.standard_normal((3, 32), np.float32))
    _tpugen("compile chips/wide.yaml model/packed.onnx -i x=model/x.npy -o bundles/packed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, such as tests/releases/0.1")
    (folder := parser.parse_args().folder).mkdir(parents=True)
    with contextlib.chdir(folder):
        _chips()
        _programs(np.random.default_rng(0))
        _bundles(np.random.default_rng(1))
        _tpugen("plan v4 4x4x8 --topology twisted --failed 1 -o plan")
        for name, facts in FACTS.items():
            Path(f"{name}.txt").write_text("".join(f"{x}\n" for x in sorted(set(facts()))))


if __name__ == "__main__":
    main()
