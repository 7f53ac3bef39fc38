"""Writes small ONNX models, and runs them in ONNX Runtime."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """``net.Relu(x)`` adds a node. An operand is a name, or an array of weights.

    ``also`` names its further outputs.
    """

    def __init__(self, seed: int = 0, opset: int = 20) -> None:
        self.random, self.inputs = np.random.default_rng(seed), dict[str, np.ndarray]()
        self._opset, self._nodes, self._weights = opset, [], []

    def input(self, array: np.ndarray) -> str:
        self.inputs[name := f"x{len(self.inputs)}"] = array
        return name

    def weight(self, value: Any) -> str:
        array = np.float32(value) if isinstance(value, float) else value
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return (scale * self.random.standard_normal(shape)).astype(np.float32)

    def __getattr__(self, op: str) -> Callable[..., str]:
        def add(*operands: Any, also: Iterable[str] = (), **attributes: Any) -> str:
            name = f"{op.lower()}{len(self._nodes)}"
            names = [x if isinstance(x, str) else self.weight(x) for x in operands]
            self._nodes.append(helper.make_node(op, names, [name, *also], name, **attributes))
            return name

        return add

    def model(self, *outputs: str, domains: Iterable[str] = ()) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "net", inputs, results, self._weights)
        opsets = [helper.make_opsetid("", self._opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in domains if domain]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10)
        )

    def expected(self, model: onnx.ModelProto) -> dict[str, Any]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        names = [x.name for x in model.graph.output]
        return dict(zip(names, session.run(None, self.inputs), strict=True))
