"""The processes that share a pod: one, or all that ``mpiexec`` has started."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tpugen.arch.errors import ToolError, TpugenError

T = TypeVar("T")

# How MPICH and its kin, and Open MPI, tell a process that it has company.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


class Ranks:
    """Every rank must make the same calls. Unless ``spread``, each keeps to itself."""

    def __init__(self, *, spread: bool) -> None:
        self._world: Any = None
        if spread and any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES):
            try:
                from mpi4py import MPI  # importing it starts MPI
            except (ImportError, RuntimeError):
                raise ToolError(
                    "a pod under mpiexec needs mpi4py and an MPI library; install tpugen[mpi]"
                ) from None
            self._world = MPI.COMM_WORLD
        self.rank: int = self._world.rank if self._world else 0
        self.count: int = self._world.size if self._world else 1

    def share(self, chips: int, rank: int | None = None) -> range:
        """The chips that a rank simulates: neighbours, so that few wires cross between ranks."""
        rank = self.rank if rank is None else rank
        return range(rank * chips // self.count, (rank + 1) * chips // self.count)

    def swap(self, parcels: Sequence[T]) -> list[T]:
        """Gives each rank its parcel. Returns the one from each."""
        return self._world.alltoall(parcels) if self._world else list(parcels)

    def gather(self, work: Callable[[], list[T]]) -> list[T]:
        """The results of ``work`` on all ranks, in order. If one fails, all raise its error."""
        try:
            outcome: list[T] | TpugenError = work()
        except TpugenError as error:
            outcome = error
        results: list[T] = []
        for part in self.swap([outcome] * self.count):
            if isinstance(part, TpugenError):
                raise part
            results += part
        return results
