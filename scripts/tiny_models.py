"""A tiny language model of each family that can be served, with seeded weights."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

WORDS = ["<end>", "<user>", "<model>", *(f"w{n}" for n in range(34))]
PROMPT = [3 + n * 7 % 34 for n in range(19)]
_WIDTH, _HIDDEN, _EXPERTS = 24, 20, 5
_LLAMA = {"hidden_size": _WIDTH, "intermediate_size": _HIDDEN, "num_hidden_layers": 2}
_LLAMA |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 64}
_GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.3, "logits_scaling": 2.0}
_GRANITE |= {"residual_multiplier": 0.6, "tie_word_embeddings": True}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 40}
_LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
_SPARSE = {"num_local_experts": _EXPERTS, "num_experts_per_tok": 2}
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {"rope_theta": 50.0, "rope_scaling": _LLAMA3, "head_dim": 8, "mlp_bias": True},
    "mistral": {"sliding_window": 48, "rope_scaling": {"rope_type": "linear", "factor": 3.0}},
    "mixtral": _SPARSE,
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 30.0}},
    "qwen3": {"head_dim": 6, "attention_bias": True},
    "qwen3_moe": {
        "num_experts": _EXPERTS,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": _HIDDEN,
    },
    "granite": _GRANITE,
    "granitemoe": _GRANITE | _SPARSE,
}
CONFIGS = {family: _LLAMA | own for family, own in CONFIGS.items()}
CONFIGS["gpt2"] = {
    "n_embd": _WIDTH,
    "n_inner": _HIDDEN,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 64,
}
_Shapes = Iterator[tuple[str, tuple[int, ...]]]


def _linear(name: str, *shape: int, bias: int = 0) -> _Shapes:
    yield f"{name}.weight", shape
    yield from [(f"{name}.bias", (bias,))] * bool(bias)


def _gpt2() -> _Shapes:
    yield from (("wte.weight", (len(WORDS), _WIDTH)), ("wpe.weight", (64, _WIDTH)))
    for name in ("ln_f", *(f"h.{n}.ln_{m}" for n in (0, 1) for m in (1, 2))):
        yield from _linear(name, _WIDTH, bias=_WIDTH)
    parts = {"attn.c_attn": (_WIDTH, 3 * _WIDTH), "attn.c_proj": (_WIDTH, _WIDTH)}
    parts |= {"mlp.c_fc": (_WIDTH, _HIDDEN), "mlp.c_proj": (_HIDDEN, _WIDTH)}
    for name, (k, n) in parts.items():
        yield from (x for layer in (0, 1) for x in _linear(f"h.{layer}.{name}", k, n, bias=n))


def _feed_forward(family: str, biased: bool) -> _Shapes:
    if family == "granitemoe":
        yield "block_sparse_moe.router.layer.weight", (_EXPERTS, _WIDTH)
        yield "block_sparse_moe.input_linear.weight", (_EXPERTS, 2 * _HIDDEN, _WIDTH)
        yield "block_sparse_moe.output_linear.weight", (_EXPERTS, _WIDTH, _HIDDEN)
        return
    block, places, names = "mlp", ["mlp"], ("gate_proj", "up_proj", "down_proj")
    if family == "mixtral":
        block, names = "block_sparse_moe", ("w1", "w3", "w2")
    if family in ("mixtral", "qwen3_moe"):
        yield f"{block}.gate.weight", (_EXPERTS, _WIDTH)
        places = [f"{block}.experts.{n}" for n in range(_EXPERTS)]
    for name, n, k in zip(
        names, (_HIDDEN, _HIDDEN, _WIDTH), (_WIDTH, _WIDTH, _HIDDEN), strict=True
    ):
        yield from (x for at in places for x in _linear(f"{at}.{name}", n, k, bias=n * biased))


def _llama(family: str) -> _Shapes:
    config = CONFIGS[family]
    size, biased = config.get("head_dim", 4), config.get("attention_bias", False)
    layer: list[Any] = [(f"{x}_layernorm.weight", (_WIDTH,)) for x in ("input", "post_attention")]
    for name, n in zip("qkv", (6 * size, 2 * size, 2 * size), strict=True):
        layer += _linear(
            f"self_attn.{name}_proj", n, _WIDTH, bias=n * (biased or family == "qwen2")
        )
    layer += _linear("self_attn.o_proj", _WIDTH, 6 * size, bias=_WIDTH * biased)
    layer += [(f"self_attn.{x}_norm.weight", (size,)) for x in "qk" if "qwen3" in family]
    layer += _feed_forward(family, config.get("mlp_bias", False))
    yield from ((f"model.layers.{n}.{name}", shape) for n in (0, 1) for name, shape in layer)
    yield from (
        ("model.embed_tokens.weight", (len(WORDS), _WIDTH)),
        ("model.norm.weight", (_WIDTH,)),
    )
    yield from [("lm_head.weight", (len(WORDS), _WIDTH))] * ("tie_word_embeddings" not in config)


def write(folder: Path, family: str, **changes: Any) -> Path:
    """``changes`` go into its config alone."""

    def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
        steps = np.random.RandomState(zlib.crc32(name.encode())).randint(-32, 33, shape)
        return (steps / 128 + (len(shape) == 1 and name.endswith("weight"))).astype(np.float16)

    folder.mkdir(parents=True, exist_ok=True)
    shapes = _gpt2() if family == "gpt2" else _llama(family)
    save_file({name: weights(name, x) for name, x in shapes}, folder / "model.safetensors")
    config = CONFIGS[family] | {
        "model_type": family,
        "vocab_size": len(WORDS),
        "eos_token_id": None,
    }
    words = {"type": "WordLevel", "unk_token": "w0", "vocab": {x: n for n, x in enumerate(WORDS)}}
    template = (
        "{% for x in messages %}<{{ x.role }}> {{ x.content }} {{ eos_token }} {% endfor %}<model>"
    )
    for name, contents in (
        ("config", config | changes),
        (
            "tokenizer",
            {"version": "1.0", "model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}},
        ),
        ("tokenizer_config", {"chat_template": template, "eos_token": {"content": WORDS[0]}}),
    ):
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder
