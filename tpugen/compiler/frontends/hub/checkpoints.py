"""Reads each family's weights under the same names. A matrix is K by N, as a product takes it."""

import numpy as np

from tpugen.compiler.frontends.hub.files import Folder
from tpugen.compiler.frontends.hub.recipes import Model

Tensors = dict[str, np.ndarray]
# A family's router, and an expert's gate, up and down.
_EXPERTS = {
    "mixtral": ("block_sparse_moe", "w1", "w3", "w2"),
    "qwen3_moe": ("mlp", "gate_proj", "up_proj", "down_proj"),
}


class Checkpoint:
    def __init__(self, folder: Folder, model: Model) -> None:
        self._folder, self._family = folder, model.family
        self._shape, self._recipe = model.shape, model.recipe

    def ends(self) -> Tensors:
        """What comes before the layers and after them."""
        m, read, is_gpt = self._shape, self._folder.tensor, self._family == "gpt2"
        table = read("wte.weight" if is_gpt else "embed_tokens.weight", m.vocabulary, m.width)
        head = table if m.tied else read("lm_head.weight", *table.shape)
        found = {"embedding": table, "head": head.T}
        found |= {"positions": read("wpe.weight", m.positions, m.width)} if is_gpt else {}
        return found | self._norm("last_norm", "ln_f" if is_gpt else "norm")

    def layer(self, number: int) -> Tensors:
        if self._family == "gpt2":
            return self._gpt_layer(f"h.{number}")
        m, recipe, at = self._shape, self._recipe, f"layers.{number}"
        found = self._norm("norm1", f"{at}.input_layernorm")
        found |= self._norm("norm2", f"{at}.post_attention_layernorm")
        biased = recipe.qkv_bias or recipe.attention_bias
        for name, heads in zip("qkv", (m.heads, m.kv_heads, m.kv_heads), strict=True):
            source = f"{at}.self_attn.{name}_proj"
            found |= self._linear(name, source, m.width, heads * m.head_size, biased)
        source, wide = f"{at}.self_attn.o_proj", m.heads * m.head_size
        found |= self._linear("out", source, wide, m.width, recipe.attention_bias)
        for name in ("q_norm", "k_norm") if recipe.head_norms else ():
            found[name] = self._folder.tensor(f"{at}.self_attn.{name}.weight", m.head_size)
        if m.sparse_layers:
            return found | self._experts(at)
        for name, k, n in self._feed_forward(m.hidden):
            found |= self._linear(name, f"{at}.mlp.{name}_proj", k, n, recipe.mlp_bias)
        return found

    def _feed_forward(self, hidden: int) -> list[tuple[str, int, int]]:
        width = self._shape.width
        return [("gate", width, hidden), ("up", width, hidden), ("down", hidden, width)]

    def _norm(self, name: str, source: str) -> Tensors:
        parts = {name: "weight"} | ({f"{name}.bias": "bias"} if self._recipe.centred else {})
        return {
            x: self._folder.tensor(f"{source}.{y}", self._shape.width) for x, y in parts.items()
        }

    def _linear(self, name: str, source: str, k: int, n: int, biased: bool) -> Tensors:
        read, key = self._folder.tensor, f"{source}.weight"
        found = {name: read(key, k, n) if self._family == "gpt2" else read(key, n, k).T}
        return found | ({f"{name}.bias": read(f"{source}.bias", n)} if biased else {})

    def _gpt_layer(self, at: str) -> Tensors:
        width, hidden = self._shape.width, self._shape.hidden
        found = self._norm("norm1", f"{at}.ln_1") | self._norm("norm2", f"{at}.ln_2")
        for suffix, x in self._linear("", f"{at}.attn.c_attn", width, 3 * width, True).items():
            found |= zip((name + suffix for name in "qkv"), np.split(x, 3, -1), strict=True)
        found |= self._linear("out", f"{at}.attn.c_proj", width, width, True)
        found |= self._linear("up", f"{at}.mlp.c_fc", width, hidden, True)
        return found | self._linear("down", f"{at}.mlp.c_proj", hidden, width, True)

    def _experts(self, at: str) -> Tensors:
        m, read = self._shape, self._folder.tensor
        if self._family == "granitemoe":
            at = f"{at}.block_sparse_moe"
            both = read(f"{at}.input_linear.weight", m.experts, 2 * m.expert_hidden, m.width)
            down = read(f"{at}.output_linear.weight", m.experts, m.width, m.expert_hidden)
            found: Tensors = dict(
                zip(("gate", "up", "down"), (*np.split(both, 2, 1), down), strict=True)
            )
            found["router"] = read(f"{at}.router.layer.weight", m.experts, m.width)
        else:
            block, *sources = _EXPERTS[self._family]
            found = {"router": read(f"{at}.{block}.gate.weight", m.experts, m.width)}
            for (name, k, n), x in zip(self._feed_forward(m.expert_hidden), sources, strict=True):
                keys = (f"{at}.{block}.experts.{e}.{x}.weight" for e in range(m.experts))
                found[name] = np.stack([read(key, n, k) for key in keys])
        return {name: x.swapaxes(-1, -2) for name, x in found.items()}
