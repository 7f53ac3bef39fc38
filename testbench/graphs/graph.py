"""A graph that can be written both as an ONNX model and as a JAX function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx

from tpugen.testbench.graphs.bounds import Bounds, Function
from tpugen.testbench.graphs.net import Net

INPUT, CONSTANT = "input", "constant"


@dataclass(frozen=True, eq=False)
class Tensor:
    """``in_onnx`` takes a :class:`Net` and its operands' names, and ``in_jax`` their arrays.

    An input or a constant has neither.
    """

    label: str
    dtype: np.dtype
    bounds: Bounds
    operands: Sequence["Tensor"] = ()
    in_onnx: Callable[..., str] | None = None
    in_jax: Function | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bounds.low.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> np.ndarray:
        """Values that it may have."""
        values = self.bounds.middle if self.dtype.kind == "f" else self.bounds.low
        return np.asarray(values).astype(self.dtype)


@dataclass(frozen=True)
class Graph:
    outputs: Sequence[Tensor]
    precision: str

    @cached_property
    def tensors(self) -> list[Tensor]:
        """All that the outputs need, each after its operands."""
        found: dict[Tensor, None] = {}

        def visit(x: Tensor) -> None:
            if x not in found:
                for operand in x.operands:
                    visit(operand)
                found[x] = None

        for output in self.outputs:
            visit(output)
        return list(found)

    @property
    def inputs(self) -> list[Tensor]:
        return [x for x in self.tensors if x.label == INPUT]

    def as_onnx(self) -> tuple[Net, onnx.ModelProto]:
        net, names = Net(), dict[Tensor, str]()
        for x in self.tensors:
            if x.in_onnx:
                names[x] = x.in_onnx(net, *(names[y] for y in x.operands))
            else:
                names[x] = net.input(x.array) if x.label == INPUT else net.weight(x.array)
        return net, net.model(*(names[x] for x in self.outputs))

    def as_jax(self, *inputs: Any) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for x in (x for x in self.tensors if x.label != INPUT):
            operands = [values[y] for y in x.operands]
            values[x] = x.in_jax(*operands) if x.in_jax else jnp.asarray(x.array)
        return [values[x] for x in self.outputs]

    def with_input_for(self, tensor: Tensor) -> "Graph":
        """The bounds of what follows still hold, as that input lies within the tensor's."""
        new: dict[Tensor, Tensor] = {tensor: Tensor(INPUT, tensor.dtype, tensor.bounds)}
        for x in (x for x in self.tensors if x is not tensor):
            new[x] = replace(x, operands=[new[y] for y in x.operands])
        return replace(self, outputs=[new[x] for x in self.outputs])

    def __str__(self) -> str:
        names = {x: f"t{n}" for n, x in enumerate(self.tensors)}
        lines = [
            f"{name}: {x.dtype}{list(x.shape)} = {x.label} {' '.join(names[y] for y in x.operands)}"
            for x, name in names.items()
        ]
        ending = f"return {' '.join(names[x] for x in self.outputs)}, at {self.precision} precision"
        return "\n".join([*map(str.rstrip, lines), ending])
