"""From a traced function to the one program that each chip runs."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core, source_info_util
from jax.interpreters import mlir

from tpugen.arch.chip import Chip
from tpugen.compiler.frontends.pallas.importing import kernel_for
from tpugen.compiler.frontends.pallas.syntax import Kernel
from tpugen.compiler.frontends.stablehlo import modules
from tpugen.compiler.frontends.stablehlo.bindings import unstable
from tpugen.compiler.frontends.stablehlo.partitioning import Tiling, partitioned
from tpugen.compiler.frontends.stablehlo.reading import read_module
from tpugen.compiler.frontends.stablehlo.registry import KERNEL, OPERATIONS
from tpugen.compiler.interface import Compiled, Imported
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.pipeline import Schedule, emit_model, is_highest, schedule_graph
from tpugen.runtime.jitted.arrays import is_key
from tpugen.runtime.jitted.meshes import check_count
from tpugen.runtime.jitted.targets import Target

PLATFORM = "tpugen"
_Rule = tuple[Any, Callable[..., Any]]  # a primitive, and how it is lowered

source_info_util.register_exclusion(str(Path(__file__).parent))  # no line here is the user's


class Program(NamedTuple):
    """It has how each argument and each result is cut, and what those results are stored as."""

    compiled: Compiled
    takes: list[Tiling]
    gives: list[Tiling]
    stored: Sequence[Any]


def as_stored(like: Any) -> jax.ShapeDtypeStruct:
    """A random key is some integers."""
    plain = jax.ShapeDtypeStruct(
        like.shape, like.dtype, weak_type=getattr(like, "weak_type", False)
    )
    return jax.eval_shape(jax.random.key_data, plain) if is_key(like.dtype) else plain


def equations(jaxpr: Any, callers: Sequence[Any] = ()) -> Iterator[Sequence[Any]]:
    """Each one, followed by those that it lies within."""
    for equation in jaxpr.eqns:
        yield (nest := (equation, *callers))
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner, nest)


def _kernel_rule(chip: Chip, kernels: list[Kernel], *, exact: bool) -> _Rule:
    """Lowers a pallas_call to its number among the ``kernels``, which it joins."""

    def rule(context: Any, *operands: Any, **settings: Any) -> Any:
        axes = context.module_context.axis_context
        mesh = dict(axes.mesh.shape) if getattr(axes, "manual_axes", None) else {}
        kernels.append(kernel_for(chip, settings, mesh, exact=exact))
        return jax.ffi.ffi_lowering(KERNEL)(context, *operands, number=np.int32(len(kernels) - 1))

    return import_module("jax._src.pallas.pallas_call").pallas_call_p, rule


def _lowered(jaxpr: Any, name: str, takes: Sequence[Any], gives: Sequence[Any], rule: _Rule) -> Any:
    """``takes`` and ``gives`` have each leaf's sharding, or None. The user's code is not run."""

    def flat(*leaves: Any) -> list[Any]:
        arguments = (
            jax.random.wrap_key_data(x, dtype=like.dtype) if is_key(like.dtype) else x
            for x, like in zip(leaves, jaxpr.in_avals, strict=True)
        )
        results = map(jax.numpy.asarray, core.jaxpr_as_fun(jaxpr)(*arguments))
        return [jax.random.key_data(x) if is_key(x.dtype) else x for x in results]

    whole = jax.jit(flat, in_shardings=tuple(takes), out_shardings=list(gives), keep_unused=True)
    # Left to itself, JAX 0.12 gives groups as a mesh's axes, and makes arguments of constants.
    groups_by_axes = getattr(import_module("jax._src.config"), "use_rgv3", nullcontext)
    inline = mlir.LoweringParameters(override_lowering_rules=(rule,), hoist_constants_as_args=False)
    try:
        with groups_by_axes(False):
            traced = whole.trace(*map(as_stored, jaxpr.in_avals))
            return traced.lower(lowering_platforms=(PLATFORM,), _private_parameters=inline)
    except (NotImplementedError, ValueError) as error:
        if lacking := _unlowered(jaxpr, str(error)):
            raise Unsupported(f"{name} has operations that are not supported:{lacking}") from None
        raise


def _unlowered(jaxpr: Any, complaint: str) -> str:
    """Where the primitives are that JAX has no StableHLO for, as far as it names them."""
    named = set(re.findall(r"primitive '(\w+)'", complaint))
    to_the_host = "callback" in complaint.lower()
    lines: dict[str, None] = {}
    for nest in equations(jaxpr.jaxpr):
        name = nest[0].primitive.name
        if name in named or (to_the_host and re.search("callback|debug", name)):
            places = (source_info_util.summarize(x.source_info) for x in nest)
            lines[f"\n  {name} at {next(filter(None, places), 'an unknown line')}"] = None
    return "".join(lines)


def compile_jaxpr(target: Target, *given: Any, **options: Any) -> Program:
    """It takes what :func:`schedule_jaxpr` does."""
    schedule, takes, gives, stored = schedule_jaxpr(target, *given, **options)
    return Program(replace(emit_model(target.chip, schedule), example={}), takes, gives, stored)


def schedule_jaxpr(
    target: Target,
    jaxpr: Any,
    name: str,
    takes: Sequence[Any],
    gives: Sequence[Any],
    **options: Any,
) -> tuple[Schedule, list[Tiling], list[Tiling], Sequence[Any]]:
    """With the rest of a program. A function that no mesh cuts runs whole on every chip."""
    kernels: list[Kernel] = []
    with unstable():
        rule = _kernel_rule(target.chip, kernels, exact=is_highest(options.get("precision")))
        lowered = _lowered(jaxpr, name, takes, gives, rule)
        whole, stored = lowered.compiler_ir(), lowered.out_info
        whole.operation.write_bytecode(file := io.BytesIO())
        source, count = file.getvalue(), whole.operation.attributes["mhlo.num_partitions"].value
    cuts: list[list[Tiling]] = []
    if count > 1:
        check_count(target, count)

    def front_end(exact: bool) -> Imported:
        module = read_module(source, name, OPERATIONS, exact=exact)
        modules.check_module(module)  # before XLA takes its time, or words it in its own way
        if count > 1:
            free = [[x is None for x in side] for side in (takes, gives)]
            module, *found = partitioned(source, name, count, free, exact=exact)
            modules.check_module(module)
            cuts.extend(found)
        else:
            sides = module.main.arguments, module.main.results
            cuts.extend([Tiling.whole(len(x.shape), len(target.chips)) for x in y] for y in sides)
        chips = target.chips if count > 1 else [0]
        arrays = modules.zeros_for(module)
        return modules.import_module(
            module, arrays, target.chip, chips, exact=exact, called=kernels
        )

    schedule = schedule_graph(target.chip, front_end, topology=target.topology, **options)
    return schedule, cuts[0], cuts[1], stored
