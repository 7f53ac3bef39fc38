"""The schema of a resolved chip: every setting, its rule, and the figures that follow."""

import json
import zlib
from collections.abc import Iterable
from math import prod
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

from tpugen.arch.address_map import Space
from tpugen.arch.chip_rules import complaints
from tpugen.arch.commands import MAX_CORES, Queue
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.formats import DTYPES, FORMATS, Dtype, Format
from tpugen.arch.ici import NEIGHBOUR, IciShape
from tpugen.arch.sparse import SparseShape
from tpugen.arch.topology import Topology, format_shape, parse_shape
from tpugen.arch.units import format_bytes, parse_bytes, parse_integer

CHIP_FORMAT_VERSION = 1
ACCUMULATOR_BANKS = 2
CMEM_BANKS = 4

# The keys that a compiled kernel depends on.
_KERNEL_KEYS = ("size", "cores", "mxus", "vmem", "cmem", "accumulators", "rmem", "formats")
_KERNEL_KEYS += ("sparsecores",)
_SPARSE_KEYS = ("sparse_tiles", "sparse_lanes", "spmem")
_ICI_KEYS = ("link_width", "max_pod")
# The keys in `config_hash`. Bundles and built chips hold that hash, so no key ever joins these.
_HASHED_KEYS = (*_KERNEL_KEYS, *_SPARSE_KEYS, *_ICI_KEYS, "links", "adder_depth", "vmem_banks")
_HASHED_KEYS += ("smem", "imem", "hbm")
_HASHED_AXI_KEYS = {"data_width", "addr_width", "max_burst", "ports"}


class Rule:
    """A range check that can also describe itself, for the manual."""

    def __init__(self, low: int, high: int, *, power_of_two: bool, in_bytes: bool) -> None:
        self._low, self._high, self._power_of_two = low, high, power_of_two
        show = format_bytes if in_bytes else str
        span = show(low) if low == high else f"from {show(low)} to {show(high)}"
        self.text = f"a power of two {span}" if power_of_two else span

    def __call__(self, value: int) -> int:
        if not self._low <= value <= self._high or (self._power_of_two and value.bit_count() != 1):
            raise ValueError(f"must be {self.text}")
        return value


def _within(
    low: int, high: int, *, power_of_two: bool = False, in_bytes: bool = False
) -> AfterValidator:
    return AfterValidator(Rule(low, high, power_of_two=power_of_two, in_bytes=in_bytes))


def _printable(name: str) -> str:
    if not name.isprintable() or not 0 < len(name) <= 80:
        raise ValueError("must be one line of at most 80 characters")
    return name


def _pod_shape(shape: object) -> str:
    try:
        return format_shape(Topology(parse_shape(shape)).extents or [1])
    except InputError:
        raise ValueError(f"must be a shape such as 16x16, of at most {NEIGHBOUR:,} chips") from None


_Int = Annotated[int, BeforeValidator(parse_integer)]
_Bytes = Annotated[int, BeforeValidator(parse_bytes), PlainSerializer(format_bytes)]
Size = Annotated[_Int, _within(4, 256, power_of_two=True)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Axi(_Settings):
    """The AXI4 masters through which each core and SparseCore reaches HBM."""

    data_width: Annotated[_Int, _within(32, 1024, power_of_two=True)]
    """Bits per beat, at most one VMEM row. Default: the row, up to 1024."""
    addr_width: Annotated[_Int, _within(24, 64)] = 64
    """Address bits. A preset's `hbm` shrinks to fit."""
    max_burst: Annotated[_Int, _within(1, 256, power_of_two=True)] = 256
    """The most beats in a burst."""
    ports: Annotated[_Int, _within(1, 8, power_of_two=True)]
    """Masters per core or SparseCore. Default: one for every 1024 bits of a VMEM row."""


class Chip(_Settings):
    """A chip with nothing left to resolve. Get one from :func:`tpugen.load_chip`."""

    version: Annotated[_Int, _within(1, CHIP_FORMAT_VERSION)] = CHIP_FORMAT_VERSION
    """The version of the chip file format."""
    name: Annotated[str, AfterValidator(_printable)] = "custom"
    """A label for reports."""
    clock_ghz: Annotated[float, Field(ge=1e-6, le=100)] = 1.0
    """The clock that peak figures assume. It does not change the hardware."""
    size: Size
    """The side of an MXU, and the 32-bit words in a VMEM row."""
    cores: Annotated[_Int, _within(1, MAX_CORES)] = 1
    """TensorCores."""
    mxus: Annotated[_Int, _within(1, 8)] = 1
    """MXUs per core."""
    mxu_ports: Annotated[_Int, _within(1, 8, power_of_two=True)] = 1
    """Groups of MXUs, each with VMEM ports of its own. They drain side by side, and form teams."""
    weight_rows: Annotated[_Int, _within(1, 2)] = 1
    """Rows of weights that enter an MXU in a cycle. For 2, each MXU needs its own ports."""
    sublanes: Annotated[_Int, _within(1, 8, power_of_two=True)] = 1
    """Sublanes of the vector unit, of `size` lanes each."""
    vector_alus: Annotated[_Int, _within(2, 4, power_of_two=True)] = 2
    """ALUs in each lane of a sublane. Each pair of them takes a row in a cycle."""
    vector_lanes: Annotated[_Int, _within(0, 256)] = 0
    """Lanes that the vector unit really has, or 0 for as many as a port feeds."""
    port_width: Annotated[_Int, _within(0, 8192)] = 0
    """Bits that a memory's port or a DMA engine moves in a cycle, or 0 for a whole row."""
    macs_per_dsp: Annotated[_Int, _within(1, 2)] = 1
    """With 2, neighbouring int8 cells share a multiplier of 25 by 9 bits, as a DSP48 has."""
    narrow_control: bool = False
    """Whether addresses, strides and counts have only the bits that the memories need."""
    counters: bool = True
    """Whether there are performance counters. There is always `cycles`."""
    random: bool = True
    """Whether the vector unit makes random numbers."""
    multiplier: bool = True
    """Whether the vector unit multiplies int32s, as quantised models need."""
    packed_weights: bool = False
    """Whether int8, int4 and MXFP4 weights are scaled to bf16 on their way into the MXUs."""
    sparsecores: Annotated[_Int, _within(0, 8)] = 0
    """SparseCores: 0, 1, 2, 4 or 8."""
    sparse_tiles: Annotated[_Int, _within(1, 32, power_of_two=True)] = 1
    """Tiles per SparseCore."""
    sparse_lanes: Annotated[_Int, _within(4, 16, power_of_two=True)] = 4
    """A tile's fp32 lanes, at most `size`. It has twice as many for bf16."""
    spmem: Annotated[_Bytes, _within(1 << 14, 1 << 22, in_bytes=True)] = 64 << 10
    """Memory per tile, in whole KiB: at least 4 KiB for each lane."""
    sparse_partitions: Annotated[_Int, _within(0, 4096)] = 0
    """The most parts into which an update sorts its ids, to keep its time linear."""
    links: Annotated[_Int, _within(0, 6)] = 0
    """ICI links: 4 for pods of two axes, 6 for three, or 0 for no ICI."""
    link_width: Annotated[_Int, _within(8, 128, power_of_two=True)] = 8
    """Bytes per cycle each way on a link, from a 32nd of a VMEM row to a whole one."""
    max_pod: Annotated[str, BeforeValidator(_pod_shape)] = "16x16"
    """The largest pod, which sizes the routing tables. It does not scale."""
    cube: Annotated[_Int, _within(0, 16)] = 0
    """The side of the cubes that optical switches join, from 2 up, or 0 if there are none."""
    formats: dict[str, Annotated[_Int, _within(0, 2)]]
    """MACs per cell and cycle in this format; 0 removes it. Only 8-bit formats can have 2."""
    adder_depth: Annotated[_Int, _within(1, 5)] = 4
    """Pipeline stages of the float adder. It changes timing, never results."""
    vmem: Annotated[_Bytes, _within(1 << 12, 1 << 30, in_bytes=True)]
    """Vector memory per core: at least 64 rows, and whole rows in every bank."""
    vmem_banks: Annotated[_Int, _within(1, 16, power_of_two=True)] = 4
    """VMEM banks. Each reads one row and writes one per cycle."""
    vmem_subbanks: Annotated[_Int, _within(1, 8, power_of_two=True)] = 1
    """Each bank is built as so many, up to 32 in all. Unlike `vmem_banks`, it keeps the hash."""
    cmem: Annotated[_Bytes, _within(0, 1 << 29, in_bytes=True)] = 0
    """Memory that the cores share: 0, or a multiple of 16 rows."""
    accumulators: Annotated[_Bytes, _within(1 << 8, 1 << 24, power_of_two=True, in_bytes=True)]
    """Accumulator memory per MXU: at least 16 rows."""
    smem: Annotated[_Bytes, _within(1 << 12, 1 << 24, power_of_two=True, in_bytes=True)]
    """Scalar data memory per core."""
    imem: Annotated[_Bytes, _within(1 << 12, 1 << 20, power_of_two=True, in_bytes=True)]
    """Instruction memory per core."""
    rmem: Annotated[_Bytes, _within(1 << 12, 1 << 20, power_of_two=True, in_bytes=True)] = 16 << 10
    """Memory for the vector unit's routines, per core. It does not scale."""
    hbm: Annotated[_Bytes, _within(1 << 16, 1 << 39, in_bytes=True)]
    """Off-chip memory, in whole 4 KiB pages. Simulators allocate only what is touched."""
    hbm_gbps: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """The GB/s to which simulators can throttle HBM, or 0 if unknown. It does not scale."""
    hbm_channels: Annotated[_Int, _within(1, 2)] = 1
    """Rows per cycle between each core and HBM, each way. Each channel has `axi.ports` masters."""
    axi: Axi

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if complaint := next(complaints(self), None):
            raise ValueError(complaint)
        return self

    @property
    def row_bytes(self) -> int:
        """A row of VMEM, as programs see it."""
        return 4 * self.size

    @property
    def port_bytes(self) -> int:
        """The width of every memory port."""
        return self.port_width // 8 or self.row_bytes

    @property
    def lanes(self) -> int:
        """Those of one sublane."""
        return self.vector_lanes or self.port_bytes // 4

    @property
    def vmem_rows(self) -> int:
        return self.vmem // self.row_bytes

    @property
    def spaces(self) -> list[Space]:
        """The memories that the chip has."""
        return [space for space in Space if self.capacity(space)]

    @property
    def queues(self) -> list[Queue]:
        """The command queues that each core has."""
        optional = {Queue.SIGNAL: self.cores > 1, Queue.SPARSE: self.sparsecores > 0}
        optional[Queue.SEND] = self.links > 0
        return [queue for queue in Queue if optional.get(queue, True)]

    @property
    def sparse(self) -> SparseShape:
        """The SparseCores, which this chip must have."""
        if not self.sparsecores:
            raise InputError(f"chip {self.name} has no SparseCores; pick v4, or set sparsecores")
        sizes = (self.sparsecores, self.sparse_tiles, self.sparse_lanes, self.spmem)
        return SparseShape(*sizes, self.row_bytes, self.sparse_partitions)

    @property
    def most_chips(self) -> int:
        """The chips in its largest pod."""
        return prod(parse_shape(self.max_pod)) if self.links else 1

    @property
    def ici(self) -> IciShape:
        """The interconnect, which this chip must have."""
        if not self.links:
            raise InputError(f"chip {self.name} has no ICI links; pick v5e, or set links")
        return IciShape(
            self.link_width, links=self.links, row_bytes=self.row_bytes, chips=self.most_chips
        )

    def check_pod(self, topology: Topology) -> None:
        """Refuses a pod that chips like this one cannot form."""
        if topology.chips == 1:
            return
        refusal, axes = f"chip {self.name} cannot form a {topology}", len(topology.extents)
        if not self.links:
            raise InputError(f"{refusal}: it has no ICI links; pick v5e, or set links")
        if 2 * axes > self.links:
            raise InputError(
                f"{refusal}: {axes} axes need {2 * axes} links, and it has {self.links}; pick v4"
            )
        # Optical switches can lay the cubes out in any shape.
        sides = (sorted(x, reverse=True) for x in (topology.extents, parse_shape(self.max_pod)))
        too_long = not self.cube and any(ours > most for ours, most in zip(*sides, strict=False))
        if too_long or topology.chips > self.most_chips:
            raise InputError(f"{refusal}: its largest pod is {self.max_pod}; see max_pod")

    def __hash__(self) -> int:
        return hash((self.name, self.size))

    @property
    def axi_masters(self) -> list[str]:
        """The prefixes of the top module's AXI4 ports."""
        count = (self.cores * self.hbm_channels + self.sparsecores) * self.axi.ports
        return [f"m{index:02}_axi" for index in range(count)]

    @property
    def rates(self) -> dict[Format, int]:
        """MACs per cell and cycle, for each format that the chip has."""
        return {f: self.formats[f.name] for f in FORMATS.values() if self.formats.get(f.name)}

    @property
    def has_floats(self) -> bool:
        """Without a float format, the vector unit too has only integers."""
        return any(rate and FORMATS[name].is_float for name, rate in self.formats.items())

    @property
    def dtypes(self) -> list[Dtype]:
        """The operand types that the chip multiplies."""
        return [t for t in DTYPES.values() if t.format in self.rates]

    @property
    def columns(self) -> int:
        """The result columns that the MXUs of one core compute side by side."""
        return self.mxus * self.size

    @property
    def bank_rows(self) -> int:
        """Rows in one accumulator bank, which is the most that one matmul command streams."""
        return self.accumulators // self.row_bytes // ACCUMULATOR_BANKS

    def tile_depth(self, format: Format) -> int:
        """The K that one weight tile covers."""
        return self.size * self.formats[format.name]

    def vector_bytes(self, format: Format) -> int:
        """The activations that enter an MXU in a cycle: a quarter or a half of a VMEM row."""
        return self.tile_depth(format) * format.element_bytes

    def peak_macs(self, format: Format) -> int:
        """The whole chip's MACs per cycle."""
        return self.cores * self.columns * self.tile_depth(format)

    def capacity(self, space: Space) -> int:
        """The bytes in one memory."""
        return (self.imem, self.rmem, self.smem, self.cmem, self.vmem, self.hbm)[space]

    def dtype(self, name: str) -> Dtype:
        """The operand type called ``name``, which this chip must have."""
        if name not in DTYPES:
            raise unknown("dtype", name, DTYPES)
        if DTYPES[name] not in self.dtypes:
            has = ", ".join(t.name for t in self.dtypes)
            raise InputError(f"chip {self.name} cannot multiply {name}; it has {has}")
        return DTYPES[name]

    @property
    def config_hash(self) -> int:
        """The 32 bits in the ``config_hash`` register. It is the same in every release."""
        hardware = self._hardware(_HASHED_KEYS)
        hardware["axi"] = self.axi.model_dump(include=_HASHED_AXI_KEYS)
        return zlib.crc32(json.dumps(hardware, sort_keys=True).encode())

    @property
    def kernel_target(self) -> dict[str, Any]:
        """The settings that another chip must share to run a kernel built for this one."""
        return self._hardware((*_KERNEL_KEYS, *_SPARSE_KEYS))

    def _hardware(self, keys: Iterable[str]) -> dict[str, Any]:
        """Leaves out the parts that the chip lacks, so that a new kind changes no chip."""
        keys = set(keys) - set(() if self.sparsecores else _SPARSE_KEYS)
        keys -= set(() if self.links else _ICI_KEYS)
        rates = {format.name: rate for format, rate in self.rates.items()}
        return self.model_dump(include=keys) | {"formats": rates}
