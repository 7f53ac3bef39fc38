"""Reads a pallas_call's jaxprs. All that is known here of JAX's private types is in this file."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from tpugen.compiler.frontends.pallas.syntax import (
    Access,
    Body,
    Equation,
    Kernel,
    Memory,
    Name,
    Operand,
    Reshaped,
    Slice,
)
from tpugen.compiler.ir.types import Unsupported, type_name

_CALLS = ("jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2")
_MEMORIES = {"none": Memory.VMEM, "default": Memory.VMEM, "vmem": Memory.VMEM, "smem": Memory.SMEM}
_MEMORIES |= {"any": Memory.HBM, "hbm": Memory.HBM, "semaphore_mem": Memory.SEMAPHORES}


def _short(place: str) -> str:
    found = re.match(r"(.*?):(\d+)", place)
    return f"{PurePath(found[1]).name}:{found[2]}" if found else ""


def _place_of(source: Any) -> str:
    return _short(import_module("jax.extend.source_info_util").summarize(source))


def _name_for(like: Any, label: str = "") -> Name:
    dtype = type_name(like.dtype) if isinstance(like.dtype, np.dtype) else str(like.dtype)
    if not hasattr(like, "inner_aval"):
        return Name(dtype, tuple(like.shape))
    if (space := str(like.memory_space).lower()) not in _MEMORIES:
        raise Unsupported(f"{label or 'a ref'} is in {space}, which a kernel cannot use")
    return Name(dtype, tuple(like.shape), _MEMORIES[space], label)


def _opened(jaxpr: Any) -> Any:
    """A closed jaxpr holds a plain one, beside the values of its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def _names_for(variables: Sequence[Any], jaxpr: Any) -> list[Name]:
    """For the function's own arguments. A ref is called as it is there, or else by its number."""
    labels = list(_opened(jaxpr).debug_info.arg_names or ())
    labels = labels[-len(variables) :] if len(labels) >= len(variables) else [""] * len(variables)
    pairs = enumerate(zip(variables, labels, strict=False))
    return [_name_for(x.aval, label or f"ref {number}") for number, (x, label) in pairs]


def _arguments(jaxpr: Any) -> list[Any]:
    """With any constants that it has no values for."""
    plain = _opened(jaxpr)
    return [*plain.constvars[len(getattr(jaxpr, "consts", ())) :], *plain.invars]


def _known(x: Any) -> Any:
    """A constant index as a number, so that equal parts of a ref compare equal."""
    maker = x.maker if isinstance(x, Name) else None
    return int(maker.settings["value"]) if maker and maker.name == "constant" else x


class _Reader:
    """Collects one body. A library's function has the ``place`` that called it."""

    def __init__(self, scope: str = "", place: str = "") -> None:
        self._equations: list[Equation] = []
        self._scope, self._place, self._fixed = scope, place, bool(place)

    def body(self, jaxpr: Any, outer: Sequence[Name]) -> Body:
        """The jaxpr takes ``outer`` names, and then those that are the body's own."""
        own = _names_for(_arguments(jaxpr)[len(outer) :], jaxpr)
        return Body(own, self._equations, self.inline(jaxpr, [*outer, *own]))

    def inline(self, jaxpr: Any, arguments: Sequence[Name]) -> list[Name]:
        plain, constants = _opened(jaxpr), getattr(jaxpr, "consts", ())
        pairs = zip(plain.constvars, constants, strict=False)
        known = {variable: self._constant(variable, x) for variable, x in pairs}
        known.update(zip(_arguments(jaxpr), arguments, strict=True))

        def name_of(x: Any) -> Name:
            return self._constant(x, x.val) if hasattr(x, "val") else known[x]

        outer = self._scope, self._place
        for x in plain.eqns:
            self._scope = "/".join(filter(None, [outer[0], str(x.source_info.name_stack)]))
            self._place = outer[1] if self._fixed else _place_of(x.source_info) or outer[1]
            results = self._equation(x, [*map(name_of, x.invars)])
            known.update(zip(x.outvars, results, strict=True))
        self._scope, self._place = outer
        return [*map(name_of, plain.outvars)]

    def _add(self, name: str, operands: Any, results: Any, settings: Any, **parts: Any) -> Any:
        x = Equation(name, operands, results, settings, self._place, self._scope, **parts)
        self._equations.append(x)
        for result in results:
            result.maker = x
        return results

    def _constant(self, variable: Any, value: Any) -> Name:
        name = "an array that is a constant" if np.ndim(value) else "constant"
        return self._add(name, [], [_name_for(variable.aval)], {"value": np.asarray(value)})[0]

    def _inner(self, jaxpr: Any, outer: Sequence[Name]) -> Body:
        return _Reader(self._scope, self._place if self._fixed else "").body(jaxpr, outer)

    def _equation(self, x: Any, operands: list[Name]) -> Sequence[Name]:
        name, settings, results = x.primitive.name, x.params, [_name_for(y.aval) for y in x.outvars]
        if name in _CALLS:
            jaxpr = settings.get("jaxpr") or settings["call_jaxpr"]
            fixed, self._fixed = self._fixed, self._fixed or not any(y.memory for y in operands)
            results, self._fixed = self.inline(jaxpr, operands), fixed
            return results
        match name:
            case "cond":
                bodies = [self._inner(branch, operands[1:]) for branch in settings["branches"]]
                return self._add(name, operands[:1], results, {}, bodies=bodies)
            case "scan":
                return self._scan(settings, operands, results)
            case "while":
                tested, start = settings["cond_nconsts"], len(operands) - len(results)
                test = self._inner(settings["cond_jaxpr"], operands[:tested])
                step = self._inner(settings["body_jaxpr"], operands[tested:start])
                return self._add(name, operands[start:], results, {}, bodies=[test, step])
            case "run_scoped" if not any(settings.get("ref_transforms", ())):
                # Its operands are its constants, whatever values the jaxpr may have for those.
                jaxpr = SimpleNamespace(jaxpr=settings["jaxpr"], consts=())
                return self._add(name, [], results, {}, bodies=[self._inner(jaxpr, operands)])
            case "get" | "swap" | "addupdate":
                ref, *values = operands[: 1 + (name != "get")]
                steps = settings["tree"].unflatten(operands[1 + len(values) :])
                return self._transfer(name, self._access(ref, steps), values, results)
            case "dma_start" | "dma_wait":
                source, target, landed, left, device = settings["tree"].unflatten(operands)
                parts = [source, target, landed, left] if name == "dma_start" else [target, landed]
                name = "a copy that adds" if settings.get("add") else name
                accesses = [self._access(y) for y in parts if y is not None]
                self._signal(name, accesses, [], device if name == "dma_start" else None, settings)
            case "semaphore_signal":
                ref, steps, count, device, core = settings["args_tree"].unflatten(operands)
                name = name if core is None else "a signal to another core"
                self._signal(name, [self._access(ref, steps)], [count], device, settings)
            case "semaphore_wait":
                ref, steps, count, *takes = settings["args_tree"].unflatten(operands)
                name = name if settings.get("decrement", True) else "a wait that takes nothing"
                self._add(name, [count, *takes], [], {}, accesses=[self._access(ref, steps)])
            case "get_barrier_semaphore":
                results[0].label = "the barrier semaphore"
                return self._add(name, [], results, {})
            case _:
                touched = [Access(y) for y in operands if y.memory]
                effect = [Access(Name("", (), Memory.SMEM))] * (not results)  # so that it is named
                return self._add(name, operands, results, settings, accesses=touched + effect)
        return []

    def _transfer(self, name: str, access: Access, values: list[Name], results: list[Name]) -> Any:
        """All come to a get, a set, or both."""
        like = (results or values)[0]
        olds = self._add(
            "get", [], results or [Name(like.dtype, like.shape)], {}, accesses=[access]
        )
        if name == "addupdate":
            values = self._add("add", [*olds, *values], [Name(like.dtype, like.shape)], {})
        if values:
            self._add("set", values, [], {}, accesses=[access])
        return results

    def _scan(self, settings: Mapping[str, Any], operands: list[Name], results: list[Name]) -> Any:
        jaxpr, length, start = settings["jaxpr"], settings["length"], len(operands) - len(results)
        plain = _opened(jaxpr)
        pairs = zip((*operands, *results), (*plain.invars, *plain.outvars), strict=True)
        if any(x.shape != y.aval.shape for x, y in pairs):
            return self._add("a scan along an array", operands, results, {})
        outer, carried = operands[:start], operands[start:]
        if 0 < settings["unroll"] < length:
            bodies = [self._inner(jaxpr, outer)]
            return self._add("scan", carried, results, {"length": length}, bodies=bodies)
        for _ in range(length):
            carried = self.inline(jaxpr, [*outer, *carried])
        return carried

    def _signal(
        self, name: str, accesses: list[Access], values: list[Name], device: Any, settings: Any
    ) -> None:
        """Among the operands is a number for each item of ``device``: a mesh's axes, or all."""
        by_mesh = device is not None and settings["device_id_type"].name == "MESH"
        if isinstance(device, dict):
            axes, numbers = [(x,) if isinstance(x, str) else x for x in device], [*device.values()]
        elif by_mesh and isinstance(device, tuple | list):
            axes, numbers = [(n,) for n in range(len(device))], list(device)
        else:
            axes, numbers = (None, []) if device is None else ([()], [device])
        like = np.zeros((), np.int32)
        numbers = [
            x
            if isinstance(x, Name)
            else self._add("constant", [], [_name_for(like)], {"value": like + x})[0]
            for x in numbers
        ]
        self._add(name, [*values, *numbers], [], {"device": axes}, accesses=accesses)

    def _access(self, ref: Any, transforms: Sequence[Any] = ()) -> Access:
        if not isinstance(ref, Name):
            return self._access(ref.ref, [*ref.transforms, *transforms])
        return Access(ref, [self._step(ref, x) for x in transforms])

    def _step(self, ref: Name, transform: Any) -> Sequence[Name | int | Slice] | Reshaped:
        if (kind := type(transform).__name__) == "ReshapeTransform":
            return Reshaped(tuple(transform.shape))
        if kind != "NDIndexer":
            raise Unsupported(f"a ref's {kind} is not supported: {ref.label} at {self._place}")
        items = [
            Slice(_known(x.start), x.size, x.stride) if hasattr(x, "stride") else _known(x)
            for x in transform.indices
        ]
        if any(isinstance(x.size, Name) if isinstance(x, Slice) else np.shape(x) for x in items):
            raise Unsupported(
                "an index is an array, or a slice whose size is not a constant: "
                f"{ref.label} at {self._place}"
            )
        return items


def _operand(ref: Name, mapping: Any, ids: int, scalars: Sequence[Name]) -> Operand:
    kinds = [type(x).__name__ for x in mapping.block_shape]
    padded = any(any(getattr(x, "padding", ())) for x in mapping.block_shape)
    if padded or getattr(mapping, "transforms", ()) or "BoundedSlice" in kinds:
        raise Unsupported(f"the block of {ref.label} has padding, a transform or a BoundedSlice")
    sizes = [getattr(x, "block_size", None) for x in mapping.block_shape]
    units = [size if kind == "Blocked" else 1 for size, kind in zip(sizes, kinds, strict=True)]
    own, reader = [Name("int32", ()) for _ in range(ids)], _Reader()
    results = reader.inline(mapping.index_map_jaxpr, [*own, *scalars])
    (index := Body(own, reader._equations, results)).prune()
    return Operand(ref, tuple(mapping.array_aval.shape), sizes, [x or 1 for x in units], index)


def read_kernel(settings: Mapping[str, Any], mesh: Mapping[str, int]) -> Kernel:
    """``settings`` are the parameters of a pallas_call."""
    jaxpr, mapping = settings["jaxpr"], settings["grid_mapping"]
    refs = _names_for(jaxpr.invars, jaxpr)
    (body := _Reader().body(jaxpr, refs)).prune()
    grid = [int(x) if isinstance(x, int | np.integer) else None for x in mapping.grid]
    scalars, others = refs[: mapping.num_index_operands], refs[mapping.num_index_operands :]
    pairs = zip(others, mapping.block_mappings, strict=False)
    operands = [_operand(ref, x, len(grid), scalars) for ref, x in pairs]
    # The axes that vmap has added come first. The body does not count them, and they are parallel.
    added = list(mapping.vmapped_dims)
    seen = [axis for axis in range(len(grid)) if axis not in added]
    for x in (x for x in body.walk() if x.name in ("program_id", "num_programs")):
        x.settings = {"axis": seen[x.settings["axis"]]}
    semantics = getattr(settings["compiler_params"], "dimension_semantics", None) or ()
    parallel = [n for n, x in zip(seen, semantics, strict=False) if "parallel" in str(x).lower()]
    return Kernel(
        settings.get("name") or jaxpr.debug_info.func_name,
        _short(jaxpr.debug_info.func_src_info.partition(" at ")[2]),
        grid,
        added + parallel,
        scalars,
        operands[: mapping.num_inputs],
        operands[mapping.num_inputs :],
        others[len(operands) :],
        body,
        {out: grid.count(None) + at for at, out in settings["input_output_aliases"]},
        mesh,
    )
