"""JAX's meshes for pods, and its names for how an array is cut."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from tpugen.arch.errors import InputError
from tpugen.arch.topology import ShapeSpec, format_shape, parse_shape
from tpugen.compiler.frontends.stablehlo.partitioning import Tiling, stand_ins
from tpugen.runtime.jitted.targets import Target

_MOST_DEVICES = 256  # as each stand-in takes threads of the host


def mesh_for(target: Target, names: str | Sequence[str], shape: ShapeSpec | None) -> Any:
    names, count = (names,) if isinstance(names, str) else tuple(names), len(target.chips)
    own = [target.shape, target.topology.extents, *[(1,) * len(names)] * (count == 1)]
    shapes = own if shape is None else [parse_shape(shape)]
    extents = next((x for x in shapes if len(x) == len(names) and prod(x) == count), None)
    if extents is None or len(set(names)) < len(names):
        given = "" if shape is None else f" of {format_shape(shapes[0])}"
        raise InputError(
            f"a mesh{given} with the axes {names} does not match the pod, a {target.topology}; "
            f"give a name of its own for each axis, or a shape of {count} chips"
        )
    kinds = (AxisType.Auto,) * len(names)
    if count > _MOST_DEVICES:
        return AbstractMesh(extents, names, axis_types=kinds)
    return Mesh(np.reshape(stand_ins(count), extents), names, axis_types=kinds)


def check_count(target: Target, count: int) -> None:
    if count != len(target.chips):
        raise InputError(
            f"a mesh of {count} does not match the {target.topology} that it is to run on; make "
            "it with tpugen.jax.mesh"
        )


def tiling_of(sharding: NamedSharding, rank: int) -> Tiling:
    mesh, parts, tiles = sharding.mesh, list[int](), list[Any]()
    places = np.unravel_index(np.arange(mesh.size), mesh.axis_sizes)
    places = dict(zip(mesh.axis_names, places, strict=True))
    for entry in [*sharding.spec, *[None] * rank][:rank]:
        names = () if entry is None else entry if isinstance(entry, tuple) else (entry,)
        parts.append(prod(mesh.shape[name] for name in names))
        tiles.append(np.zeros(mesh.size, int))
        for name in names:
            tiles[-1] = tiles[-1] * mesh.shape[name] + places[name]
    return Tiling(tuple(parts), tuple(map(tuple, np.reshape(tiles, (rank, mesh.size)).T.tolist())))


def sharding_of(tiling: Tiling, mesh: Any) -> NamedSharding | None:
    """An axis of the mesh cuts that of the array along which a step on it leads to another tile."""
    steps = {
        name: tiling.tiles[prod(mesh.axis_sizes[number + 1 :])]
        for number, name in enumerate(mesh.axis_names)
        if mesh.shape[name] > 1
    }
    cutting = (
        tuple(sorted((name for name in steps if steps[name][axis]), key=lambda x: -steps[x][axis]))
        for axis in range(len(tiling.parts))
    )
    entries = [names or None for names in cutting]
    while entries and entries[-1] is None:
        entries.pop()
    found = NamedSharding(mesh, PartitionSpec(*entries))
    return found if tiling_of(found, len(tiling.parts)) == tiling else None
