"""ONNX's standard backend interface, so that ONNX's own tests can run on the chip.

``prepare``, ``run_model`` and ``run_node`` also take ``chip``, ``size`` and ``backend``, as
:class:`tpugen.Device` does, and ``dtype`` and ``precision``, as its ``run`` does. By default that
is the model of v5e at size 8, at the highest precision.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from tpugen.arch.arrays import to_numpy
from tpugen.arch.errors import InputError
from tpugen.runtime.device import Device

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    """A program is for the shapes of its inputs, so a run with new ones compiles another."""

    def __init__(self, model: ModelProto, device: Device, options: Mapping[str, Any]) -> None:
        self._model, self._options, self.device = model, options, device

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        graph = self._model.graph
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            preset = {tensor.name for tensor in graph.initializer}
            names = sorted((x.name for x in graph.input), key=preset.__contains__)
            if len(given) > len(names):
                raise InputError(f"the model takes {len(names)} inputs, not {len(given)}")
            inputs = dict(zip(names, given, strict=False))
        results = self.device.run(self._model, inputs, **self._options)
        names = [x.name for x in graph.output]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise InputError(f"the chip is simulated on the CPU, not on {device}")
        chip = options.get("chip", "v5e")
        size = options.get("size", None if "chip" in options else 8)
        dtype = options.get("dtype")
        settings = {
            "dtype": dtype,
            "precision": options.get("precision", None if dtype else "highest"),
        }
        return _Prepared(model, Device(chip, size, options.get("backend", "model")), settings)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: to_numpy(name, x) for name, x in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.get("opset_version", defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
