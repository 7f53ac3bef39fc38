"""JAX functions on a device, or sharded over a pod. It needs the extra ``jax``."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tpugen.arch.topology import ShapeSpec
from tpugen.compiler.frontends.stablehlo.bindings import unstable
from tpugen.runtime.device import Device
from tpugen.runtime.pod.pod import Pod

with unstable():
    from jax.sharding import Mesh

    from tpugen.runtime.jitted.arrays import Array
    from tpugen.runtime.jitted.functions import Jitted
    from tpugen.runtime.jitted.meshes import mesh_for
    from tpugen.runtime.jitted.targets import Target

__all__ = ["Array", "jit", "mesh"]


def jit(
    function: Callable[..., Any],
    device: Device | Pod,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    dtype: str | None = None,
    precision: str | None = None,
    max_cycles: int | None = None,
) -> Callable[..., Any]:
    """As ``jax.jit``, but it runs on ``device``, whose ``stats`` then describe the last call.

    Each result is an :class:`Array`. The last three options are those of :meth:`Device.run`.
    """
    settings = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    donations = {"donate_argnums": donate_argnums, "donate_argnames": donate_argnames}
    shardings, options = (in_shardings, out_shardings), {"dtype": dtype, "precision": precision}
    return Jitted(function, Target(device), settings | donations, shardings, max_cycles, **options)


def mesh(
    pod: Device | Pod, axis_names: str | Sequence[str], shape: ShapeSpec | None = None
) -> Mesh:
    """For ``NamedSharding`` and ``shard_map``, with a name for each axis of the pod.

    Another ``shape`` regroups the same chips, as ``4`` makes one axis of a 2x2 pod.
    That of a pod of over 256 chips, which can only be estimated, is an ``AbstractMesh``.
    """
    return mesh_for(Target(pod), axis_names, shape)
