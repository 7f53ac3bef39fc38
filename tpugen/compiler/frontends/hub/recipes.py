"""What a language model computes, besides its shape. Only these families can be served."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tpugen.arch.errors import InputError, unknown
from tpugen.compiler.frontends.hub.shapes import Transformer, shape_of

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
# For each family, what its class takes for granted. A config's own keys come on top of those.
_GRANITE = {"attention_multiplier": 1.0}
_QWEN3 = {"head_norms": True, "max_position_embeddings": 32768}
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"max_position_embeddings": 1 << 17},
    "mixtral": {"max_position_embeddings": 1 << 17, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
    "qwen2": {"qkv_bias": True, "max_position_embeddings": 32768},
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3 | {"norm_topk_prob": False},
    "granite": _GRANITE,
    "granitemoe": _GRANITE,
    "gpt2": {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_new"}
    | {"rms_norm_eps": 1e-5, "centred": True},
}


def _called(default: Any, *keys: str) -> Any:
    return Field(default, validation_alias=AliasChoices(*keys))


class Rotary(BaseModel, frozen=True):
    kind: Literal["default", "linear", "llama3"] = _called("default", "rope_type", "type")
    rope_theta: _Positive = 1e4
    partial_rotary_factor: Annotated[float, Field(ge=1, le=1)] = 1
    factor: _Positive = 1
    low_freq_factor: _Positive = 1
    high_freq_factor: _Positive = 4
    original_max_position_embeddings: _Positive = 8192

    def frequencies(self, head_size: int) -> np.ndarray:
        """In radians a token. Llama 3 slows only those that turn few times in its first context."""
        plain = self.rope_theta ** -(np.arange(0, head_size, 2) / head_size)
        turns = plain * self.original_max_position_embeddings / (2 * math.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        kept = {"default": 1, "linear": 0, "llama3": kept}[self.kind]
        return plain * (kept + (1 - kept) / self.factor)


class Recipe(BaseModel, frozen=True):
    activation: Literal["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh"] = _called(
        "silu", "activation_function", "hidden_act"
    )
    epsilon: _Positive = _called(1e-6, "layer_norm_epsilon", "rms_norm_eps")
    centred: bool = False  # whether its norms take the mean away, and add a bias
    head_norms: bool = False  # on queries and keys
    qkv_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    rotary: Rotary = Rotary()  # unless positions are learnt
    max_position_embeddings: Annotated[int, Field(gt=0)] = 2048
    norm_topk_prob: bool = True  # whether the chosen experts' shares add up to 1
    embedding_multiplier: _Positive = 1
    attention_multiplier: _Positive | None = None
    residual_multiplier: _Positive = 1
    logits_scaling: _Positive = 1
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False


@dataclass(frozen=True)
class Model:
    family: str
    shape: Transformer
    recipe: Recipe

    @property
    def context(self) -> int:
        """The most tokens in a sequence. Within a sliding window, every token sees all before."""
        most = self.shape.positions or self.recipe.max_position_embeddings
        return min(most, self.shape.window) if self.shape.windowed_layers else most


def model_of(config: Mapping[str, Any], name: str) -> Model:
    if (family := str(config.get("model_type"))) not in _FAMILIES:
        raise InputError(f"{name} has an {unknown('architecture', family, _FAMILIES)}")
    if config.get("quantization_config"):
        raise InputError(f"{name} is quantised already; take the original, and choose its weights")
    keys = _FAMILIES[family] | {key: x for key, x in config.items() if x is not None}
    scaling = keys.get("rope_parameters") or keys.get("rope_scaling") or {}
    try:
        rotary = keys | scaling if isinstance(scaling, dict) else scaling
        shape, recipe = shape_of({**config})[0], Recipe.model_validate(keys | {"rotary": rotary})
    except ValidationError as error:
        first = error.errors()[0]
        rule = f"{first['loc'][-1]} is {first['input']!r:.40}; {first['msg'].lower()}"
        raise InputError(f"cannot serve {name}: {rule}") from None
    except InputError as error:
        raise InputError(f"the config.json of {name} {error}") from None
    for holds, reason in (
        (shape.vocabulary, "it has no vocabulary"),
        (shape.heads % shape.kv_heads == 0, "its heads of keys do not divide those of queries"),
        (shape.positions or shape.head_size % 2 == 0, "its rotary heads have an odd size"),
        (shape.sparse_layers in (0, shape.layers), "only some of its layers have experts"),
        (
            not shape.sparse_layers or recipe.activation in ("silu", "swish"),
            "its experts lack SiLU",
        ),
    ):
        if not holds:
            raise InputError(f"cannot serve {name}: {reason}")
    return Model(family, shape, recipe)
