"""Turns a module into a graph. Its inputs are arg0, arg1 and so on, and its outputs result0..."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tpugen.arch.arrays import to_numpy
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas.syntax import Kernel
from tpugen.compiler.frontends.stablehlo import (  # noqa: F401, as they fill the registry
    collectives,
    control,
    indexing,
    kernels,
    pointwise,
    products,
    reductions,
    shapes,
)
from tpugen.compiler.frontends.stablehlo.registry import OPERATIONS, PARTITION, Context, Job
from tpugen.compiler.frontends.stablehlo.syntax import (
    TOKEN,
    TUPLE,
    Instruction,
    Module,
    Place,
    Region,
    Variable,
)
from tpugen.compiler.interface import Imported, as_declared, check_input_names
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.limits import check_size
from tpugen.compiler.ir.types import (
    Lacking,
    Unsupported,
    is_tensor_type,
    kind_of,
    stand_in,
    widened,
)
from tpugen.compiler.ir.value import Value, filled, in_layer, input_for


def check_module(module: Module) -> None:
    """Names all that is lacking at once."""
    lacking = Lacking()
    for x, place in module.main.walk():
        types = {y.dtype for y in (*x.operands, *x.results)} - {TOKEN, TUPLE}
        needs = [f"the type {dtype}" for dtype in sorted(types) if not is_tensor_type(dtype)]
        for need in [x.name] * (x.name not in OPERATIONS) + needs:
            lacking.add(need, str(place))
    for side, variables in (("arg", module.main.arguments), ("result", module.main.results)):
        for number, x in enumerate(variables):
            if not is_tensor_type(x.dtype):
                lacking.add(f"the type {x.dtype}", f"{side}{number}")
    lacking.refuse("the model has operations or types", 4)


def zeros_for(module: Module) -> dict[str, np.ndarray]:
    """Stand-ins for all inputs, which take no memory."""
    for x in module.main.arguments:
        check_size(x.shape)
    return {
        f"arg{number}": stand_in(x.dtype, x.shape) for number, x in enumerate(module.main.arguments)
    }


def checked_inputs(module: Module, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """In their declared types."""
    declared = zeros_for(module)
    check_input_names(given, declared)
    if missing := [f"{n}: {x.dtype}{list(x.shape)}" for n, x in declared.items() if n not in given]:
        raise InputError(f"the model needs more inputs: {'; '.join(missing)}")
    arrays = {name: to_numpy(name, given[name]) for name in declared}
    for name, x in arrays.items():
        if x.shape != (own := declared[name].shape):
            raise InputError(f"{name} has the shape {list(x.shape)}; the model takes {list(own)}")
    return {name: as_declared(name, x, declared[name].dtype) for name, x in arrays.items()}


def import_module(
    module: Module,
    arrays: Mapping[str, np.ndarray],
    chip: Chip,
    chips: Sequence[int] = (0,),
    *,
    exact: bool,
    called: Sequence[Kernel] = (),
) -> Imported:
    """``chips`` has the pod's number for each partition. Unless ``exact``, a float is rounded to
    its own type only where it is converted or stored, as XLA allows."""
    number = np.zeros((), np.int32)
    partition = input_for(PARTITION, number) if chips[1:] else filled(0, "int32", ())
    job = Job(chip, exact, chips, partition, called)
    inputs = [input_for(name, x) for name, x in arrays.items()]
    results = _run(job, module.main, {}, Place(), *inputs)
    outputs: dict[str, Value] = {}
    for x, like in zip(results, module.main.results, strict=True):
        with in_layer(str(like.maker.place) if like.maker else ""):
            outputs[f"result{len(outputs)}"] = x.astype(like.dtype)
    graph = Graph(outputs)
    return Imported(graph, {**arrays, **({PARTITION: number} if PARTITION in graph.inputs else {})})


def _run(
    job: Job, region: Region, outer: MutableMapping[Variable, Any], caller: Place, *arguments: Any
) -> list[Any]:
    known = ChainMap(dict(zip(region.arguments, arguments, strict=True)), outer)
    for x in region.instructions:
        label = str(place := x.place.within(caller))
        bodies = [partial(_run, job, body, known, place) for body in x.regions]
        with in_layer(label):
            results = _lowered(Context(job, x, bodies), [known[y] for y in x.operands], label)
        known.update(zip(x.results, results, strict=True))
    return [known[x] for x in region.results]


def _lowered(c: Context, operands: list[Any], label: str) -> list[Any]:
    x = c.instruction
    if x.results and not any(y.size for y in x.results):
        return [filled(0, y.dtype, y.shape) for y in x.results]
    function, keywords, moves = OPERATIONS[x.name]
    try:
        operands = operands if moves else [y.astype(widened(y.dtype)) for y in operands]
        results = function(c, *operands, **{k: y for k, y in x.attributes.items() if k in keywords})
    except _Placed:
        raise
    except Unsupported as error:
        raise _Placed(f"{x.name} is not supported {error}: {label}") from None
    except InputError as error:
        raise _Placed(f"cannot import {x.name}: {error}: {label}") from None
    return _typed(c.job, x, [results] if isinstance(results, Value | tuple) else results)


class _Placed(Unsupported):
    """It has its source line already."""


def _typed(job: Job, instruction: Instruction, results: Sequence[Any]) -> list[Any]:
    def typed(x: Any, like: Variable) -> Any:
        if not isinstance(x, Value):
            return x
        stays = x.dtype == "float32" and kind_of(like.dtype) == "f" and not job.exact
        return x if stays else x.astype(like.dtype)

    return [typed(*pair) for pair in zip(results, instruction.results, strict=True)]
