"""The time that large models take to compile, and the memory that one takes to run."""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yardsticks
from bench_result import Result
from onnx import TensorProto, helper

import tpugen

_LAYERS, _WIDTH = 96, 4096  # 3 GiB in bf16


def _run_a_large_model(folder: Path) -> tuple[bool, int]:
    """Each layer permutes its input. Returns whether the result is right, and the peak memory."""
    random, tensors, expected = np.random.default_rng(0), [], np.arange(_WIDTH) % 251.0
    x = expected[None]
    with (folder / "weights").open("wb") as file:
        for n in range(_LAYERS):
            tensor = TensorProto(name=f"w{n}", dims=[_WIDTH] * 2, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": 4 * _WIDTH**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            order, w = random.permutation(_WIDTH), np.zeros((_WIDTH, _WIDTH), np.float32)
            w[order, np.arange(_WIDTH)], expected = 1, expected[order]
            w.tofile(file)
            tensors.append(tensor)
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(_LAYERS)]
    ends = [
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, x.shape)] for n in (0, _LAYERS)
    ]
    model = helper.make_model(helper.make_graph(nodes, "large", ends[0], ends[1], tensors))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    (y,) = tpugen.Device("v5e", backend="model").run(folder / "large.onnx", {"x0": x}).values()
    return bool((y == expected).all()), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compiler() -> Iterator[Result]:
    net, began = yardsticks.resnet50(), time.process_time()
    tpugen.Device("v5e").compile(net.model, net.inputs)
    took = time.process_time() - began
    yield Result("v5e, true size", "compiling ResNet-50", None, f"{took:.1f} s", "10 s", took < 10)
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as alone:
        right, peak = alone.submit(_run_a_large_model, Path(folder)).result()
    figure = f"{peak / 1e9:.1f} GB" if right else "a wrong result"
    yield Result("", "3 GiB of weights, on the model", None, figure, "12 GB", right and peak < 12e9)
