"""The commands that the scalar unit queues for the engines, and the operands that they read."""

from collections.abc import Collection
from dataclasses import dataclass

from tpugen.arch.address_map import Space
from tpugen.arch.documented import Documented
from tpugen.arch.ici import INBOXES
from tpugen.arch.sparse import ROLES

TAG_BITS = 16
K_BITS = 24
MAX_CORES = 8
EXTENDED_OPERANDS = 32  # the first code that takes `set.ext`


class Queue(Documented):
    """A command queue. Its semaphore, of the same number, counts the commands it has retired."""

    LOAD = 0, "DMA that ends in the core."
    STORE = 1, "DMA that leaves the core."
    WEIGHTS = 2, "Weight tiles, from VMEM to the MXUs."
    MATMUL = 3, "Activations, from VMEM through the MXUs to the accumulators."
    DRAIN = 4, "Sums, from the accumulators to VMEM."
    VECTOR = 5, "Routines of the vector unit, from VMEM to VMEM."
    SIGNAL = 6, "Signals to the other cores. A chip with one core lacks it."
    SPARSE = 7, "Work for the SparseCores, if the chip has any. Its commands never overlap."
    SEND = 16, "DMA to other chips, if the chip has links. It retires once VMEM has been read."

    @property
    def slot(self) -> int:
        """Its place in the event port."""
        return list(Queue).index(self)


# Every core sees core n's signal semaphore under the number CORE_SEMAPHORES + n.
CORE_SEMAPHORES = 8
# A core's inbox n, which counts the sends that have landed, has the number INBOX_SEMAPHORES + n.
INBOX_SEMAPHORES = 24
SEMAPHORES = {
    **{queue.name.lower(): int(queue) for queue in Queue},
    **{f"core{core}": CORE_SEMAPHORES + core for core in range(MAX_CORES)},
    **{f"inbox{inbox}": INBOX_SEMAPHORES + inbox for inbox in range(INBOXES)},
}


class Operand(Documented):
    """A 32-bit register that the next command reads. ``set`` or ``set.ext`` writes it."""

    SRC = 0, "The source address, low word."
    SRC_HI = 1, "The source address, high word."
    DST = 2, "The destination address, low word."
    DST_HI = 3, "The destination address, high word."
    LENGTH = 4, "Bytes in each contiguous run, or rows in each group of packed weights."
    COUNT0 = 5, "Runs in the inner loop."
    COUNT1 = 6, "Passes of the middle loop."
    COUNT2 = 7, "Passes of the outer loop."
    SRC_STRIDE0 = 8, "Signed bytes between runs, or between rows of activations."
    SRC_STRIDE1 = 9, "The source's signed step in the middle loop, or in a batch."
    SRC_STRIDE2 = 10, "The source's signed step in the outer loop."
    DST_STRIDE0 = 11, "Signed bytes between runs, or between drained rows."
    DST_STRIDE1 = 12, "The destination's signed step in the middle loop, or in a batch."
    DST_STRIDE2 = 13, "The destination's signed step in the outer loop."
    WEIGHTS = 14, "The address of the weights."
    WEIGHT_STRIDE = 15, "Signed bytes between rows of the weights, as they lie in VMEM."
    M = 16, "Rows. In the accumulators, they must end within the bank in which they start."
    K = 17, f"The length of each sum, below 2^{K_BITS}."
    N = 18, "Columns. In the accumulators, at most `mxus` times `size`."
    ACC = 19, "The first accumulator row."
    ACCUMULATE = 20, "If not zero, the first tile adds to the accumulators, as the others do."
    TAG = 21, f"A label for the event port, of {TAG_BITS} bits. It keeps its value."
    ROUTINE = 22, "The address of a vector routine in RMEM, a multiple of 32."
    LANES = 23, "If not zero, only this many lanes are live."
    SCALAR0 = 24, "A value that the routine can read."
    SCALAR1 = 25, "A second value that the routine can read."
    ADDRESS0 = 26, "Where the routine's loads and stores with base 0 start, in VMEM."
    ADDRESS1 = 27, "Where the routine's loads and stores with base 1 start, in VMEM."
    ADDRESS2 = 28, "Where the routine's loads and stores with base 2 start, in VMEM."
    ADDRESS3 = 29, "Where the routine's loads and stores with base 3 start, in VMEM."
    ADDRESS4 = 30, "Where the routine's loads and stores with base 4 start, in VMEM."
    ADDRESS5 = 31, "Where the routine's loads and stores with base 5 start, in VMEM."
    SPLIT = 32, "If not zero, MXUs that have no columns take a share of the rows."
    BATCH = 33, "Products that run side by side, each of m rows: 1, 2, 4 or 8."
    WEIGHT_STRIDE1 = 34, "Signed bytes between the weights of a batch's products."

    @property
    def default(self) -> int:
        """Its value at the start and, except for ``tag``, after every command."""
        return int(self in COUNTS or self is Operand.BATCH)

    @property
    def is_extended(self) -> bool:
        return self >= EXTENDED_OPERANDS


COUNTS = (Operand.COUNT0, Operand.COUNT1, Operand.COUNT2)
SRC_STRIDES = (Operand.SRC_STRIDE0, Operand.SRC_STRIDE1, Operand.SRC_STRIDE2)
DST_STRIDES = (Operand.DST_STRIDE0, Operand.DST_STRIDE1, Operand.DST_STRIDE2)
SCALARS = (Operand.SCALAR0, Operand.SCALAR1)
ADDRESSES = tuple(Operand(Operand.ADDRESS0 + base) for base in range(6))


@dataclass(frozen=True)
class Command:
    """What one command instruction queues. Its ticket is that of the last of its ``queues``."""

    name: str
    code: int
    queues: tuple[Queue, ...]
    operands: tuple[Operand, ...]
    summary: str
    sources: tuple[Space, ...] = ()
    destinations: tuple[Space, ...] = ()
    transposed: bool = False
    packed: bool = False

    @property
    def queue(self) -> Queue:
        return self.queues[-1]

    @property
    def type_fields(self) -> tuple[str, ...]:
        """Those of its instruction."""
        products = ("packed_type",) if self.packed else ("a_type", "w_type")
        return products if self.queue is Queue.MATMUL else ()


_FILL = (Operand.DST, Operand.DST_HI, Operand.LENGTH, *COUNTS, *DST_STRIDES)
_COPY = (Operand.SRC, Operand.SRC_HI, *_FILL, *SRC_STRIDES)
_BLOCK = (Operand.ACC, Operand.M, Operand.N, Operand.SPLIT, Operand.BATCH)
_MATMUL = (
    *(Operand.SRC, Operand.SRC_STRIDE0, Operand.WEIGHTS, Operand.WEIGHT_STRIDE),
    *(*_BLOCK, Operand.K, Operand.ACCUMULATE, Operand.SRC_STRIDE1, Operand.WEIGHT_STRIDE1),
)
_LOCAL = (Space.IMEM, Space.RMEM, Space.SMEM, Space.VMEM)
_SHARED = (Space.CMEM, Space.HBM)
_SPARSE = tuple(Operand[name.upper()] for role in ROLES.values() for name in role.operands)

COMMANDS = {
    command.name: command
    for command in (
        Command(
            "load",
            0,
            (Queue.LOAD,),
            _COPY,
            "Copies into the core, or within it.",
            sources=(Space.CMEM, Space.VMEM, Space.HBM),
            destinations=_LOCAL,
        ),
        Command(
            "load.zero", 1, (Queue.LOAD,), _FILL, "Zero-fills in the core.", destinations=_LOCAL
        ),
        Command(
            "store",
            2,
            (Queue.STORE,),
            _COPY,
            "Copies out of the core.",
            sources=(Space.SMEM, Space.VMEM),
            destinations=_SHARED,
        ),
        Command(
            "store.zero", 3, (Queue.STORE,), _FILL, "Zero-fills CMEM or HBM.", destinations=_SHARED
        ),
        Command(
            "matmul",
            4,
            (Queue.WEIGHTS, Queue.MATMUL),
            _MATMUL,
            "Multiplies m-by-k activations by k-by-n weights, into the accumulators.",
        ),
        Command(
            "matmul.t",
            5,
            (Queue.WEIGHTS, Queue.MATMUL),
            _MATMUL,
            "Multiplies as `matmul` does, with weights that lie in VMEM as n-by-k.",
            transposed=True,
        ),
        Command(
            "drain",
            6,
            (Queue.DRAIN,),
            (Operand.DST, Operand.DST_STRIDE0, Operand.DST_STRIDE1, *_BLOCK),
            "Copies m-by-n sums from the accumulators to VMEM.",
        ),
        Command(
            "vector",
            7,
            (Queue.VECTOR,),
            (Operand.ROUTINE, Operand.M, Operand.N, Operand.LANES, *SCALARS, *ADDRESSES),
            "Runs a routine of the vector unit over m rows and n columns.",
        ),
        Command(
            "signal",
            8,
            (Queue.SIGNAL,),
            (),
            "Retires as soon as it starts, which tells every core that its queue's waits are met.",
        ),
        Command("embed", 9, (Queue.SPARSE,), _SPARSE, "Combines each bag of a table's rows."),
        Command(
            "embed.update",
            10,
            (Queue.SPARSE,),
            _SPARSE,
            "Updates a table's rows in place, from the gradients of their bags.",
        ),
        Command("embed.pin", 11, (Queue.SPARSE,), _SPARSE, "Copies a table's first rows to SPMEM."),
        Command(
            "send",
            12,
            (Queue.SEND,),
            _COPY,
            "Copies to a core of any chip, and then adds one to an inbox there.",
            sources=(Space.VMEM,),
            destinations=(Space.VMEM, Space.HBM),
        ),
        Command(
            "notify",
            13,
            (Queue.SEND,),
            (Operand.DST_HI,),
            "Adds one to an inbox on a core of any chip, and sends no data.",
        ),
        Command(
            "matmul.packed",
            14,
            (Queue.WEIGHTS, Queue.MATMUL),
            (*_MATMUL, Operand.LENGTH),
            "Multiplies as `matmul` does in bf16, with weights that lie in VMEM packed.",
            packed=True,
        ),
    )
}


def reach(queue: Queue, spaces: Collection[Space]) -> tuple[list[Space], list[Space]]:
    """Those of ``spaces`` that the DMA engine of ``queue`` reads, and those that it writes."""
    commands = [command for command in COMMANDS.values() if command.queue is queue]
    return (
        [space for space in spaces if any(space in c.sources for c in commands)],
        [space for space in spaces if any(space in c.destinations for c in commands)],
    )
