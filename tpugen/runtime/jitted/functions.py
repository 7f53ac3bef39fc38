"""A function that is compiled for the shapes that it is called with, and then run."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.stablehlo.bindings import unstable
from tpugen.compiler.frontends.stablehlo.partitioning import Tiling
from tpugen.compiler.frontends.stablehlo.registry import PARTITION
from tpugen.compiler.pipeline import Schedule
from tpugen.runtime.jitted.arrays import Array, is_key
from tpugen.runtime.jitted.meshes import check_count, sharding_of, tiling_of
from tpugen.runtime.jitted.programs import Program, compile_jaxpr, equations, schedule_jaxpr
from tpugen.runtime.jitted.targets import Target


class _Version(NamedTuple):
    """A program for one trace. ``named`` has the sharding of each result."""

    program: Program
    named: Sequence[NamedSharding | None]


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, int | str) else list(given)


def _statics(function: Callable[..., Any], numbers: Any, names: Any) -> tuple[list[int], list[str]]:
    """As in JAX, the one follows from the other if only one is given."""
    if (numbers is None) == (names is None):
        return _listed(numbers), _listed(names)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    both = {n: x.name for n, x in enumerate(parameters) if x.kind is x.POSITIONAL_OR_KEYWORD}
    if names is None:
        return _listed(numbers), [both[n] for n in _listed(numbers) if n in both]
    return [n for n, name in both.items() if name in _listed(names)], _listed(names)


def _per_leaf(what: str, prefix: Any, tree: Any) -> list[Any]:
    """A sharding or None for each leaf of ``tree``."""
    found: list[Any] = []

    def spread(sharding: Any, part: Any) -> None:
        found.extend([sharding] * len(jax.tree.leaves(part)))

    try:
        jax.tree.map(spread, prefix, tree, is_leaf=lambda x: x is None)
    except ValueError as error:
        raise InputError(f"{what} does not match the function's: {error}") from None
    return found


def _sharding(x: Any) -> NamedSharding | None:
    found = getattr(x, "sharding", None)
    return found if isinstance(found, NamedSharding) and found.mesh.size > 1 else None


def _meshes(jaxpr: Any, shardings: Iterable[Any]) -> list[Any]:
    """Those of the arguments and the results, and then those within the function."""
    inner = (y for x, *_ in equations(jaxpr.jaxpr) for y in x.params.values())
    named = (x.mesh if isinstance(x, NamedSharding) else x for x in (*shardings, *inner))
    found = [x for x in named if isinstance(x, jax.sharding.Mesh | jax.sharding.AbstractMesh)]
    return [x for x in (*found, jax.sharding.get_mesh()) if not x.empty]


class Jitted:
    """JAX traces it, and knows when it need not do so again. Each trace is compiled once, unless
    its arguments come cut in another way."""

    def __init__(
        self,
        function: Callable[..., Any],
        target: Target,
        settings: Mapping[str, Any],
        shardings: tuple[Any, Any],
        max_cycles: int | None,
        **options: Any,
    ) -> None:
        update_wrapper(self, function, updated=())
        self._tracer = jax.jit(function, **settings)
        self._target = target
        self._shardings = shardings
        self._statics = _statics(function, settings["static_argnums"], settings["static_argnames"])
        self._name, self._max_cycles = getattr(function, "__name__", "the function"), max_cycles
        self._options, self._versions = options, WeakKeyDictionary[Any, list[_Version]]()

    def __get__(self, owner: Any, kind: type | None = None) -> Callable[..., Any]:
        return self if owner is None else partial(self, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves(dynamic := self._dynamic(args, kwargs))
        if any(isinstance(x, Tracer) for x in leaves):  # it is part of another function
            return self._tracer(*args, **kwargs)
        jaxpr, tree, donated = self._trace(args, kwargs)
        results = self._run(self._version(jaxpr, dynamic, tree), leaves, jaxpr, donated)
        return jax.tree.unflatten(tree, results)

    def _program(self, *args: Any) -> Any:
        """The one that a call would run."""
        jaxpr, tree, _ = self._trace(args, {})
        return self._version(jaxpr, self._dynamic(args, {}), tree).program.compiled.program

    def _schedule(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Schedule:
        """That of the program that a call would run."""
        jaxpr, tree, _ = self._trace(args, kwargs)
        *shardings, _ = self._placed(jaxpr, self._dynamic(args, kwargs), tree)
        return schedule_jaxpr(self._target, jaxpr, self._name, *shardings, **self._options)[0]

    def _static_places(self, count: int) -> set[int]:
        return {n % max(count, 1) for n in self._statics[0] if n < count}

    def _dynamic(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        numbers, names = self._static_places(len(args)), self._statics[1]
        positional = tuple(x for n, x in enumerate(args) if n not in numbers)
        return positional, {name: x for name, x in kwargs.items() if name not in names}

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, list[bool]]:
        """The jaxpr, the tree of its results, and whether each leaf is donated."""
        dynamic, numbers = self._dynamic(args, kwargs), self._static_places(len(args))
        likes = jax.tree.map(lambda x: x._like if isinstance(x, Array) else x, dynamic)
        moving = iter(likes[0])
        positional = (x if n in numbers else next(moving) for n, x in enumerate(args))
        traced = self._tracer.trace(*positional, **kwargs | likes[1])
        with unstable():
            donated = [x.donated for x in jax.tree.leaves(traced.args_info)]
            return traced.jaxpr, traced.out_tree, donated

    def _taken(self, dynamic: Any) -> list[tuple[Any, NamedSharding | None]]:
        """For each leaf: the sharding that was asked for, or else the one that it has."""
        takes, leaves = self._shardings[0], jax.tree.leaves(dynamic)
        takes = tuple(takes) if isinstance(takes, list) else takes
        asked = zip(_per_leaf("in_shardings", (takes, None), dynamic), leaves, strict=True)
        return [(wish, _sharding(x) if wish is None else None) for wish, x in asked]

    def _placed(self, jaxpr: Any, dynamic: Any, results: Any) -> tuple[Any, Any, list[Any]]:
        """The shardings of the arguments and of the results, and the meshes."""
        takes = [own if wish is None else wish for wish, own in self._taken(dynamic)]
        numbered = results.unflatten(range(results.num_leaves))
        gives = _per_leaf("out_shardings", self._shardings[1], numbered)
        for mesh in (meshes := _meshes(jaxpr, [*takes, *gives])):
            check_count(self._target, mesh.size)
        if not meshes and any(isinstance(x, PartitionSpec) for x in (*takes, *gives)):
            raise InputError("a PartitionSpec needs a mesh; give NamedSharding(mesh, spec)")
        return takes, gives, meshes

    def _version(self, jaxpr: Any, dynamic: Any, results: Any) -> _Version:
        own, versions = [x for _, x in self._taken(dynamic)], self._versions.setdefault(jaxpr, [])
        for version in versions:
            cuts = zip(own, version.program.takes, strict=True)
            if all(not x or tiling_of(x, len(cut.parts)) == cut for x, cut in cuts):
                return version
        takes, gives, meshes = self._placed(jaxpr, dynamic, results)
        program = compile_jaxpr(self._target, jaxpr, self._name, takes, gives, **self._options)
        concrete = [x for x in meshes if isinstance(x, jax.sharding.Mesh)]
        named = [sharding_of(x, concrete[0]) if concrete else None for x in program.gives]
        versions.append(_Version(program, named))
        return versions[-1]

    def _run(
        self, version: _Version, leaves: Sequence[Any], jaxpr: Any, donated: Sequence[bool]
    ) -> list[Array]:
        (program, named), target = version, self._target
        ports = program.compiled.interface.inputs
        inputs: list[dict[str, Any]] = [
            {PARTITION: n} if PARTITION in ports else {} for n in range(len(target.chips))
        ]
        donate = []
        for number, (x, like, cut) in enumerate(
            zip(leaves, jaxpr.in_avals, program.takes, strict=True)
        ):
            name = f"arg{number}"
            stays = isinstance(x, Array) and (x._target.machine, x._tiling) == (target.machine, cut)
            if ports[name].buffer:
                parts = x._on_chip() if stays else _cut(x, like, cut)
                for partition, part in parts.items():
                    inputs[partition][name] = part
                donate += [name] * (stays and donated[number])
        results = (
            target.launch(program.compiled, inputs, donate, self._max_cycles)
            if program.gives
            else {}
        )
        for x in (
            x for x, gone in zip(leaves, donated, strict=True) if gone and isinstance(x, Array)
        ):
            x._parts = x._host = None
        likes = (
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in jaxpr.out_avals
        )
        described = zip(program.gives, likes, program.stored, named, strict=True)
        return [Array(target, results[f"result{n}"], *x) for n, x in enumerate(described)]


def _cut(x: Any, like: Any, tiling: Tiling) -> dict[int, np.ndarray]:
    """The host places a tile on each chip."""
    if isinstance(x, Array):
        whole = x._read()
    else:
        whole = (
            np.asarray(jax.random.key_data(x)) if is_key(like.dtype) else np.asarray(x, like.dtype)
        )
    return {n: whole[(*tiling.slices(whole.shape, n), ...)] for n in range(len(tiling.tiles))}
