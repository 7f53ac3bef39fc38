"""What stays in HBM between calls: arrays, and programs with their constants.

A program has fixed addresses, so each lives in a window of its own, which the ``hbm_base``
register makes its HBM. An output that is kept stays where it was computed, as the window's tenant,
until that program next runs.
"""

import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.errors import InputError
from tpugen.arch.units import format_bytes
from tpugen.compiler.interface import Compiled
from tpugen.kernels.program import Buffer
from tpugen.runtime.driver import Images
from tpugen.runtime.fit import footprint
from tpugen.runtime.heap import Block, Heap
from tpugen.runtime.session import Session


@dataclass
class Window:
    """By their buffers' names, the kept arrays that lie in it, and those that it has copies of."""

    block: Block
    images: Images
    tenants: WeakValueDictionary[str, Block] = field(
        default_factory=WeakValueDictionary[str, Block]
    )
    copies: WeakValueDictionary[str, Block] = field(default_factory=WeakValueDictionary[str, Block])


class Residents:
    """When HBM runs short, programs go, as they can be loaded again. Then arrays close up."""

    def __init__(self, session: Session) -> None:
        self.session, self._heap = session, Heap(session.driver.chip.hbm)
        self._windows = WeakKeyDictionary[Compiled, Window]()  # the least recently used first
        self._arrays = WeakSet[Block]()

    def window(self, compiled: Compiled) -> Window:
        """With its code and its constants in place."""
        if not (window := self._windows.pop(compiled, None)):
            program, driver = compiled.program, self.session.driver
            size = footprint(program)
            block = self._heap.claim(self._room("the program", size), size)
            driver.open_window(block.offset, block.size)
            driver.place(program, {})
            window = Window(block, driver.load(program, block.size))
        self._windows[compiled] = window
        return window

    def evict(self, programs: Iterable[Compiled]) -> None:
        for compiled in programs:
            self._windows.pop(compiled, None)

    def bottom(self, size: int) -> int:
        """Frees at least ``size`` bytes from HBM's start on. Returns how many are free there."""
        self._make_room("the program", size, lambda: self._heap.floor >= size)
        return self._heap.floor

    def allocate(self, size: int) -> Block:
        """Room for an array."""
        self._arrays.add(block := self._heap.claim(self._room("the array", size), size))
        return block

    def keep(self, window: Window, name: str, buffer: Buffer) -> Block:
        block = self._heap.claim(window.block.offset + buffer.offset, buffer.nbytes)
        self._arrays.add(block)
        window.tenants[name] = block
        return block

    def move_out(self, window: Window, name: str) -> None:
        """Gives a tenant a place of its own."""
        if block := window.tenants.get(name):
            self._move(block, self._room("the copy of a kept array", block.size, window))
            del window.tenants[name]

    def copy(self, block: Block, target: int) -> None:
        if self._heap.floor < PAGE_BYTES:
            raise InputError("HBM is full: there is no page left for the code that copies an array")
        self.session.copy(block.offset, target, block.size)

    def _move(self, block: Block, target: int) -> None:
        self.copy(block, target)
        block.offset = target

    def _room(self, what: str, size: int, sparing: Window | None = None) -> int:
        """The first page is for the code of copies, unless a program needs every page."""
        heap, lowest = self._heap, PAGE_BYTES * (size < self._heap.capacity)
        self._make_room(what, size, lambda: heap.place_for(size) >= lowest, sparing)
        return heap.place_for(size)

    def _make_room(
        self, what: str, size: int, fits: Callable[[], bool], sparing: Window | None = None
    ) -> None:
        if self._free_up(size, fits, sparing):
            return
        gc.collect()  # a dead array in a cycle, as PyTorch's modules leave them, still has its room
        if not self._free_up(size, fits, sparing):
            raise InputError(
                f"HBM is full: {what} takes {format_bytes(size)} in one piece, and DeviceArrays "
                f"hold {format_bytes(self._held)} of the {format_bytes(self._heap.capacity)}; "
                "delete those that you no longer need"
            )

    @property
    def _held(self) -> int:
        return sum(block.size for block in self._arrays)

    def _free_up(self, size: int, fits: Callable[[], bool], sparing: Window | None) -> bool:
        """Whether it then ``fits``."""
        if not fits() and self._held + size <= self._heap.capacity:
            for compiled in [x for x, window in self._windows.items() if window is not sparing]:
                del self._windows[compiled]
                if fits():
                    return True
            self._close_up(list(sparing.tenants.values()) if sparing else [])
        return fits()

    def _close_up(self, staying: list[Block]) -> None:
        for block in sorted(self._arrays, key=lambda block: -block.offset):
            target = self._heap.place_for(block.size, moving=block)
            if target > block.offset and block not in staying:
                self._move(block, target)
