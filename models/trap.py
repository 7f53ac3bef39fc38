"""How a part of the model stops the chip."""

from tpugen.arch.faults import Cause, Unit


class Trap(Exception):
    """A fault of the instruction that is running."""

    def __init__(self, cause: Cause, unit: Unit = Unit.SCALAR, value: int = 0) -> None:
        super().__init__(cause, unit)
        self.cause, self.unit, self.value = cause, unit, value
