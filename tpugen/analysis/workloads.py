"""Opens whatever can be estimated."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tpugen.analysis.estimate import Machine
from tpugen.analysis.parallelism import share_out
from tpugen.analysis.scalesim import read_topology
from tpugen.analysis.transformer import Job
from tpugen.analysis.work import Matmul, Phase
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import BF16, DTYPES, Format
from tpugen.arch.model_files import MODEL_NAMES, is_model
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.compiler.frontends.hub.shapes import read_transformer

_DEFAULT_CONTEXT, _LARGEST = 2048, 1 << 31


@dataclass(frozen=True)
class Workload:
    """``source`` is M, K and N, or a file. The fields after ``inputs`` are a transformer's."""

    source: tuple[int, int, int] | Path
    dtype: str | None = None
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict[str, np.ndarray])
    batch: int | None = None
    context: int | None = None
    pod: Topology = LONE_CHIP
    ways: Mapping[str, int] = field(default_factory=dict[str, int])

    def phases(self, machine: Machine, chip: Chip) -> list[Phase]:
        """A model is compiled for ``chip``."""
        source, format = self.source, self._format(machine.name, machine.operations)
        kind = source.suffix.lower() if isinstance(source, Path) else None
        if kind != ".json" and (self.batch or self.context or self.ways or self.pod.chips > 1):
            raise InputError("--batch, --context, --pod and --parallel go with a config.json")
        if self.inputs and not (isinstance(source, Path) and is_model(source)):
            raise InputError("--input and --shape go with an ONNX model, or with StableHLO")
        if not isinstance(source, Path):
            if not all(0 < extent < _LARGEST for extent in source):
                raise InputError(f"M, K and N must be from 1 to {_LARGEST - 1:,}")
            m, k, n = source
            held = (m + n) * k * format.element_bytes + 4 * m * n
            return [Phase("the matmul", [(Matmul(m, k, n, format), 1)], held)]
        if is_model(source):
            from tpugen.analysis.graphs import read_graph  # ONNX is slow to import

            return [read_graph(chip, source, self.inputs, self.dtype)]
        if kind == ".json":
            split = share_out(self.pod, self.ways)
            batch = self.batch or split["data"] * split["expert"]
            model = read_transformer(source)
            return Job(model, split, format, batch, self.context or _DEFAULT_CONTEXT).phases()
        if kind in (".csv", ".tsv", ".txt"):
            return [read_topology(source, format)]
        raise InputError(
            f"cannot tell what {source} is; its name must end in .csv, .json, {MODEL_NAMES}"
        )

    def _format(self, chip: str, has: Collection[Format]) -> Format:
        if self.dtype is None:
            return BF16 if BF16 in has else next(iter(has))
        if (name := self.dtype.strip().lower()) not in DTYPES:
            raise unknown("dtype", self.dtype, DTYPES)
        if DTYPES[name].format not in has:
            raise InputError(f"chip {chip} cannot multiply {name}")
        return DTYPES[name].format
