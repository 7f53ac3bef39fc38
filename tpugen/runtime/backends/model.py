"""The back end that runs the golden model."""

from collections.abc import Mapping
from pathlib import Path

from tpugen.arch.chip import Chip
from tpugen.models.chip import ChipModel
from tpugen.runtime.backends.base import SimulatedHbm


class ModelBackend(ChipModel):
    """It has no timing and no signals, so it ignores ``waves``, and all of ``hbm`` but its base."""

    def __init__(self, chip: Chip, hbm: SimulatedHbm, waves: Path | None) -> None:
        super().__init__(chip, hbm.base)
        self.build_seconds = 0.0
        self.rtl_hash: str | None = None
        self.tools: Mapping[str, str] = {}

    def close(self) -> None:
        self.node.cores = []  # the nodes of a pod refer to each other, and would keep them alive
