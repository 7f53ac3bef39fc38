"""Opens whatever can be estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tpugen.analysis.estimate import Machine
from tpugen.analysis.parallelism import share_out
from tpugen.analysis.scalesim import read_topology
from tpugen.analysis.work import Matmul, Phase, Step
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import BF16, DTYPES, Format
from tpugen.arch.generations import PUBLISHED_DCN_GBPS
from tpugen.arch.model_files import MODEL_NAMES, is_model, is_stablehlo
from tpugen.arch.packed import Packed
from tpugen.arch.topology import Topology
from tpugen.arch.widths import unpacks
from tpugen.compiler.frontends.hub.quantising import FORMATS
from tpugen.compiler.frontends.hub.shapes import read_transformer

_DEFAULT_CONTEXT, _LARGEST = 2048, 1 << 31
_PACKED, _PHASES = ("int4", "mxfp4"), ("prefill", "decode", "train")


@dataclass(frozen=True)
class Workload:
    """``source`` is M, K and N, or a file. The fields after ``pod`` are a transformer's."""

    source: tuple[int, int, int] | Path
    dtype: str | None = None
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict[str, np.ndarray])
    pod: tuple[int, ...] = (1,)
    batch: int | None = None
    context: int | None = None
    ways: Mapping[str, int] = field(default_factory=dict[str, int])
    slices: int = 1
    dcn_gbps: float | None = None
    recompute: bool = False
    phase: str | None = None

    @property
    def topology(self) -> Topology:
        return Topology(self.pod)

    @property
    def is_config(self) -> bool:
        return isinstance(self.source, Path) and self.source.suffix.lower() == ".json"

    def phases(self, machine: Machine, chip: Chip) -> list[Phase]:
        """A model is compiled for ``chip``."""
        source, (format, packed) = self.source, self._weights(machine, chip)
        if self.inputs and not (isinstance(source, Path) and is_model(source)):
            raise InputError("--input and --shape go with an ONNX model, or with StableHLO")
        if self.is_config:
            return self._transformer(machine, format, packed)
        if self.topology.chips > 1 and not (isinstance(source, Path) and is_stablehlo(source)):
            raise InputError("--pod and --parallel go with a config.json, and --pod with StableHLO")
        if replace(self, dtype=None, inputs={}, pod=(1,)) != Workload(source):
            raise InputError(
                "--batch, --context, --parallel, --slices, --dcn-gbps, --recompute and --phase go "
                "with a config.json"
            )
        if packed:
            raise InputError(f"{packed.type.name} goes with a config.json; a model has its own")
        if not isinstance(source, Path):
            if not all(0 < extent < _LARGEST for extent in source):
                raise InputError(f"M, K and N must be from 1 to {_LARGEST - 1:,}")
            m, k, n = source
            held = (m + n) * k * format.element_bytes + 4 * m * n
            return [Phase("the matmul", [Step("matmul", Matmul(m, k, n, format))], held)]
        if is_model(source):
            from tpugen.analysis.graphs import read_graph  # ONNX is slow to import

            return [read_graph(chip, source, self.inputs, self.dtype, self.pod)]
        if source.suffix.lower() in (".csv", ".tsv", ".txt"):
            return [read_topology(source, format)]
        raise InputError(
            f"cannot tell what {source} is; its name must end in .csv, .json, {MODEL_NAMES}"
        )

    def _transformer(self, machine: Machine, format: Format, packed: Packed | None) -> list[Phase]:
        from tpugen.analysis.transformers.job import Job  # as is the compiler

        assert isinstance(self.source, Path)
        rate = self.dcn_gbps or PUBLISHED_DCN_GBPS.get(machine.name, 0)
        if self.slices > 1 and not rate:
            raise InputError(f"no network is known for {machine.name}; give --dcn-gbps")
        split = replace(share_out(self.topology, self.ways), slices=self.slices, dcn_gbps=rate)
        model, context = read_transformer(self.source), self.context or _DEFAULT_CONTEXT
        job = Job(model, split, format, packed, self.batch or split.replicas, context)
        floats = any(x.is_float for x in machine.operations)
        lacking = {
            "decode": "" if model.layers else "an encoder decodes nothing",
            "train": f"{machine.name} has no floats" * (not floats)
            or f"{self.dtype} weights cannot be trained" * bool(packed),
        }
        if self.phase is None:
            names = [name for name in _PHASES if not lacking.get(name)]
        elif (names := [self.phase.strip().lower()])[0] not in _PHASES:
            raise unknown("phase", self.phase, _PHASES)
        elif reason := lacking.get(names[0]):
            raise InputError(f"there is no phase {names[0]}, as {reason}; give --phase prefill")
        return [job.training(self.recompute) if x == "train" else job.serving(x) for x in names]

    def _weights(self, machine: Machine, chip: Chip) -> tuple[Format, Packed | None]:
        has = machine.operations
        if self.dtype is None:
            return BF16 if BF16 in has else next(iter(has)), None
        if (name := self.dtype.strip().lower()) not in (known := [*DTYPES, *_PACKED]):
            raise unknown("dtype", self.dtype, known)
        if not (unpacks(chip) if name in _PACKED else DTYPES[name].format in has):
            raise InputError(f"chip {machine.name} cannot multiply {name}")
        return (BF16, FORMATS[name]) if name in _PACKED else (DTYPES[name].format, None)
