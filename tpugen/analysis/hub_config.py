"""Reads a transformer's shape from its Hugging Face ``config.json``."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tpugen.arch.errors import InputError
from tpugen.arch.text_file import decode_text, read_bytes

_MAX_BYTES = 4 << 20
_Size = Annotated[int, Field(gt=0, lt=1 << 24)]
_Count = Annotated[int, Field(ge=0, lt=1 << 24)]
_UNMODELLED = {
    "is_encoder_decoder": "an encoder with a decoder",
    "kv_lora_rank": "latent attention",
}


def _called(*names: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class Transformer(BaseModel, frozen=True, protected_namespaces=()):
    """A size of 0 stands for its usual value, which the properties give."""

    width: _Size = _called("hidden_size", "n_embd", "d_model", "dim")
    layers: _Size = _called("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    heads: _Size = _called("num_attention_heads", "n_head", "n_heads", "num_heads")
    vocab_size: _Count = 0
    num_key_value_heads: _Count = _called("num_key_value_heads", "num_kv_heads", default=0)
    head_dim: _Count = 0
    intermediate_size: _Count = _called(
        "intermediate_size", "n_inner", "ffn_dim", "hidden_dim", default=0
    )
    experts: _Count = _called("num_local_experts", "num_experts", "n_routed_experts", default=0)
    experts_per_token: _Size = _called("num_experts_per_tok", "experts_per_token", default=1)
    moe_intermediate_size: _Count = 0
    n_shared_experts: _Count = 0
    shared_expert_intermediate_size: _Count = 0
    first_k_dense_replace: _Count = 0
    activation: str = _called("hidden_act", "hidden_activation", "activation_function", default="")
    model_type: str = ""
    multi_query: bool = False
    tie_word_embeddings: bool = True

    @property
    def kv_heads(self) -> int:
        return 1 if self.multi_query else self.num_key_value_heads or self.heads

    @property
    def head_size(self) -> int:
        return self.head_dim or max(self.width // self.heads, 1)

    @property
    def hidden(self) -> int:
        return self.intermediate_size or 4 * self.width

    @property
    def expert_hidden(self) -> int:
        return self.moe_intermediate_size or self.hidden

    @property
    def shared_hidden(self) -> int:
        return self.shared_expert_intermediate_size or self.n_shared_experts * self.expert_hidden

    @property
    def sparse_layers(self) -> int:
        return max(self.layers - self.first_k_dense_replace, 0) * (self.experts > 1)

    @property
    def gated(self) -> bool:
        """Whether a feed-forward block has two matrices before its activation."""
        return self.activation in ("silu", "swiglu", "swish") or self.model_type.startswith("gemma")


def read_transformer(path: Path) -> Transformer:
    try:
        settings = json.loads(decode_text(read_bytes(path, _MAX_BYTES), path))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a model's config.json")
    if isinstance(settings.get("text_config"), dict):  # of a model that also sees or hears
        settings |= settings["text_config"]
    for key, what in _UNMODELLED.items():
        if settings.get(key):
            raise InputError(f"{path} sets {key}, and the estimator does not model {what}")
    try:
        model = Transformer.model_validate({k: x for k, x in settings.items() if x is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {first['loc'][0]}: {first['msg'].lower()}") from None
    if model.sparse_layers and model.experts_per_token > model.experts:
        raise InputError(f"{path} sends each token to more experts than there are")
    return model
