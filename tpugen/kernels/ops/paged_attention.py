"""Attention over a cache in pages, for sequences of any lengths.

``qkv`` is (sequences, queries, heads, head size): the heads of queries, then of keys, then of
values. ``cache`` is (pages, tokens, 2, heads of keys, head size). Both are dense, and bf16. A row
of ``table`` has the tokens that a sequence has in the cache, how many of its queries are new
tokens, and its pages. Only those tokens are ever read, so a page needs no clearing.
"""

from dataclasses import dataclass, replace

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.timing import entry_cycles
from tpugen.arch.units import round_up
from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.ir.statements import Region, Use
from tpugen.kernels.lang import Block, ProgramBuilder, Ref, Tensor, Unmoved
from tpugen.kernels.lang.body import alternating, current
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.scalars import Scalars
from tpugen.kernels.lang.transfers import End, issue_copy
from tpugen.kernels.ops.online_softmax import Head, Running
from tpugen.kernels.ops.tiled_attention import most_keys
from tpugen.kernels.ops.tiling import first_that_fits, spans

CACHED, NEW, PAGES = range(3)  # the columns of the table


@dataclass(frozen=True)
class Cut:
    """How the work is cut. It decides the last bits, so it must not depend on the batch.

    Several heads of keys go through the MXUs ``together``, as one wide head. Each query then has
    zeros in the others' columns, which costs nothing while the MXUs wait for their weights.
    """

    chip: Chip
    queries: int
    kv_heads: int
    group: int  # of heads of queries, for each of keys
    head_size: int
    page: int

    @property
    def together(self) -> int:
        most = entry_cycles(self.chip) // (self.queries * self.group)
        counts = (n for n in range(most, 1, -1) if self.kv_heads % n == 0)
        return next((n for n in counts if self._bytes(n, self._keys(n)) <= self.chip.vmem), 1)

    @property
    def rows(self) -> int:
        return self.queries * self.together * self.group

    @property
    def columns(self) -> int:
        return self.together * self.head_size

    @property
    def keys(self) -> int:
        """In one block."""
        return self._keys(self.together)

    @property
    def vmem(self) -> int:
        """What :func:`append` or :func:`attend` needs. It may be more than the chip has."""
        appended = self.queries * round_up(4 * self.kv_heads * self.head_size, self.chip.row_bytes)
        return max(self._bytes(self.together, self.keys), appended)

    def _keys(self, together: int) -> int:
        """Several pages may take half of VMEM. A page is split only if it does not fit at all."""
        keys = max(most_keys(self.chip), self.page)
        while keys > self.chip.size:
            if self._bytes(together, keys) <= self.chip.vmem // (2 if keys > self.page else 1):
                break
            keys //= 2
        return keys

    def _bytes(self, together: int, keys: int) -> int:
        size, rows = self.chip.size, self.queries * together * self.group
        columns = round_up(together * self.head_size, size)
        return 8 * keys * columns + 16 * rows * (keys + columns + 3 * size)


def most_table_words(chip: Chip) -> int:
    """Of the table, that one kernel can keep in SMEM. A collective beside it takes a quarter."""
    return chip.smem * 5 // 8 // 4


def _copy(near: Ref, strides: list[int], far: Tensor, counts: list[Value], *, load: bool) -> None:
    """One of several copies that share no bytes. The caller orders all with :func:`_before`."""
    queue = Queue.LOAD if load else Queue.STORE
    ends = [End(far.address, far.strides, Region(far._span))]
    ends.insert(load, End(near.address, strides, Region(near.storage.span)))
    current().emitter.require_within(far._bounds)
    issue_copy(current().emitter, queue, counts, 2, *ends, uses=[Use(queue, near.storage, load)])


def _before(near: Ref, *, load: bool) -> None:
    current().emitter.order([Use(Queue.LOAD if load else Queue.STORE, near.storage, load)])


def append_and_attend(
    p: ProgramBuilder, cut: Cut, qkv: Tensor, cache: Tensor, table: Tensor, out: Tensor, gain: float
) -> None:
    """Both, for as many sequences at a time as SMEM has room for their rows of the table."""
    sequences, most = table.shape[0], most_table_words(p.chip) // table.shape[1]
    for some in [slice(None)] if sequences <= most else spans(p, sequences, most):
        append(p, qkv[some], cache, table[some])
        attend(p, cut, qkv[some], cache, table[some], out[some], gain)


def append(p: ProgramBuilder, qkv: Tensor, cache: Tensor, table: Tensor) -> None:
    """Puts the keys and values of the new tokens in their pages."""
    (sequences, queries, _, _), (pages, page, _, kv_heads, head_size) = qkv.shape, cache.shape
    width = 2 * kv_heads * head_size
    new = qkv.reshape(sequences, queries, -1)[..., -width:]

    def body(places: Scalars, rows: Ref, target: Tensor) -> None:
        sequence = tl.program_id(0)
        _before(rows, load=False)
        with tl.loop(0, current().emitter.hold(places[sequence, NEW])) as token:
            position = current().emitter.hold(places[sequence, CACHED] + token)
            line = target[places[sequence, PAGES + position // page], position % page]
            _copy(replace(rows, offset=token * rows.pitch), [2], line, [width], load=False)

    def build(buffers: int) -> None:
        p.call(
            body,
            name="append",
            grid=[sequences],
            scalars=[table],
            inputs=[Block(new, (1, queries, width), lambda i, _: (i, 0, 0))],
            outputs=[Unmoved(cache.reshape(pages, page, width))],
            buffers=buffers,
        )

    first_that_fits((2, 1), build)


def attend(
    p: ProgramBuilder, cut: Cut, qkv: Tensor, cache: Tensor, table: Tensor, out: Tensor, gain: float
) -> None:
    """``2 ** (gain * q @ k.T)`` weighs the values up to each query's own. ``out`` is like its q."""
    sequences, parts = qkv.shape[0], cut.kv_heads // cut.together
    shape = (cut.queries, cut.together, cut.group, cut.head_size)
    query_of_row = np.arange(cut.rows, dtype=np.int32)[:, None] // (cut.together * cut.group)

    def own(x: Tensor) -> Tensor:
        """This step's heads of queries."""
        *outer, head, each = x.strides
        strides = (*outer, cut.together * cut.group * head, cut.group * head, head, each)
        by_part = replace(x, shape=(sequences, cut.queries, parts, *shape[1:]), strides=strides)
        return by_part[tl.program_id(0), :, tl.program_id(1)]

    def diagonal(block: Ref) -> list[int]:
        """The strides at which those lie in a block: a row for each, in its own keys' columns."""
        rows = cut.group * block.pitch
        return [cut.together * rows, rows + 2 * cut.head_size, block.pitch, 2]

    def load_queries(source: Tensor) -> Ref:
        q = alternating("bf16", Extent.of(cut.rows), cut.columns)
        if cut.together > 1:
            zeros = {"dst": q.address, "length": cut.rows * q.pitch}
            current().emitter.command("load.zero", [Use(Queue.LOAD, q.storage, True)], **zeros)
        _before(q, load=True)
        _copy(q, diagonal(q), own(source), [*shape], load=True)
        return q

    def load_pages(places: Scalars, source: Tensor, first: Value, count: Value) -> Ref:
        block = alternating("bf16", Extent(cut.keys, count), cut.columns)
        _before(block, load=True)
        with current().emitter.spans(cut.keys, count, cut.page) as (at, tokens):
            number = places[tl.program_id(0), PAGES + (first + at) // cut.page]
            within = tl.Span(first % cut.page, cut.keys) if cut.keys < cut.page else slice(None)
            lines = source[current().emitter.hold(number), within, tl.program_id(1)]
            near = replace(block, offset=at * block.pitch)
            _copy(near, [block.pitch, 2], lines, [tokens, cut.columns], load=True)
        return block

    def body(places: Scalars, queries: Tensor, pages: Tensor, query: Ref, target: Tensor) -> None:
        k, pages = current().emitter, pages.reshape(*pages.shape[:3], parts, cut.columns)
        cached, new = (k.hold(places[tl.program_id(0), x]) for x in (CACHED, NEW))
        result = alternating("bf16", Extent.of(cut.rows), cut.columns)
        with tl.when(new == 0):
            result[...] = 0
        with tl.when(new != 0):
            q = load_queries(queries)
            state = Running(q[...], cut.columns)
            state.start(biased=cut.queries > 1)
            with tl.loop(0, cached + new, cut.keys) as first:
                count, bias = k.minimum(cached + new - first, cut.keys), None
                keys, values = (load_pages(places, pages[:, :, n], first, count) for n in (0, 1))
                if cut.queries > 1:
                    bias = tl.scratch("float32", cut.rows, keys.rows)
                    seen = tl.iota(keys.rows, 1) <= query[...] + (cached - first)
                    bias[...] = tl.where(seen, 0.0, -np.inf)
                Head(q, keys, values, bias, None, None, gain).add([slice(cut.rows)], [state])
            result[...] = state.result
        _before(result, load=False)
        _copy(result, diagonal(result), own(target), [*shape], load=False)

    p.call(
        body,
        name="paged attention",
        grid=(sequences, parts),
        scalars=[table],
        inputs=[Unmoved(qkv), Unmoved(cache), p.constant(query_of_row)],
        outputs=[Unmoved(out)],
        parallel=(0, 1),
    )
