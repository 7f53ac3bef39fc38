"""The tiled matmul, from HBM to HBM."""

from collections.abc import Iterator
from itertools import product

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.cost import Tiling
from tpugen.arch.errors import InputError
from tpugen.arch.formats import Dtype, Format
from tpugen.arch.units import ceil_div, format_bytes, round_up
from tpugen.kernels.builder import KernelBuilder
from tpugen.kernels.expressions import Value
from tpugen.kernels.program import Program

# The kernel keeps its pointers in 32-bit registers, and HBM starts half way up their range.
MAX_MATMUL_BYTES = (2 << 30) - (1 << 20)


def check_matmul_size(chip: Chip, m: int, k: int, n: int, *, element_bytes: int) -> None:
    """Refuses a matmul that is too large, without touching its operands."""
    needed = (m + n) * k * element_bytes + 4 * m * n
    limit = min(MAX_MATMUL_BYTES, chip.hbm)
    if needed > limit or max(m, k, n) > MAX_MATMUL_BYTES:
        raise InputError(
            f"a {m}x{k}x{n} matmul is too large: its operands and result take {needed:,} bytes, "
            f"and the limit is {format_bytes(limit)}"
        )


def matmul_program(chip: Chip, m: int, k: int, n: int, a_type: Dtype, b_type: Dtype) -> Program:
    """``c = a @ b``, with the rows of ``a`` split over the cores."""
    format = a_type.format
    check_matmul_size(chip, m, k, n, element_bytes=format.element_bytes)
    kernel = KernelBuilder(chip)
    a, b = kernel.input("a", a_type.name, (m, k)), kernel.input("b", b_type.name, (k, n))
    c = kernel.output("c", format.result.name, (m, n))
    if m and n and k:
        tiling = choose_tiling(chip, format, ceil_div(m, chip.cores), k, n)
        _Matmul(kernel, tiling, (a_type.name, b_type.name), a=a, b=b, c=c).emit(m)
    elif m and n:
        with kernel.when(kernel.core_id() == 0):
            kernel.issue("store.zero", dst=c, length=4 * m * n)
    return kernel.build()


def choose_tiling(chip: Chip, format: Format, m: int, k: int, n: int) -> Tiling:
    """The cheapest tiling that fits. It gives up buffers, then MXUs, only if none does."""
    widest = min(chip.columns, round_up(n, chip.size))
    for block_n, slots in product(range(widest, 0, -chip.size), (4, 2, 1)):
        tilings = _tilings(chip, format, m, k, n, block_n, slots)
        if fitting := [tiling for tiling in tilings if tiling.vmem_bytes <= chip.vmem]:
            return min(fitting, key=lambda tiling: tiling.cost)
    raise InputError(f"a VMEM of {format_bytes(chip.vmem)} cannot hold one tile of this matmul")


def _tilings(
    chip: Chip, format: Format, m: int, k: int, n: int, block_n: int, slots: int
) -> Iterator[Tiling]:
    depth = chip.tile_depth(format)
    # Blocks of even height, so that no thin last one has to wait for its weights.
    heights = {ceil_div(m, ceil_div(m, 1 << bit)) for bit in range(chip.bank_rows.bit_length())}
    depths = {min(depth << bit, round_up(k, depth)) for bit in range(8)}
    for block_m, block_k in product(sorted(heights), sorted(depths)):
        # With more than four pieces, one block's drains would fill their queue.
        pieces = {block_m, ceil_div(block_m, 2), ceil_div(block_m, 4)}
        for drain_rows, *resident in product(sorted(pieces), (True, False), (True, False)):
            yield Tiling(
                chip, format, m, k, n, block_m, block_k, block_n, drain_rows, slots, *resident
            )


class _Ring:
    """Buffers in VMEM that are used in turn."""

    def __init__(self, kernel: KernelBuilder, count: int, size: int, pitch: int) -> None:
        self._kernel, self._size, self.count, self.pitch = kernel, size, count, pitch
        self._base = kernel.vmem(count * size)
        self.address = kernel.variable(self._base)

    def advance(self) -> None:
        kernel = self._kernel
        if self.count > 1:
            kernel.assign(self.address, self.address + self._size)
            with kernel.when(self.address == self._base + self.count * self._size):
                kernel.assign(self.address, self._base)


class _Matmul:
    """Emits the loops in their plain order, with no software pipeline.

    The overlap comes from the queues: the scalar unit runs several steps ahead of the engines, and
    each load waits only for the matmul that last used its buffer. Every step issues one matmul, so
    that matmul's ticket lies a fixed distance back.
    """

    def __init__(
        self, kernel: KernelBuilder, tiling: Tiling, dtypes: tuple[str, str], **hbm: int
    ) -> None:
        self._kernel, self._tiling, self._dtypes, self._hbm = kernel, tiling, dtypes, hbm
        self._a, self._b, self._c = (_Ring(kernel, *tiling.buffers[name]) for name in "abc")
        # Registers start at zero, which is a ticket that has retired, and the first bank.
        self._loaded, self._multiplied, self._stored, self._bank = (
            kernel.variable() for _ in range(4)
        )

    def emit(self, total_rows: int) -> None:
        kernel, t = self._kernel, self._tiling
        first, end = 0, total_rows
        if kernel.chip.cores > 1:
            first = kernel.variable(kernel.core_id() * t.m)
            end = kernel.minimum(first + t.m, total_rows)
        with kernel.loop(first, end, t.block_m) as i:
            rows = self._extent(i, end, t.block_m)
            panel = kernel.variable(self._a.address)
            with kernel.loop(0, t.n, t.block_n) as j:
                columns = self._extent(j, t.n, t.block_n)
                if t.a_resident:
                    kernel.assign(self._a.address, panel)
                with kernel.loop(0, t.k, t.block_k) as k:
                    depth = self._extent(k, t.k, t.block_k)
                    with kernel.when(i == first if t.b_resident else True):
                        self._load_b(k, j, depth, columns)
                    with kernel.when(j == 0 if t.a_resident else True):
                        self._load_a(i, k, rows, depth)
                    self._multiply(rows, depth, columns, accumulate=k)
                self._drain(i, j, rows, columns)

    def _extent(self, start: Value, end: Value, block: int) -> Value:
        """The size of the block at ``start``, which is smaller at a ragged edge."""
        if isinstance(end, int) and end % block == 0:
            return block
        return self._kernel.minimum(end - start, block)

    def _place(
        self, name: str, row: Value, column: Value, width: int, each: int
    ) -> tuple[Value, int]:
        """The address of an element of a matrix in HBM, and the bytes between its rows."""
        return row * (width * each) + column * each + self._hbm[name], width * each

    def _load(self, ring: _Ring, place: tuple[Value, int], lines: Value, length: Value) -> None:
        self._kernel.issue(
            "load",
            ticket=self._loaded,
            src=place[0],
            src_stride0=place[1],
            dst=ring.address,
            dst_stride0=ring.pitch,
            length=length,
            count0=lines,
        )

    def _load_b(self, k: Value, j: Value, depth: Value, columns: Value) -> None:
        kernel, t, each = self._kernel, self._tiling, self._tiling.format.element_bytes
        if not t.b_resident:
            kernel.wait(Queue.LOAD, Queue.WEIGHTS, self._multiplied + 1 - self._b.count)
        self._load(self._b, self._place("b", k, j, t.n, each), depth, columns * each)
        kernel.wait(Queue.WEIGHTS, Queue.LOAD, self._loaded)

    def _load_a(self, i: Value, k: Value, rows: Value, depth: Value) -> None:
        kernel, t, each = self._kernel, self._tiling, self._tiling.format.element_bytes
        along_m, along_k, along_n = t.steps
        # A resident buffer was last used in the final pass of the block of rows before last.
        distance = along_k * (along_n + 1) if t.a_resident else self._a.count
        if along_m > 2 or not t.a_resident:
            kernel.wait(Queue.LOAD, Queue.MATMUL, self._multiplied + 1 - distance)
        self._load(self._a, self._place("a", i, k, t.k, each), rows, depth * each)
        kernel.wait(Queue.MATMUL, Queue.LOAD, self._loaded)

    def _multiply(self, rows: Value, depth: Value, columns: Value, *, accumulate: Value) -> None:
        self._kernel.issue(
            "matmul",
            *self._dtypes,
            ticket=self._multiplied,
            src=self._a.address,
            src_stride0=self._a.pitch,
            weights=self._b.address,
            weight_stride=self._b.pitch,
            m=rows,
            k=depth,
            n=columns,
            acc=self._bank,
            accumulate=accumulate,
        )
        self._a.advance()
        self._b.advance()

    def _drain(self, i: Value, j: Value, rows: Value, columns: Value) -> None:
        kernel, t, ring = self._kernel, self._tiling, self._c
        with kernel.loop(0, rows, t.drain_rows) as row:
            piece, drained = self._extent(row, rows, t.drain_rows), kernel.variable()
            kernel.wait(Queue.DRAIN, Queue.STORE, self._stored + 1 - ring.count)
            kernel.issue(
                "drain",
                ticket=drained,
                acc=self._bank + row,
                m=piece,
                n=columns,
                dst=ring.address,
                dst_stride0=ring.pitch,
            )
            kernel.wait(Queue.STORE, Queue.DRAIN, drained)
            address, pitch = self._place("c", i + row, j, t.n, 4)
            kernel.issue(
                "store",
                ticket=self._stored,
                src=ring.address,
                src_stride0=ring.pitch,
                dst=address,
                dst_stride0=pitch,
                length=columns * 4,
                count0=piece,
            )
            ring.advance()
        kernel.assign(self._bank, self._bank ^ kernel.chip.bank_rows)
