"""The processes that share a pod: one, or all that ``mpiexec`` has started.

A rank that fails or ends never leaves the others waiting. It sends word of that in place of its
next parcels, and they raise an error.
"""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tpugen.arch.errors import ToolError, TpugenError

T = TypeVar("T")

# How MPICH and its kin, and Open MPI, tell a process that it has company.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


class _Failure(NamedTuple):
    error: TpugenError
    final: bool = False  # if the rank will send nothing more


class _World:
    """All ranks, on a communicator that the user's own messages do not share."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI  # importing it starts MPI
        except (ImportError, RuntimeError):
            raise ToolError(
                "a pod under mpiexec needs mpi4py and an MPI library; install tpugen[mpi]"
            ) from None
        self._is_over, self._all = MPI.Is_finalized, MPI.COMM_WORLD.Dup()
        self.rank, self.count = self._all.rank, self._all.size
        self.agreed: TpugenError | None = None  # the last error that every rank raised
        self._lost = False
        atexit.register(self._leave)

    def swap(self, parcels: Sequence[Any]) -> list[Any]:
        if not self._lost:
            received = self._all.alltoall(parcels)
            if not (failures := [x for x in received if isinstance(x, _Failure)]):
                return received
            self.agreed, self._lost = failures[0].error, any(x.final for x in failures)
        assert self.agreed
        raise self.agreed

    def _leave(self) -> None:
        ended = _Failure(ToolError(f"MPI rank {self.rank} has ended"), final=True)
        with suppress(TpugenError):
            if not self._is_over():
                self.swap([ended] * self.count)


_world = cache(_World)


class Ranks:
    """Every rank must make the same calls. Unless ``spread``, each keeps to itself."""

    def __init__(self, *, spread: bool) -> None:
        launched = any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)
        self._world = _world() if spread and launched else None
        self.rank: int = self._world.rank if self._world else 0
        self.count: int = self._world.count if self._world else 1

    def share(self, chips: int, rank: int | None = None) -> range:
        """The chips that a rank simulates: neighbours, so that few wires cross between ranks."""
        rank = self.rank if rank is None else rank
        return range(rank * chips // self.count, (rank + 1) * chips // self.count)

    def swap(self, parcels: Sequence[T]) -> list[T]:
        """Gives each rank its parcel. Returns the one from each."""
        return self._world.swap(parcels) if self._world else list(parcels)

    def gather(self, own: list[T]) -> list[T]:
        """The items of all ranks, in order."""
        return [item for part in self.swap([own] * self.count) for item in part]

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, it fails on all. They can then go on in step."""
        if not (world := self._world):
            yield
            return
        try:
            yield
        except TpugenError as error:
            if error is world.agreed:
                raise
            world.swap([_Failure(error)] * self.count)  # which raises the lowest rank's
        except BaseException as error:  # it may not survive pickling, so the others get its text
            told = ToolError(f"MPI rank {self.rank} failed with {type(error).__name__}: {error}")
            with suppress(TpugenError):
                world.swap([_Failure(told)] * self.count)
            raise
        world.swap([None] * self.count)
