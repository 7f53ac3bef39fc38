"""Where a block leaves a choice to whoever builds it.

Every block is plain Amaranth. But Amaranth writes a Verilog module for each instance, which no tool
survives at 65,536 cells. So a block marks what repeats, and tpugen's exporter emits that once.
"""

from abc import ABC, abstractmethod
from typing import TypeVar

from amaranth import Elaboratable, Instance, ResetInserter, Value
from amaranth.lib import wiring

from tpugen.rtl.common.types import Hardware

_Block = TypeVar("_Block", bound=Elaboratable)


class Exporter(ABC):
    """A platform that has modules of its own for RAMs, ROMs and shared blocks."""

    @abstractmethod
    def substitute(self, block: Elaboratable) -> Instance:
        """What stands in for a ``Ram``, a ``Rom`` or a ``Shared``."""


class Shared(Elaboratable):
    """``block``, with the promise that all blocks of this ``name`` are alike.

    ``clear`` resets this one alone.
    """

    def __init__(self, name: str, block: wiring.Component, *, clear: Value | None = None) -> None:
        self.name, self.block, self.clear = name, block, clear

    def elaborate(self, platform: object) -> Hardware:
        if isinstance(platform, Exporter):
            return platform.substitute(self)
        return ResetInserter({} if self.clear is None else self.clear)(self.block)


class Stoppable(wiring.Component):
    """A block in which nothing changes while ``enable`` is low, or nothing that matters.

    No output may follow ``enable`` within a cycle. An exporter is then free to tie it high, and to
    stop the block's clock instead.
    """


def unbuilt(block: _Block) -> _Block:
    """A block that is made only for its ports. Amaranth would warn that it is never used."""
    vars(block)["_MustUse__silence"] = True
    return block
