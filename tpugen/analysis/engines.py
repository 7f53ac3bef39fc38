"""When each engine gets through its commands, by the timing model."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

from tpugen.analysis.channels import Channel, Links
from tpugen.analysis.work import product_work
from tpugen.arch import timing
from tpugen.arch.address_map import ADDRESS_BITS, Space, locate
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COUNTS, DST_STRIDES, SRC_STRIDES, Operand, Queue
from tpugen.arch.formats import Dtype
from tpugen.arch.ici import PAYLOAD_FLITS, QUEUE_FLITS, REMOTE_FIELDS
from tpugen.arch.packed import Packed, PackedType
from tpugen.arch.timing import BUFFERED_TILES, FITTED, HALVED_ROWS, HBM_LATENCY
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import BUNDLE_BYTES, GATHERING, decode_bundle
from tpugen.arch.widths import row_parts, vmem_banks
from tpugen.runtime.limits import Work

Operands = Mapping[Operand, int]
_GROUPED_ROWS = 16


class Engines:
    """One core's. Each method takes when a command starts, and gives when it retires.

    It adds what the command comes to to ``work``.
    """

    def __init__(self, chip: Chip, links: Links, *, throttle: bool) -> None:
        self._chip, self._links = chip, links
        self._byte_cycles = throttle and chip.cores * chip.clock_ghz / chip.hbm_gbps
        self._free: dict[object, float] = defaultdict(float)
        self._routines: dict[bytes, tuple[int, int]] = {}
        self._channel, self.work = Channel(), Work()

    def free(self, queue: Queue) -> float:
        """When its engine can start another command."""
        return self._free[queue]

    def _occupy(self, resource: object, start: float, cycles: float) -> float:
        self._free[resource] = max(self._free[resource], start) + cycles
        return self._free[resource]

    def copy(self, queue: Queue, x: Operands, start: float) -> float:
        chip, runs = self._chip, prod(x[count] for count in COUNTS)
        far = Operand.SRC if queue is Queue.LOAD else Operand.DST
        each = max(_touched(x, side, chip.port_bytes) for side in (Operand.SRC, Operand.DST))
        latency, name = (FITTED.load, "load") if queue is Queue.LOAD else (FITTED.store, "store")
        if (space := locate(address_of(x, far))[0]) is not Space.HBM:
            self.work[name] += runs * each
            multiplying = self._free[Queue.MATMUL] > max(start, self._free[queue])
            each *= FITTED.copy_conflicts if space is Space.VMEM and multiplying else 1
            return self._occupy(queue, start, runs * each) + latency / 2
        beats = _touched(x, far, beat := chip.axi.data_width // 8)
        shared = runs > 1 or x[Operand.LENGTH] >= HALVED_ROWS * chip.row_bytes
        channels = chip.hbm_channels if shared else 1
        self.work.add({name: runs * each / channels, "hbm_bytes": runs * x[Operand.LENGTH]})
        start = max(start, self._free[queue])
        end = self._occupy(queue, start, runs * max(each, beats / chip.axi.ports) / channels)
        if self._byte_cycles:
            served = self._channel.take(start, runs * beats * beat * self._byte_cycles)
            end = self._free[queue] = max(end, served)
        burst = min(beats, _GROUPED_ROWS * chip.port_bytes / beat) if queue is Queue.STORE else 0
        return end + HBM_LATENCY + latency + FITTED.burst * burst

    def matmul(
        self,
        x: Operands,
        w_type: Dtype | PackedType,
        transposed: bool,
        weights_start: float,
        start: float,
    ) -> tuple[float, float]:
        """When its weights' command retires, and when its own does."""
        chip = self._chip
        m, depth, n, entry = self._rows(x), x[Operand.K], x[Operand.N], timing.entry_cycles(chip)
        packed = Packed(w_type, x[Operand.LENGTH]) if isinstance(w_type, PackedType) else None
        format = w_type.format
        tiles = ceil_div(depth, chip.tile_depth(format))
        reads = timing.tile_reads(chip, format, depth, n, transposed=transposed, packed=packed)
        alone, each = max(entry, reads), timing.tile_cycles(chip, m, reads)
        first_read = max(weights_start, self._free["reader"]) + reads
        first = max(start, first_read + FITTED.weights, self._free[Queue.MATMUL])
        idle_from = max(start, self._free["array"])
        end = self._occupy(Queue.MATMUL, first, (tiles - 1) * each + max(m, entry))
        self._free["reader"] = max(first_read + (tiles - 1) * alone, end - BUFFERED_TILES * each)
        retired = end - max(entry - m, 0) + timing.array_latency(chip)
        self._free["array"] = retired
        self.work.add(
            {"matmul": tiles * m, "weights": tiles * reads, "matmul_busy": retired - idle_from}
        )
        self.work.add(
            product_work(
                format, x[Operand.BATCH] * x[Operand.M] * depth * n, chip.peak_macs(format)
            )
        )
        return self._free["reader"] + FITTED.weights, retired

    def _rows(self, x: Operands) -> int:
        """Those of each MXU."""
        m, splits = x[Operand.M], x[Operand.SPLIT] and x[Operand.BATCH] == 1
        return timing.rows_each(self._chip, m, x[Operand.N]) if splits else m

    def drain(self, x: Operands, start: float) -> float:
        cycles = timing.drain_cycles(self._chip, self._rows(x), x[Operand.N])
        self.work["drain"] += cycles
        return self._occupy(Queue.DRAIN, start, cycles) + FITTED.drain

    def vector(self, x: Operands, routines: bytes, start: float) -> float:
        """``routines`` is what RMEM holds."""
        code = routines[x[Operand.ROUTINE] - Space.RMEM.base :]
        if code not in self._routines:
            self._routines[code] = _bundles(code, gathers=row_parts(self._chip) > 1)
        once, looped = self._routines[code]
        m, n = x[Operand.M], x[Operand.N]
        steps = timing.vector_cycles(self._chip, m, n, looped, once) / FITTED.vector_conflicts
        self.work["vector"] += steps
        stalls = max(FITTED.vector_stalls, 1 + FITTED.few_banks / vmem_banks(self._chip))
        return self._occupy(Queue.VECTOR, start, steps * stalls) + FITTED.vector

    def sparse(self, x: Operands, start: float) -> float:
        rows = (
            x[Operand.K] * ceil_div(4 * x[Operand.N], self._chip.row_bytes) / self._chip.sparsecores
        )
        cycles = 2 * rows + 6 * HBM_LATENCY
        self.work.add({"sparse": cycles, "sparse_bytes": 4 * x[Operand.K] * x[Operand.N]})
        return self._occupy(Queue.SPARSE, start, cycles)

    def send(self, x: Operands, start: float) -> tuple[float, int, float]:
        """When it retires, its inbox, and when it lands.

        Every chip is taken to do as this one does, so the same send lands here at that time too.
        """
        chip = self._chip
        size = x[Operand.LENGTH] * prod(x[count] for count in COUNTS)
        inbox, to = (_field(x, name) for name in ("inbox", "chip"))
        flits = ceil_div(size, chip.link_width)
        flits += FITTED.packet * max(ceil_div(flits, PAYLOAD_FLITS), 1)
        loads, hops = self._links.route(inbox, to)
        rooms = (self._free[way] + (flits - QUEUE_FLITS) * load for way, load in loads.items())
        read = self._occupy(Queue.SEND, max([start, *rooms]), max(size / chip.row_bytes, 1))
        for way, load in loads.items():
            self._free[way] = self._links.busy[way].take(max(start, self._free[way]), flits * load)
        sent = max([read, *(self._free[way] for way in loads)])
        self.work.add({way: flits * load for way, load in loads.items()} | {"sent_bytes": size})
        latency = FITTED.send + max(hops, 1) * (
            FITTED.hop + min(flits, PAYLOAD_FLITS + FITTED.packet)
        )
        to_hbm = size > 0 and locate(address_of(x, Operand.DST))[0] is Space.HBM
        return read + FITTED.send, inbox, sent + latency + (HBM_LATENCY + FITTED.store) * to_hbm


def address_of(x: Operands, side: Operand) -> int:
    high = x[Operand.SRC_HI if side is Operand.SRC else Operand.DST_HI]
    return (high << 32 | x[side]) % (1 << ADDRESS_BITS)


def _field(x: Operands, name: str) -> int:
    at, bits = REMOTE_FIELDS[name]
    return (x[Operand.DST_HI] >> at) % (1 << bits)


def _touched(x: Operands, side: Operand, width: int) -> float:
    strides = SRC_STRIDES if side is Operand.SRC else DST_STRIDES
    steps = (x[stride] for count, stride in zip(COUNTS, strides, strict=True) if x[count] > 1)
    return timing.units_touched(width, x[Operand.LENGTH], *steps, start=x[side])


def _bundles(code: bytes, *, gathers: bool) -> tuple[int, int]:
    """How many of a routine's run once, and how many in each pass. Any that ``gathers`` is two."""
    counts, looping = [0, 0], False
    for at in range(0, len(code), BUNDLE_BYTES):
        bundle = decode_bundle(code[at : at + BUNDLE_BYTES])
        looping |= bool(bundle.starts_loop)
        counts[looping] += 2 if gathers and bundle.cross in GATHERING else 1
        looping &= not bundle.ends_loop
        if bundle.ends_routine:
            break
    return counts[0], counts[1]
