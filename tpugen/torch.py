"""A back end for ``torch.compile``, which finds it by the name ``"tpugen"``.

Its options are ``device``, a :class:`tpugen.Device`, and ``dtype``, ``precision`` and
``max_cycles``, as for that one's ``run``. Without a device it takes v5e at size 8.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tpugen.arch.errors import InputError, unknown
from tpugen.compiler.frontends.aten.decompositions import decompositions
from tpugen.runtime.device import Device
from tpugen.runtime.traced import TracedGraph

__all__ = ["backend"]

_OPTIONS = ("device", "dtype", "precision", "max_cycles")

# Otherwise TorchDynamo leaves nn.LSTM and its like to the CPU.
torch._dynamo.config.allow_rnn = True  # pyright: ignore[reportAttributeAccessIssue]


@cache
def _default_device() -> Device:
    return Device("v5e", 8)


def backend(
    module: fx.GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Runs the forward graph on the chip, and the backward one if there is one."""
    settings = dict(options or {})
    for name in settings.keys() - _OPTIONS:
        raise unknown("option", name, _OPTIONS)
    if not isinstance(device := settings.pop("device", None) or _default_device(), Device):
        raise InputError(f"the option device must be a tpugen.Device, not {device!r}")
    if (why := getattr(module, "compile_subgraph_reason", None)) and why.graph_break:
        place = "".join(f" at {x.filename}:{x.lineno}" for x in why.user_stack[-1:])
        reason = why.reason.strip().partition("\n")[0]
        message = f"TorchDynamo leaves the code{place} to the CPU: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def compiler(graph: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        traced = TracedGraph(device, graph, **settings)

        def run(inputs: list[Any]) -> Any:
            return traced.run(inputs)

        run._boxed_call = True  # pyright: ignore[reportFunctionMemberAccess]
        return run

    # This partition saves parameters as they are for the backward pass, and not views of them.
    return aot_autograd(
        fw_compiler=compiler,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)
