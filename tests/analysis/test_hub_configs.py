"""Configs against transformers' own counts, which scripts/count_hub_models.py wrote down."""

import json
from pathlib import Path

import pytest

from tpugen import InputError, load_chip
from tpugen.analysis.roofline import published
from tpugen.analysis.work import Attention
from tpugen.analysis.workloads import Workload
from tpugen.compiler.frontends.hub.shapes import families, read_transformer

ABOUT, *COUNTS = map(
    json.loads, Path(__file__).with_name("hub_counts.jsonl").read_text().splitlines()
)
SMALL = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path / "config.json"

    return save


def decoding(path, context):
    """Or for an encoder, its prefill."""
    return Workload(path, context=context).phases(published(load_chip("v5p")), None)[-2]


def test_every_family_has_been_counted():
    assert {x["config"]["model_type"] for x in COUNTS} == families().keys()


@pytest.mark.parametrize("case", COUNTS, ids=lambda x: x["config"]["model_type"])
def test_the_weights_and_the_cache_are_transformers_own(case, saved):
    """Norms, biases and an encoder's small head are all that the estimator leaves out."""
    path = saved(case["config"])
    weights, both = (decoding(path, n).hbm_bytes / 2 for n in (1, ABOUT["context"]))
    assert weights == pytest.approx(
        case["weights"], rel=0.011 if "bert" in path.read_text() else 0.003
    )
    assert both - weights == pytest.approx(case["cache"], rel=0.005)


def test_the_example_is_mixtral_8x7b():
    path = Path(__file__).parents[2] / "examples" / "workloads" / "config.json"
    assert decoding(path, 1).hbm_bytes == pytest.approx(2 * 46.7e9, rel=0.001)


def test_a_window_bounds_the_work_and_null_turns_it_off(saved):
    def keys(**changes):
        steps = decoding(saved({"model_type": "mistral", **changes}), 9000).steps
        return {x.item.keys for x in steps if isinstance(x.item, Attention)}

    assert (keys(), keys(sliding_window=None)) == ({4096}, {9000})


def test_a_language_model_is_found_inside_another(saved):
    config = {"model_type": "gemma3", "text_config": SMALL, "vision_config": {"depth": 2}}
    with pytest.warns(UserWarning, match="only the language model"):
        model = read_transformer(saved(config))
    assert (model.head_size, model.vocabulary, model.windowed_layers) == (256, 262208, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (SMALL, "has no model_type"),
        (SMALL | {"model_type": "new"}, "unknown model_type 'new'"),
        ({"model_type": "llama", "num_local_experts": 8}, "num_local_experts, which the estimator"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "--dtype"),
    ],
)
def test_a_doubt_is_a_warning(keys, message, saved):
    with pytest.warns(UserWarning, match=message):
        read_transformer(saved(keys))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (SMALL | {"model_type": "jamba", "attn_layer_period": 8}, "these do: attn_layer_period"),
        (SMALL | {"layer_types": ["linear_attention"] * 4}, "layers of linear_attention"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "fewer layer_types"),
        ({"model_type": "qwen2_moe", "use_sliding_window": True}, "which layers"),
        (SMALL | {"model_type": "whisper", "is_encoder_decoder": True}, "knows t5, mt5, bart"),
        (SMALL | {"kv_lora_rank": 16}, "not the sizes of its heads"),
        ({"model_type": "gpt2", "n_embd": -1}, "n_embd: input should be greater"),
    ],
)
def test_what_cannot_be_counted_is_refused(keys, message, saved):
    with pytest.raises(InputError, match=message):
        read_transformer(saved(keys))
