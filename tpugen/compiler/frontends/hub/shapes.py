"""Reads a transformer's shape from its Hugging Face ``config.json``.

A config has only what differs from its class's defaults, and a key means what that class makes of
it. So a model is known by its ``model_type``, and anything that may have been missed is reported.
"""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, Field, ValidationError

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.hub.files import read_json

_Size = Annotated[int, Field(gt=0, lt=1 << 24)]
_Count = Annotated[int, Field(ge=0, lt=1 << 24)]
_CROSSING = ("is_encoder_decoder", "add_cross_attention")
_LEFT_OUT = {
    "vision_config": "only the language model is counted",
    "audio_config": "only the language model is counted",
    "quantization_config": "all weights are counted in the type that --dtype gives",
}
_TEXT_MODELS = {"gemma3": "gemma3_text", "llama4": "llama4_text", "llava": "llama"}
_WINDOWED = {"sliding_attention": True, "chunked_attention": True, "full_attention": False}
# Keys that shape a model, by the words in them, but for those that only tune its arithmetic.
_SHAPING = re.compile(
    "expert|moe|mamba|ssm|linear_|hybrid|conv_|lora_rank|_period|per_layer|state_size|window|kv|"
    "key_value|head_dim|head_size|query_group|_config$|block_(configs|types)|attention_(layers|types)"
)
_TUNING = re.compile(
    "loss|coef|norm|scal|jitter|bias|drop|rout(er|ing)|capacity|clip|rope|^_|implem|"
    r"^is_\w+_config$|\.js_"
)


class Latent(NamedTuple):
    """Keys and values come from ``rank`` numbers for each token, and queries from ``query_rank``,
    if that is not 0. Beyond its head's size, a key has a ``rotary`` part that all heads share."""

    rank: int
    query_rank: int
    rotary: int
    value_size: int


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """The shape of a model, apart from its norms and biases. ``layers`` are its decoder's."""

    width: int
    layers: int
    encoder_layers: int
    encoder_hidden: int
    latent: Latent | None
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    gated: bool  # whether a feed-forward block has two matrices before its activation
    vocabulary: int
    embedding_width: int
    tied: bool  # whether one table both embeds tokens and scores them
    positions: int  # the rows of a learnt table
    window: int  # the most keys that a token sees, in `windowed_layers` of the layers
    windowed_layers: int
    sparse_layers: int  # which have experts in place of the feed-forward block
    experts: int
    experts_per_token: int
    expert_hidden: int
    shared_hidden: int


def _called(*keys: str, default: Any = None) -> Any:
    return Field(default, json_schema_extra={"keys": list(keys)})


class _Settings(BaseModel, frozen=True):
    """Each setting, with the keys that configs give it. None stands for the usual value."""

    width: _Size = _called("hidden_size", "n_embd", "n_embed", "d_model", "dim", default=...)
    layers: Annotated[int, Field(gt=0, le=1 << 16)] = _called(
        "encoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers", default=...
    )
    heads: _Size = _called(
        "encoder_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads",
        default=...,
    )  # fmt: skip
    kv_heads: _Count | None = _called("num_key_value_heads", "num_kv_heads")
    multi_query: bool | None = _called("multi_query")
    new_decoder_architecture: bool | None = _called("new_decoder_architecture")
    head_size: _Count | None = _called("d_kv", "head_dim")
    hidden: _Count | None = _called(
        "intermediate_size", "n_inner", "ffn_dim", "hidden_dim", "ffn_hidden_size", "d_ff",
        "encoder_ffn_dim",
    )  # fmt: skip
    gated: bool | None = _called()
    activation: str | None = _called(
        "feed_forward_proj", "hidden_act", "hidden_activation", "activation_function"
    )

    stacks: Literal["decoder", "encoder", "both"] = _called(default="decoder")
    decoder_layers: _Size | None = _called("num_decoder_layers", "decoder_layers")
    decoder_hidden: _Size | None = _called("decoder_ffn_dim")

    latent_rank: _Count | None = _called("kv_lora_rank")
    query_rank: _Count | None = _called("q_lora_rank")
    unturned_size: _Size | None = _called("qk_nope_head_dim")
    rotary_size: _Size | None = _called("qk_rope_head_dim")
    value_size: _Size | None = _called("v_head_dim")

    vocabulary: _Count | None = _called("vocab_size")
    tied: bool | None = _called("tie_word_embeddings", default=True)
    embedding_width: _Count | None = _called("word_embed_proj_dim")
    positions: _Count | None = _called("n_positions", "max_position_embeddings")  # if learnt

    window: _Count | None = _called("sliding_window", "attention_chunk_size")
    use_sliding_window: bool | None = _called("use_sliding_window", default=True)
    layer_types: list[str] | None = _called("layer_types")
    listed_windows: bool | None = _called()  # whether only `layer_types` can say which layers
    no_rope_layers: list[int] | None = _called("no_rope_layers")  # 0 for a layer with no window
    full_every: _Size | None = _called(
        "sliding_window_pattern", "_sliding_window_pattern", "no_rope_layer_interval"
    )
    max_window_layers: _Count | None = _called("max_window_layers")  # the first that have none

    experts: _Count | None = _called(
        "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"
    )
    experts_per_token: _Size | None = _called("num_experts_per_tok", "experts_per_token", "moe_k")
    expert_hidden: _Count | None = _called("moe_intermediate_size")
    dense_hidden: _Count | None = _called("intermediate_size_mlp")
    shared_experts: _Count | None = _called("n_shared_experts", "moe_num_shared_experts")
    shared_hidden: _Count | None = _called(
        "shared_expert_intermediate_size", "shared_intermediate_size"
    )
    first_sparse_layer: _Count | None = _called("first_k_dense_replace", "moe_layer_start_index")
    last_sparse_layer: int | None = _called("moe_layer_end_index")  # -1 for the last of all
    sparse_every: _Size | None = _called(
        "decoder_sparse_step", "moe_layer_interval", "interleave_moe_layer_step", "moe_layer_freq"
    )
    sparse_layers: set[int] | None = _called("moe_layers")
    dense_layers: set[int] | None = _called("mlp_only_layers")

    def is_sparse(self, layer: int) -> bool:
        if not self.experts or layer in (self.dense_layers or ()):
            return False
        if self.sparse_layers is not None:
            return layer in self.sparse_layers
        last = self.layers if self.last_sparse_layer in (None, -1) else self.last_sparse_layer
        in_turn = (layer + 1) % (self.sparse_every or 1) == 0
        return in_turn and (self.first_sparse_layer or 0) <= layer <= (last or 0)

    def is_windowed(self, layer: int) -> bool:
        if self.layer_types:
            return _WINDOWED[self.layer_types[layer]]
        if self.no_rope_layers:
            return bool(self.no_rope_layers[layer])
        in_turn = not self.full_every or (layer + 1) % self.full_every > 0
        return in_turn and layer >= (self.max_window_layers or 0)

    def check(self) -> None:
        for kind in set(self.layer_types or ()) - _WINDOWED.keys():
            raise InputError(f"has layers of {kind}, which the estimator does not model")
        for name in ("layer_types", "no_rope_layers"):
            if 0 < len(getattr(self, name) or ()) < self.layers:
                raise InputError(f"has {self.layers} layers, and fewer {name}")
        if self.listed_windows and self.window and self.use_sliding_window and not self.layer_types:
            raise InputError("has sliding windows; say which layers in layer_types")
        if self.latent_rank and not (self.unturned_size and self.rotary_size and self.value_size):
            raise InputError("has latent attention, but not the sizes of its heads")
        if self.experts and (self.experts_per_token or 1) > self.experts:
            raise InputError("sends each token to more experts than there are")

    def transformer(self) -> Transformer:
        hidden, layers = self.hidden or 4 * self.width, range(self.layers)
        expert_hidden = self.expert_hidden or hidden
        one_head = self.multi_query and not self.new_decoder_architecture
        window = (self.window or 0) * bool(self.use_sliding_window)
        size = self.head_size or max(self.width // self.heads, 1)
        sizes = self.latent_rank, self.query_rank, self.rotary_size, self.value_size
        gates = re.fullmatch("silu|swiglu|swish|gated-.*", self.activation or "")
        decoders = {"decoder": self.layers, "both": self.decoder_layers or self.layers}
        return Transformer(
            width=self.width,
            layers=decoders.get(self.stacks, 0),
            encoder_layers=self.layers * (self.stacks != "decoder"),
            encoder_hidden=hidden,
            latent=Latent(*(x or 0 for x in sizes)) if self.latent_rank else None,
            heads=self.heads,
            kv_heads=1 if one_head else self.kv_heads or self.heads,
            head_size=(self.latent_rank and self.unturned_size) or size,
            hidden=self.decoder_hidden or self.dense_hidden or hidden,
            gated=bool(gates) if self.gated is None else self.gated,
            vocabulary=self.vocabulary or 0,
            embedding_width=self.embedding_width or self.width,
            tied=self.tied is not False,
            positions=self.positions or 0,
            window=window,
            windowed_layers=sum(map(self.is_windowed, layers)) if window else 0,
            sparse_layers=sum(map(self.is_sparse, layers)),
            experts=self.experts or 0,
            experts_per_token=self.experts_per_token or 1,
            expert_hidden=expert_hidden,
            shared_hidden=self.shared_hidden or (self.shared_experts or 0) * expert_hidden,
        )


def _keys(setting: str) -> list[str]:
    extra: Any = _Settings.model_fields[setting].json_schema_extra
    return extra["keys"]


@cache
def families() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("families.yaml").read_text())


def read_transformer(path: Path) -> Transformer:
    config = read_json(path)
    try:
        model, doubts = shape_of(config)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    for doubt in doubts:
        warnings.warn(f"{path} {doubt}", stacklevel=2)
    return model


def shape_of(config: dict[str, Any]) -> tuple[Transformer, list[str]]:
    """The model, and the reasons why it may not be the config's."""
    if isinstance(config.get("text_config"), dict):  # of a model that also sees or hears
        inner = {"model_type": _TEXT_MODELS.get(str(config.get("model_type")))}
        config = config | inner | config["text_config"] | {"text_config": None}
    doubts = [f"sets {key}, but {what}" for key, what in _LEFT_OUT.items() if config.get(key)]
    family = families().get(kind := str(config.get("model_type") or "").strip().lower())
    if (family or {}).get("stacks") != "both" and any(map(config.get, _CROSSING)):
        known = ", ".join(name for name, x in families().items() if x.get("stacks") == "both")
        raise InputError(f"has an encoder with a decoder, of which the estimator knows {known}")
    # Most models that have `max_position_embeddings` have no table of that many rows.
    names = list(family or _Settings.model_fields.keys() - {"positions"})
    settings = _settings(config, names, family or {})
    model, read = settings.transformer(), {key for name in names for key in _keys(name)}
    unread = ", ".join(
        key for key, x in config.items() if key not in read and _shapes(key, x, model)
    )
    if family is None:
        stranger = f"has the unknown model_type {kind!r}" if kind else "has no model_type"
        if unread:
            raise InputError(f"{stranger}, and the estimator cannot tell what these do: {unread}")
        doubts.append(f"{stranger}, so its size is a guess from the usual keys")
    elif unread:
        doubts.append(f"sets {unread}, which the estimator does not read for a {kind}")
    return model, doubts


def _settings(
    config: Mapping[str, Any], names: list[str], defaults: Mapping[str, Any]
) -> _Settings:
    sources = {name: key for name in names for key in _keys(name)[::-1] if key in config}
    given = {name: config[key] for name, key in sources.items()}
    try:
        settings = _Settings.model_validate({**defaults, **given})
    except ValidationError as error:
        first = error.errors()[0]
        key = sources.get(name := str(first["loc"][0])) or _keys(name)[0]
        raise InputError(f"is no transformer's config; {key}: {first['msg'].lower()}") from None
    settings.check()
    return settings


def _shapes(key: str, value: Any, model: Transformer) -> bool:
    """Whether a key that was not read may change the model's size. Some only repeat what was."""
    repeated = {"num_key_value_heads": model.kv_heads, "head_dim": model.head_size}
    repeated |= {"qk_head_dim": model.head_size + model.latent.rotary} if model.latent else {}
    harmless = key in _LEFT_OUT or _TUNING.search(key) or value == repeated.get(key)
    return bool(value and _SHAPING.search(key) and not harmless)
