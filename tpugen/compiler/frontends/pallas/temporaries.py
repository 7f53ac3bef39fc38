"""Where a kernel's values lie when they are not in its refs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tpugen.kernels.lang.emitter import Emitter, Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.refs import Ref


class Temporaries(Lowering):
    """Each has VMEM of its own, so that no engine waits for another to be done with it.

    A kernel that must be ``thrifty`` takes again what is no longer ``in_use``.
    """

    def __init__(self, emitter: Emitter, name: str, *, pairing: bool, thrifty: bool) -> None:
        super().__init__(emitter, pairing=pairing)
        self.thrifty, self._name, self._tags = thrifty, name, dict[str, int]()
        self.in_use: Callable[[], Collection[Storage]] = set
        self._all: list[Storage] = []
        self._held: list[Collection[Storage]] = []
        self._recent: set[Storage] = set()

    def temporary(self, dtype: str, rows: Extent, columns: Extent) -> Ref:
        pitch = self._pitch(dtype, columns)
        busy = self._recent.union(self.in_use(), *self._held) if self.thrifty else self._all
        free = (x for x in self._all if x not in busy and 1 <= x.size / pitch / rows.most < 4)
        if not (storage := min(free, key=lambda x: x.size, default=None)):
            self._all.append(storage := self.emitter.storage(rows.most * pitch))
        self._recent.add(storage)
        return Ref(dtype, rows, columns, pitch, storage, self)

    @contextmanager
    def step(self) -> Iterator[None]:
        """What one equation takes, or finds in use, stays its own until it is over."""
        outer, self._recent = self._recent, set(self.in_use() if self.thrifty else ())
        with self.holding(outer):
            yield
        self._recent = outer

    @contextmanager
    def holding(self, storages: Collection[Storage]) -> Iterator[None]:
        self._held.append(storages)
        yield
        self._held.pop()

    def tag(self, scope: str) -> None:
        """Traces and reports give the commands from here on that name."""
        k, name = self.emitter, "/".join(filter(None, [self._name, scope]))
        if scope not in self._tags:
            with k.in_layer("/".join(filter(None, [k.layer, scope]))):
                self._tags[scope] = k.new_tag(name)
        k.tag(self._tags[scope])
