"""Why a chip stops, and which of its units says so."""

from tpugen.arch.documented import Documented


class Cause(Documented):
    """The reason in the ``fault`` register."""

    NONE = 0, "The program ran to its `ecall`."
    ILLEGAL_INSTRUCTION = 1, "An undefined encoding, or a type or a queue that this chip lacks."
    BREAKPOINT = 2, "An `ebreak`."
    ADDRESS_OUT_OF_RANGE = 3, "An address outside the memories that the access may reach."
    MISALIGNED_ADDRESS = 4, "An address or stride that breaks the access's alignment rule."
    BAD_EXTENT = 5, "A length or count that is zero or past its limit."
    BAD_WAIT = (
        6,
        "A wait for a command that this core has not issued, or for a core that is absent.",
    )
    AXI_ERROR = 7, "HBM answered SLVERR or DECERR."
    WATCHDOG = 8, "No data moved and the program did not advance for `watchdog` cycles."
    HOST_ABORT = 9, "The host stopped the program."
    BAD_ID = 10, "An id that is no row of the table."
    BAD_OFFSET = 11, "Offsets must start at 0, never fall, and stay within the ids."
    LINK_DOWN = 12, "A link had packets to send, and got none across in `link_timeout` cycles."


class Unit(Documented):
    """The unit in the ``fault`` register. A queue's unit has the queue's number."""

    LOAD = 0, "The DMA engine behind the load queue."
    STORE = 1, "The DMA engine behind the store queue."
    WEIGHTS = 2, "The reader of weight tiles."
    MATMUL = 3, "The reader of activations."
    DRAIN = 4, "The writer of accumulator rows."
    VECTOR = 5, "The vector unit."
    SPARSE = 7, "The SparseCores."
    RECEIVE = 12, "The writer of what other chips send."
    ICI = 13, "The links."
    SCALAR = 14, "The scalar unit, which also checks each command as it is issued."
    CONTROL = 15, "The chip's controller."
    SEND = 16, "The DMA engine behind the send queue."


class Stall(Documented):
    """Why a queue does no work in a cycle, as its event port reports it."""

    NONE = 0, "It is working, or has nothing to do."
    SEMAPHORE = 1, "A `wait` is not yet met."
    ACCUMULATOR = 2, "The accumulator bank is still in use by an earlier command."
    MEMORY = 3, "A memory has not answered, or has not taken a write."
    MXU = 4, "The MXU is not ready: weights are missing (matmul) or have no room (weights)."
