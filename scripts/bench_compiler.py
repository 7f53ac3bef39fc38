"""The time that large models take to compile, and the memory that one takes to run."""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import networks
import numpy as np
import onnx
from bench_result import Result
from onnx import TensorProto, helper

import tpugen

_LAYERS, _WIDTH = 96, 4096  # 3 GiB in bf16


def resnet50() -> onnx.ModelProto:
    """With random weights, and its batch norms folded in."""
    random, g = np.random.default_rng(0), networks.Writer({})

    def conv(name: str, x: str, inputs: int, outputs: int, side: int, stride: int = 1) -> str:
        w = random.standard_normal((outputs, inputs, side, side), np.float32)
        settings = {"strides": [stride] * 2, "pads": [side // 2] * 4}
        return g.add("Conv", name, x, w, w[:, 0, 0, 0], **settings)

    def relu(x: str) -> str:
        return g.add("Relu", f"{x}.relu", x)

    x, channels = relu(conv("stem", "image", 3, 64, 7, 2)), 64
    x = g.add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name, width, stride = f"{stage}.{block}", 64 << stage, 1 + bool(stage and not block)
            y = relu(conv(f"{name}.a", x, channels, width, 1))
            y = relu(conv(f"{name}.b", y, width, width, 3, stride))
            y = conv(f"{name}.c", y, width, 4 * width, 1)
            x = x if block else conv(f"{name}.down", x, channels, 4 * width, 1, stride)
            x, channels = relu(g.add("Add", name, x, y)), 4 * width
    x = g.add("Flatten", "flat", g.add("GlobalAveragePool", "mean", x))
    x = g.add("MatMul", "logits", x, random.standard_normal((2048, 1000), np.float32))
    return g.model({"image": (TensorProto.FLOAT, [1, 3, 224, 224])}, [x])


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
    model, began = resnet50(), time.process_time()
    tpugen.Device("v5e").compile(model, {"image": np.zeros((1, 3, 224, 224))})
    took = time.process_time() - began
    yield Result("v5e, true size", "compiling ResNet-50", None, f"{took:.1f} s", "10 s", took < 10)
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as alone:
        right, peak = alone.submit(_run_a_large_model, Path(folder)).result()
    figure = f"{peak / 1e9:.1f} GB" if right else "a wrong result"
    yield Result("", "3 GiB of weights, on the model", None, figure, "12 GB", right and peak < 12e9)
