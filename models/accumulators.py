"""Where a core's MXUs keep their sums."""

import numpy as np

from tpugen.arch.errors import HazardError


class Accumulators:
    """The accumulators of a core's MXUs, side by side, as raw 32-bit words.

    Where the sums of MXUs that work in teams lie is the chip's own affair. Only a command of the
    same ``teams``, which stands for all that decides it, finds them again.
    """

    def __init__(self, *, rows: int, columns: int, size: int) -> None:
        self._size = size
        self._words = np.zeros((rows, columns), np.uint32)
        self._written = np.zeros((rows, columns), bool)
        self._by_teams: dict[range, tuple[object, np.ndarray]] = {}

    def read_by_teams(self, rows: range, teams: object) -> np.ndarray:
        if rows not in self._by_teams or self._by_teams[rows][0] != teams:
            raise HazardError(
                f"reads accumulator row {rows.start}, where no matmul of the same m, n, split and "
                "batch has left its sums"
            )
        return self._by_teams[rows][1].copy()

    def write_by_teams(self, rows: range, teams: object, sums: np.ndarray) -> None:
        self._overwrite(rows)
        self._written[rows.start : rows.stop] = False
        self._by_teams[rows] = teams, sums.view(np.uint32)

    def _overwrite(self, rows: range) -> None:
        for other in [x for x in self._by_teams if x.start < rows.stop and rows.start < x.stop]:
            del self._by_teams[other]

    def read(self, first: int, rows: int, columns: int) -> np.ndarray:
        block = np.s_[first : first + rows, :columns]
        if not self._written[block].all():
            row, column = np.argwhere(~self._written[block])[0]
            raise HazardError(
                f"reads accumulator row {first + row}, column {column}, which no matmul has written"
            )
        return self._words[block].copy()

    def write(self, first: int, sums: np.ndarray) -> None:
        """The last MXU in use also overwrites its columns past ``sums``, with nothing of use."""
        rows, columns = slice(first, first + len(sums)), sums.shape[1]
        self._overwrite(range(rows.start, rows.stop))
        self._words[rows, :columns] = sums.view(np.uint32)
        self._written[rows, :columns] = True
        self._written[rows, columns : columns + -columns % self._size] = False
