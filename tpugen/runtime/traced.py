"""Runs a graph that PyTorch has traced. Its parameters stay in HBM while they are unchanged."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.aten.graphs import Importer, check_operators, to_array, to_tensor
from tpugen.compiler.frontends.aten.registry import SEEDS
from tpugen.compiler.interface import Compiled, Imported
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.strides import inverse
from tpugen.compiler.ir.value import Value, input_for
from tpugen.compiler.pipeline import compile_graph
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.device import Device

_MOST_SHAPES = 8  # for which one graph stays compiled


class _Parameters:
    """They are known by their contents, as a write through ``.data`` leaves no other trace."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[bytes, DeviceArray]] = {}

    def on(self, device: Device, parameter: torch.Tensor, array: np.ndarray) -> DeviceArray:
        key, digest = id(parameter), blake2b(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
        known, copy = self._copies.get(key, (None, None))
        if copy is None:
            weakref.finalize(parameter, self._copies.pop, key, None)
        if copy is None or known != digest.digest() or not copy._session.is_open:
            self._copies[key] = digest.digest(), (copy := device.put(array))
        return copy


_PARAMETERS = weakref.WeakKeyDictionary[Device, _Parameters]()


class _Named(NamedTuple):
    """An output that is a tensor. It may be one of the inputs."""

    name: str


class _Specialised(NamedTuple):
    """``outputs`` has a number or None as itself. ``checks`` has each assertion's message."""

    compiled: Compiled | None
    outputs: list[Any]
    checks: dict[str, str]


class TracedGraph:
    """It is compiled for each set of shapes and of integers that it is run with."""

    def __init__(
        self, device: Device, module: fx.GraphModule, max_cycles: int | None = None, **options: Any
    ) -> None:
        check_operators(module)
        self._device, self._module = device, module
        self._options, self._max_cycles = options, max_cycles
        self._names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        (output,) = module.graph.find_nodes(op="output")
        self._results: Sequence[Any] = output.args[0]
        self._recent: dict[Hashable, _Specialised] = {}

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        named = dict(zip(self._names, inputs, strict=True))
        arrays = {name: to_array(x) for name, x in named.items() if isinstance(x, torch.Tensor)}
        key = tuple((x.dtype, x.shape) if name in arrays else x for name, x in named.items())
        compiled, outputs, checks = found = self._recent.pop(key, None) or self._compile(
            named, arrays
        )
        self._recent = dict([*self._recent.items(), (key, found)][-_MOST_SHAPES:])
        results = self._launch(compiled, named, arrays) if compiled else {}
        for name in (name for name in checks if not results[name].all()):
            raise InputError(checks[name])
        for node in {x for x in self._results if isinstance(x, fx.Node) and x.name in results}:
            named[node.name] = _as_traced(results[node.name], node.meta["val"])
        return [named[x.name] if isinstance(x, _Named) else x for x in outputs]

    def _launch(
        self, compiled: Compiled, named: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        device, given = self._device, dict[str, Any]()
        parameters = _PARAMETERS.setdefault(device, _Parameters())
        for name in compiled.interface.inputs:
            if name == SEEDS:
                given[name] = np.int32(torch.randint(1 << 30, ()).item())
            elif isinstance(named[name], torch.nn.Parameter):
                given[name] = parameters.on(device, named[name], arrays[name])
            else:
                given[name] = arrays[name]
        return device._launch(compiled, given, max_cycles=self._max_cycles)

    def _compile(self, named: dict[str, Any], arrays: dict[str, np.ndarray]) -> _Specialised:
        outputs, checks = list[Any](), dict[str, str]()

        def front_end(exact: bool) -> Imported:
            values = [
                input_for(name, arrays[name]) if name in arrays else x for name, x in named.items()
            ]
            computed: dict[str, Value] = {}
            results = (importer := Importer(exact=exact)).run(self._module, *values)
            for number, (holds, message) in enumerate(importer.context.checks):
                computed[f".check{number}"], checks[f".check{number}"] = holds, message
            for x, node in zip(results, self._results, strict=True):
                if isinstance(x, Value) and node.name not in named:
                    computed[node.name] = x
                outputs.append(_Named(node.name) if isinstance(x, Value) else x)
            graph, all_arrays = Graph(computed), arrays | {SEEDS: np.zeros((), np.int32)}
            return Imported(graph, {name: all_arrays[name] for name in graph.inputs})

        compiled = compile_graph(self._device.chip, front_end, **self._options)
        return _Specialised(
            replace(compiled, example={}) if compiled.interface.outputs else None, outputs, checks
        )


def _as_traced(array: np.ndarray, like: Any) -> Any:
    """With its axes in the order in memory that later code has been traced for, or as a number."""
    if not isinstance(like, torch.Tensor):
        return array.item()
    if like.is_sparse:
        return to_tensor(array, like.dtype).to_sparse(1)
    order = like.dim_order()
    return to_tensor(array.transpose(order), like.dtype).permute(inverse(order))
