"""Counts the weights and the KV cache of each known family, with transformers' own models.

It needs torch and transformers. The tests hold the estimator to the counts that it writes.
"""

import json
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

_ROOT = Path(__file__).parents[1]
_ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert")
_ALWAYS_TIED = (*_ENCODERS, "opt", "t5", "mt5", "bart", "mbart", "pegasus")
_CONTEXT = 10_000
# A class gets those of these that it has, all unlike its defaults.
_CHANGES = {"hidden_size": 768, "n_embd": 1536, "dim": 384, "head_dim": 48, "vocab_size": 200_001}
_CHANGES |= {"num_hidden_layers": 9, "n_layer": 9, "n_layers": 9, "n_positions": 6000}
_CHANGES |= {"num_attention_heads": 12, "n_head": 24, "num_key_value_heads": 3, "num_kv_heads": 3}
_CHANGES |= dict.fromkeys(("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"), 7000)
_CHANGES |= dict.fromkeys(("num_local_experts", "num_experts", "n_routed_experts"), 10)
_CHANGES |= dict.fromkeys(("decoder_sparse_step", "moe_layer_interval", "n_shared_experts"), 2)
_CHANGES |= dict.fromkeys(("shared_intermediate_size", "shared_expert_intermediate_size"), 9000)
_CHANGES |= {"moe_num_experts": 10, "moe_intermediate_size": 3000, "moe_layer_end_index": 6}
_CHANGES |= {"first_k_dense_replace": 3, "interleave_moe_layer_step": 3, "mlp_only_layers": [1]}
_CHANGES |= {"sliding_window": 300, "attention_chunk_size": 500, "use_sliding_window": True}
_CHANGES |= {"max_window_layers": 4, "new_decoder_architecture": True, "word_embed_proj_dim": 256}
_CHANGES |= {"d_model": 768, "d_kv": 48, "num_heads": 10, "feed_forward_proj": "gated-gelu"}
_CHANGES |= {"num_layers": 5, "encoder_layers": 5, "num_decoder_layers": 9, "decoder_layers": 9}
_CHANGES |= {"d_ff": 7000, "encoder_ffn_dim": 7000, "decoder_ffn_dim": 3000, "v_head_dim": 80}
_CHANGES |= {"kv_lora_rank": 200, "q_lora_rank": None, "qk_nope_head_dim": 96}

torch, transformers = map(import_module, ("torch", "transformers"))


def _configs(kind: str) -> Iterator[dict[str, Any]]:
    """The class's defaults, and a changed model as transformers would save it."""
    yield {"model_type": kind} | ({"head_dim": 128} if kind == "ministral" else {})  # or it fails
    usual = transformers.AutoConfig.for_model(kind)
    changes = {key: x for key, x in _CHANGES.items() if key in usual.__dataclass_fields__}
    changes["tie_word_embeddings"] = not usual.tie_word_embeddings or kind in _ALWAYS_TIED
    if kind in ("qwen2_moe", "smollm3"):  # whose rules for windows the estimator does not have
        changes["layer_types"] = transformers.AutoConfig.for_model(kind, **changes).layer_types
    yield {"model_type": kind, **changes}


def _count(settings: dict[str, Any]) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings))
        config = transformers.AutoConfig.from_pretrained(folder)
    is_encoder = config.model_type in _ENCODERS
    kind = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else kind
    with torch.device("meta"):
        weights = kind.from_config(config).num_parameters()
    return {"weights": weights, "cache": 0 if is_encoder else _cached(config)}


def _cached(config: Any) -> int:
    """Latent attention keeps only its latent, as DeepSeek serves it."""
    if config.is_encoder_decoder:  # its own keys and values, and those of the encoder's tokens
        layers = getattr(config, "num_decoder_layers", None) or config.decoder_layers
        width = config.num_heads * config.d_kv if hasattr(config, "d_kv") else config.d_model
        return 4 * _CONTEXT * layers * width
    layers = transformers.DynamicCache(config=config).layers
    tokens = sum(min(getattr(x, "sliding_window", _CONTEXT), _CONTEXT) for x in layers)
    if getattr(config, "kv_lora_rank", None):
        return tokens * (config.kv_lora_rank + config.qk_rope_head_dim)
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 2 * tokens * heads * size


def main() -> None:
    kinds = yaml.safe_load((_ROOT / "tpugen/compiler/frontends/hub/families.yaml").read_text())
    cases = [{"config": x, **_count(x)} for kind in kinds for x in _configs(kind)]
    lines = [{"transformers": transformers.__version__, "context": _CONTEXT}, *cases]
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    (_ROOT / "tests" / "analysis" / "hub_counts.jsonl").write_text(text)


if __name__ == "__main__":
    main()
