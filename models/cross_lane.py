"""The cross-lane unit."""

import numpy as np

from tpugen.arch.errors import HazardError
from tpugen.arch.vector import TABLE_ENTRIES, Cross


class CrossLane:
    """It holds a tile or a table, and which of their entries are defined."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._holds = Cross.NONE
        self._words = np.zeros((TABLE_ENTRIES, size), np.uint32)
        self._rows = 0

    def apply(self, mode: Cross, amount: int, vectors: np.ndarray, live_lanes: int) -> np.ndarray:
        """``vectors`` has a vector for each of the command's rows."""
        rows, size = len(vectors), self._size
        if rows > {Cross.PUSH: size, Cross.POP: size, Cross.FILL: TABLE_ENTRIES}.get(mode, rows):
            raise HazardError(f"has too many rows to {mode.name.lower()} in the cross-lane unit")
        match mode:
            case Cross.ROTATE:
                return np.roll(vectors, -amount, axis=1)
            case Cross.BROADCAST:
                return vectors[:, [amount % size] * size]
            case Cross.PUSH | Cross.FILL:
                self._words[:rows], self._holds, self._rows = vectors, mode, rows
                return np.zeros_like(vectors)
            case Cross.POP:
                self._expect(Cross.PUSH, live_lanes)
                return self._words[:size].T[:rows].copy()
            case Cross.LOOKUP:
                indices = vectors % TABLE_ENTRIES
                self._expect(Cross.FILL, int(indices.max()) + 1)
                return np.take_along_axis(self._words, indices, axis=0)
        return vectors

    def _expect(self, mode: Cross, rows: int) -> None:
        if self._holds is not mode or self._rows < rows:
            raise HazardError(f"reads what no {mode.name.lower()} has put in the cross-lane unit")
