"""Makes a node of the graph for a kernel, once it is known that all of it can be traced."""

from collections.abc import Mapping, Sequence
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.compiler.frontends.pallas import (  # noqa: F401, as they fill the registry
    arithmetic,
    control,
    copies,
    products,
    shapes,
)
from tpugen.compiler.frontends.pallas.calls import Call
from tpugen.compiler.frontends.pallas.interleaving import interleave
from tpugen.compiler.frontends.pallas.reading import read_kernel
from tpugen.compiler.frontends.pallas.scaling import postpone_scalings
from tpugen.compiler.frontends.pallas.syntax import Kernel, Memory, Name
from tpugen.compiler.frontends.pallas.tracing import RULES
from tpugen.compiler.ir.operations import Custom
from tpugen.compiler.ir.structure import custom
from tpugen.compiler.ir.types import STORED_AS, Lacking, kind_of
from tpugen.compiler.ir.value import Value

_TYPES = STORED_AS.keys() - {"int64"}


def kernel_for(
    chip: Chip, settings: Mapping[str, Any], mesh: Mapping[str, int], *, exact: bool
) -> Kernel:
    """``settings`` are the parameters of a pallas_call, within a shard_map over any ``mesh``."""
    kernel = read_kernel(settings, mesh)
    if not exact:
        postpone_scalings(kernel.body)
        kernel.body.prune()
    interleave(kernel.body, chip.size)
    kernel.body.prune()
    _check(kernel)
    return kernel


def _check(kernel: Kernel) -> None:
    """Names all that is lacking at once."""
    lacking = Lacking()
    refs = [*kernel.scalars, *(x.ref for x in kernel.operands), *kernel.scratch]
    names = [(x, x.label) for x in refs]
    names += [(y, x.place) for x in kernel.equations for y in x.results]
    for x, place in names:
        widens = x.memory is Memory.SMEM and x.dtype == "int16"
        if x.dtype not in _TYPES and x.memory is not Memory.SEMAPHORES and not widens:
            lacking.add(f"the type {x.dtype}", place)
    for x in kernel.equations:
        if x.name not in RULES:
            lacking.add(x.name, x.place)
    lacking.refuse(f"the kernel {kernel.name} at {kernel.place} has primitives or types", 4)


def _in_words(x: Value, ref: Name | None) -> Value:
    """The scalar unit reads every type as 32 bits."""
    if ref and ref.memory is not Memory.SMEM:
        return x
    floats = kind_of(x.dtype) == "f"
    return x.astype("float32").bitcast("int32") if floats else x.astype("int32")


def _from_words(x: Value, ref: Name) -> Value:
    floats = ref.memory is Memory.SMEM and kind_of(ref.dtype) == "f"
    return (x.bitcast("float32") if floats else x).astype(ref.dtype)


def import_kernel(
    kernel: Kernel,
    operands: Sequence[Value],
    partition: Value,
    chips: Sequence[int],
    *,
    exact: bool,
) -> list[Value]:
    refs = [*[None] * kernel.grid.count(None), *kernel.scalars, *(x.ref for x in kernel.inputs)]
    given = [_in_words(x, ref).dense() for x, ref in zip(operands, refs, strict=True)]
    call = Custom(Call(kernel, chips, exact), _types(kernel), kernel.is_remote)
    results = custom(call, [*given, partition])
    return [_from_words(x, y.ref) for x, y in zip(results, kernel.outputs, strict=True)]


def _types(kernel: Kernel) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple(
        ("int32" if x.ref.memory is Memory.SMEM else x.ref.dtype, x.shape) for x in kernel.outputs
    )
