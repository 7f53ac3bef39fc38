"""What each chip holds of a model, and in what form.

The chips split the heads, the hidden width and the vocabulary. Where those do not divide, the last
get zeros. The layers' weights are stacked, so that one loop runs through them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.packed import Packed
from tpugen.arch.units import ceil_div, round_up
from tpugen.compiler.frontends.hub.checkpoints import Tensors
from tpugen.compiler.frontends.hub.quantising import is_in_range, quantised
from tpugen.compiler.frontends.hub.recipes import Model
from tpugen.compiler.ir.types import numpy_type, stand_in
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES
from tpugen.kernels.ops.paged_attention import Cut

CACHE = "cache"


class Stored(NamedTuple):
    """A tensor of ``shape``. A matrix may lie ``packed`` or ``transposed``."""

    dtype: str
    shape: tuple[int, ...]
    packed: Packed | None = None
    transposed: bool = False

    @property
    def blank(self) -> np.ndarray:
        """As it lies in HBM."""
        shape = self.shape
        if self.packed:
            shape = (*shape[:-2], self.packed.lines(shape[-2]), shape[-1])
        blank = stand_in(self.dtype, shape)
        return blank.swapaxes(-1, -2) if self.transposed else blank

    def encode(self, name: str, x: np.ndarray) -> bytes:
        assert x.shape == self.shape, (x.shape, self)
        if packed := self.packed:
            if not is_in_range(x):
                raise InputError(
                    f"the weights of `{name}` are not all finite, so they have no "
                    f"{packed.type.name} codes; is the file damaged?"
                )
            return b"".join(quantised(y, packed).tobytes() for y in (x if x.ndim > 2 else [x]))
        x = x.astype(numpy_type(self.dtype), copy=False)
        return (x.swapaxes(-1, -2) if self.transposed else x).view(f"u{x.itemsize}").tobytes()


def _part(x: np.ndarray, axis: int, number: int, length: int) -> np.ndarray:
    own = np.moveaxis(x, axis, 0)[number * length :][:length]
    if len(own) < length:
        own = np.concatenate([own, np.zeros((length - len(own), *own.shape[1:]), own.dtype)])
    return np.moveaxis(own, 0, axis)


def _split(name: str, columns: int, column_bytes: int, unit: int) -> dict[str, range]:
    """Into parts of whole ``unit``s of columns, none of which is too large for a tensor."""
    width = max(MAX_TENSOR_BYTES // column_bytes // unit, 1) * unit
    return {
        f"{name} from column {first}" if first else name: range(first, min(first + width, columns))
        for first in range(0, columns, width)
    }


@dataclass(frozen=True)
class Share:
    """Of one of ``chips``. The cache has ``pages`` of ``page`` tokens, for up to ``context``."""

    chip: Chip
    model: Model
    packed: Packed | None
    chips: int
    context: int
    pages: int
    page: int

    @property
    def group(self) -> int:
        """The heads of queries for each of keys. Spare chips get copies of the keys."""
        m = self.model.shape
        whole, most = m.heads // m.kv_heads, max(self.chips // m.kv_heads, 1)
        return whole // max(n for n in range(1, most + 1) if whole % n == 0)

    @property
    def kv_heads(self) -> int:
        return ceil_div(self.model.shape.heads // self.group, self.chips)

    @property
    def heads(self) -> int:
        """Of queries, keys and values."""
        return self.kv_heads * (self.group + 2)

    @property
    def hidden(self) -> int:
        m = self.model.shape
        return ceil_div(m.expert_hidden if m.sparse_layers else m.hidden, self.chips)

    @property
    def line(self) -> int:
        """A token's logits are folded into lines of so many, to give every sublane some."""
        return round_up(isqrt(self.model.shape.vocabulary), 2 * self.chip.size)

    @property
    def vocabulary(self) -> int:
        return round_up(ceil_div(self.model.shape.vocabulary, self.chips), self.line)

    def _matrix(self, *shape: int, packs: bool = True) -> Stored:
        """DMA is quickest with lines of whole rows of VMEM."""
        if self.packed and packs:
            return Stored("uint8", shape, self.packed)
        return Stored("bf16", shape, transposed=2 * shape[-1] % self.chip.row_bytes > 0)

    def _norm(self, name: str) -> dict[str, Stored]:
        names = [name, *[f"{name}.bias"] * self.model.recipe.centred]
        return dict.fromkeys(names, Stored("float32", (self.model.shape.width,)))

    def cut(self, queries: int) -> Cut:
        """Of attention, for so many new tokens of each sequence."""
        size = self.model.shape.head_size
        return Cut(self.chip, queries, self.kv_heads, self.group, size, self.page)

    @cached_property
    def embeddings(self) -> dict[str, range]:
        """The tensors of the embedding's table, and the columns that each has."""
        m = self.model.shape
        return _split("embedding", m.width, 2 * m.vocabulary, self.chip.size)

    @cached_property
    def output_heads(self) -> dict[str, range]:
        """Likewise, of the matrix that gives the logits."""
        column = self._matrix(self.model.shape.width, 1).blank.nbytes
        return _split("head", self.vocabulary, column, self.line)

    @cached_property
    def ends(self) -> dict[str, Stored]:
        m = self.model.shape
        return {
            **{name: Stored("bf16", (m.vocabulary, len(x))) for name, x in self.embeddings.items()},
            "positions": Stored(
                "float32", (self.context, m.width if m.positions else 2 * m.head_size)
            ),
            **{name: self._matrix(m.width, len(x)) for name, x in self.output_heads.items()},
            **self._norm("last_norm"),
        }

    @cached_property
    def layer(self) -> dict[str, Stored]:
        m, recipe = self.model.shape, self.model.recipe
        experts = (m.experts,) * bool(m.sparse_layers)
        matrices = {
            "qkv": ((m.width, self.heads * m.head_size), recipe.qkv_bias or recipe.attention_bias),
            "out": ((self.kv_heads * self.group * m.head_size, m.width), recipe.attention_bias),
            **dict.fromkeys(
                ("gate", "up") if m.gated else ("up",),
                ((*experts, m.width, self.hidden), recipe.mlp_bias),
            ),
            "down": ((*experts, self.hidden, m.width), recipe.mlp_bias),
        }
        found = self._norm("norm1") | self._norm("norm2")
        for name, (shape, biased) in matrices.items():
            found[name] = self._matrix(*shape)
            if biased and len(shape) == 2:
                found[f"{name}.bias"] = Stored("float32", shape[-1:])
        if experts:
            found["router"] = self._matrix(m.width, m.experts, packs=False)
        if recipe.head_norms:
            found["head_norms"] = Stored("float32", (self.heads, m.head_size))
        found[CACHE] = Stored("bf16", (self.pages, self.page, 2, self.kv_heads, m.head_size))
        return found

    @property
    def stacks(self) -> list[range]:
        """The layers of each loop. No tensor may be too large."""
        layers, largest = self.model.shape.layers, max(x.blank.nbytes for x in self.layer.values())
        depth = max(MAX_TENSOR_BYTES // largest, 1)
        return [range(first, min(first + depth, layers)) for first in range(0, layers, depth)]

    @property
    def nbytes(self) -> int:
        ends, layer = (sum(x.blank.nbytes for x in y.values()) for y in (self.ends, self.layer))
        return ends + layer * self.model.shape.layers

    def bytes_read(self, tokens: int) -> int:
        """The most that a step of so many takes of the weights."""
        m = self.model.shape
        in_use = min(tokens * m.experts_per_token / max(m.experts, 1), 1)
        weights = (x.blank for name, x in self.layer.items() if name != CACHE)
        layer = sum(x.nbytes * (in_use if x.ndim == 3 else 1) for x in weights)
        return round(layer * m.layers + sum(self.ends[x].blank.nbytes for x in self.output_heads))

    def of_ends(self, whole: Tensors, number: int) -> Iterator[tuple[str, bytes]]:
        """Chip ``number``'s."""
        own, head = dict(whole), _part(whole["head"], 1, number, self.vocabulary)
        for matrix, parts in ((whole["embedding"], self.embeddings), (head, self.output_heads)):
            own |= {name: matrix[:, x.start : x.stop] for name, x in parts.items()}
        own["positions"] = whole.get("positions", self._rotary_table())[: self.context]
        return ((name, x.encode(name, own[name])) for name, x in self.ends.items())

    def _rotary_table(self) -> np.ndarray:
        """For each position: the factors of a head, and of that head with its halves swapped."""
        frequencies = self.model.recipe.rotary.frequencies(self.model.shape.head_size)
        angles = np.arange(self.context)[:, None] * frequencies
        return np.hstack([np.cos(angles), np.cos(angles), -np.sin(angles), np.sin(angles)])

    def of_layer(self, whole: Tensors, number: int) -> Iterator[tuple[str, bytes]]:
        m, own = self.model.shape, dict(whole)
        queries, keys = self.kv_heads * self.group, self.kv_heads

        def heads(x: np.ndarray, count: int, copies: int) -> np.ndarray:
            by_head = x.reshape(*x.shape[:-1], -1, m.head_size).repeat(copies, -2)
            return _part(by_head, -2, number, count).reshape(*x.shape[:-1], -1)

        shared = keys, m.heads // self.group // m.kv_heads
        for suffix in (x for x in ("", ".bias") if f"q{x}" in whole):
            q, k, v = (whole[name + suffix] for name in "qkv")
            parts = heads(q, queries, 1), heads(k, *shared), heads(v, *shared)
            own[f"qkv{suffix}"] = np.concatenate(parts, -1)
        own["out"] = _part(whole["out"], 0, number, queries * m.head_size)
        for name in whole.keys() & {"gate", "gate.bias", "up", "up.bias", "down"}:
            own[name] = _part(whole[name], -2 if name == "down" else -1, number, self.hidden)
        if "q_norm" in whole:
            own["head_norms"] = np.stack([whole["q_norm"]] * queries + [whole["k_norm"]] * 2 * keys)
        return (
            (name, x.encode(name, own[name])) for name, x in self.layer.items() if name != CACHE
        )
