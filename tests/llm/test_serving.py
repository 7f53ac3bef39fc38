"""Language models: against transformers, on the RTL, on pods, and as prompts come and go."""

import json
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tpugen import Device, InputError, Pod
from tpugen.cli import main
from tpugen.compiler.frontends.hub import shares
from tpugen.compiler.frontends.hub.quantising import FORMATS
from tpugen.llm import LanguageModel
from tpugen.runtime.serving.words import Words

RECORD = json.loads(Path(__file__).with_name("transformers.json").read_text())
QUICK = ("llama", "gpt2", "qwen3_moe")
FAMILIES = [
    pytest.param(name, marks=[pytest.mark.regress] * (name not in QUICK))
    for name in RECORD
    if "/" not in name
]
PROMPTS = ["w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w11", "w20", "w9 w8 w7", "w5 w5 w30 w2 w2"]


def golden(chip="v5e", size=8):
    return Device(chip, size, "model")


def assert_like_transformers(model, tiny, family, tolerance=0.03):
    np.testing.assert_allclose(model.logits(tiny.PROMPT)[-2:], RECORD[family], atol=tolerance)


def tokens_of(completions):
    return [x.token_ids for x in completions]


@pytest.fixture(scope="module")
def mixture(tiny, tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("mixture"), "granitemoe")


@pytest.fixture(scope="module")
def alone(mixture):
    return LanguageModel(golden(), mixture)


@pytest.fixture(scope="module")
def batched(mixture):
    return LanguageModel(golden(), mixture, batch=3, pages=7, page=4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_agrees_with_transformers(family, tiny, tmp_path):
    model = LanguageModel(golden(), tiny.write(tmp_path, family))
    assert_like_transformers(model, tiny, family)
    (completion,) = model.generate([tiny.PROMPT[:5]], tokens=6)
    again = model.logits(completion.prompt_ids + completion.token_ids)[4:-1]
    assert (again.max(1) - again[range(6), completion.token_ids] < 0.01).all()


@pytest.mark.regress
@pytest.mark.parametrize(("chip", "size"), [("v5e", 4), ("v5e", 128), ("v2", 16), ("v7", 32)])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_other_chips_agree_too(chip, size, family, tiny, tmp_path):
    model = LanguageModel(golden(chip, size), tiny.write(tmp_path, family), batch=2, page=2)
    assert_like_transformers(model, tiny, family)
    assert tokens_of(model.generate([tiny.PROMPT], tokens=2))[0][0] == np.argmax(RECORD[family][1])


@pytest.mark.regress
@pytest.mark.parametrize(
    ("family", "shape"), [("qwen3", "2x2"), ("gpt2", 2), ("granitemoe", 3), ("llama", "2x3")]
)
def test_a_pod_splits_each_layer(family, shape, tiny, tmp_path):
    model = LanguageModel(Pod("v5e", shape, 8, "model"), tiny.write(tmp_path, family), batch=3)
    assert_like_transformers(model, tiny, family)
    together = tokens_of(model.generate(PROMPTS, tokens=3))
    assert together == [tokens_of(model.generate([x], tokens=3))[0] for x in PROMPTS]


@pytest.mark.parametrize("weights", ["bf16", pytest.param("int8", marks=pytest.mark.regress)])
def test_what_is_too_large_for_one_tensor_is_split(weights, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "MAX_TENSOR_BYTES", 1)
    model = LanguageModel(golden(), tiny.write(tmp_path, "qwen2"), weights=weights)
    share = model._share
    assert (len(share.stacks), len(share.embeddings), len(share.output_heads)) == (2, 3, 3)
    assert_like_transformers(model, tiny, "qwen2", 0.04)


@pytest.mark.regress
@pytest.mark.parametrize(("weights", "tolerance"), [("int8", 0.04), ("int4", 0.45), ("mxfp4", 0.9)])
def test_narrow_weights_stay_close(weights, tolerance, tiny, tmp_path):
    model = LanguageModel(golden(), tiny.write(tmp_path, "llama"), weights=weights)
    assert_like_transformers(model, tiny, "llama", tolerance)


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize(
    ("weights", "shape"), [("int4", None), pytest.param("bf16", 2, marks=pytest.mark.regress)]
)
def test_a_mixture_runs_on_the_rtl(chip, mixture, weights, shape):
    def served(backend):
        machine = Pod(chip, shape, backend=backend) if shape else Device(chip, backend=backend)
        model = LanguageModel(machine, mixture, weights=weights, batch=2, context=16)
        drawn = model.submit(PROMPTS[1], tokens=3, temperature=1, top_k=9)
        completions = [*model.generate(PROMPTS[2:3], tokens=2), drawn]
        return tokens_of(completions), model.logits("w3 w4").tobytes(), model.usage

    (*rtl, usage), (*model, _) = served("fast"), served("model")
    assert rtl == model
    assert usage.prefill_cycles > usage.decode_cycles[0] > usage.decode_cycles[1] > 0
    assert usage.tokens_per_second == pytest.approx(3 * 1.5e9 / sum(usage.decode_cycles))
    assert 0 < usage.hbm_utilization < 1


def test_a_prompt_does_not_depend_on_its_batch_and_waits_for_pages(alone, batched):
    settings = [{"tokens": 9}, {"tokens": 6, "temperature": 2, "seed": 5}, {"tokens": 4}, {}]
    settings[-1] |= {"tokens": 5, "temperature": 1, "top_k": 4, "seed": 2**32 - 1}
    expected = [
        alone.generate([x], **y)[0].token_ids for x, y in zip(PROMPTS, settings, strict=True)
    ]
    first, second, third = (
        batched.submit(x, **y) for x, y in zip(PROMPTS, settings[:3], strict=False)
    )
    while len(second.token_ids) < 3:
        batched.step()
    assert first.token_ids and not third.token_ids, "there is a place for it, but no page"
    last = batched.submit(PROMPTS[-1], **settings[-1])
    assert "".join(text for x, text in batched.stream() if x is last) == last.text
    assert tokens_of([first, second, third, last]) == expected
    assert last.text.split() == [
        ["<end>", "<user>", "<model>"][x] if x < 3 else f"w{x - 3}" for x in last.token_ids
    ]


def test_a_step_reads_only_the_pages_and_the_experts_in_use(alone):
    alone.generate([list(range(37))], tokens=2)
    alone.generate([[1]], tokens=2)
    long, short = alone.usage.decode_hbm_bytes[-2:]
    assert long - short == 36 * 2 * 2 * 8 * 2  # tokens, layers, keys and values, width, bytes


def test_a_batch_reads_each_expert_that_it_uses_once(batched):
    def read(*prompts):
        batched.generate(prompts, tokens=2)
        return batched.usage.decode_hbm_bytes[-1]

    expert = 3 * 24 * 20 * 2
    assert read([4], [4], [4]) - read([4]) < expert <= read([4], [9], [30]) - read([4], [4], [4])


@pytest.mark.regress
def test_draws_follow_the_softmax_of_the_top_k(tiny, tmp_path):
    model = LanguageModel(golden(), tiny.write(tmp_path, "gpt2", n_layer=1), batch=32, context=2)
    first = model.generate([[7]], tokens=1)[0].token_ids
    assert tokens_of(model.generate([[7]], tokens=1, temperature=9, top_k=1)) == [first]
    logits = model.logits([7])[0]
    shares = np.exp(logits / 0.5) * (logits >= np.sort(logits)[-4])
    drawn = [model.submit([7], tokens=1, temperature=0.5, top_k=4, seed=n) for n in range(160)]
    list(model.stream())
    counts = np.bincount([x.token_ids[0] for x in drawn], minlength=len(logits))
    expected = len(drawn) * shares / shares.sum()
    assert ((counts > 0) == (shares > 0)).all()
    assert (abs(counts - expected) <= 3 * expected**0.5).all()


def test_chat_takes_the_models_own_template(alone):
    asked = [{"role": "user", "content": "w4 w5"}]
    for completion in (alone.submit("w4 w5", chat=True), alone.submit(asked)):
        alone.cancel(completion)
        assert (completion.prompt_ids, completion.reason) == ([1, 7, 8, 0, 2], "cancelled")
    assert alone.step() == []


def test_a_sequence_ends_with_the_context(alone):
    (completion,) = alone.generate([[5] * 63], tokens=10)
    assert (len(completion.token_ids), completion.reason) == (2, "length")


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "is empty"),
        ("w1 " * 65, {}, "has 65 tokens, and the context is 64"),
        ("w1 " * 20, {"tokens": 10}, "need 8 pages, of only 7"),
        ([37], {}, "a token must be"),
        ([1, "w"], {}, "a prompt is a text"),
        (None, {}, "a prompt is a text"),
        (b"\x01\x02", {}, "a prompt is a text"),
        (np.array(3), {}, "a prompt is a text"),
        ({1: 2}, {}, "a prompt is a text"),
        ("\udc80", {}, "Unicode"),
        ("w1", {"temperature": float("nan")}, "temperature must be"),
        ("w1", {"tokens": 0}, "tokens must be"),
        ("w1", {"seed": -1}, "seed must be"),
    ],
)
def test_a_bad_prompt_is_refused_with_all_of_its_list(batched, prompt, options, message):
    with pytest.raises(InputError, match=message):
        batched.generate(["w1", prompt], **{"tokens": 2} | options)
    assert batched.step() == []


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model_type": "mamba"}, {}, "unknown architecture 'mamba'"),
        ({"quantization_config": {"bits": 4}}, {}, "quantised already"),
        ({"rope_scaling": {"rope_type": "yarn"}}, {}, "rope_type is 'yarn'"),
        ({"hidden_act": "relu2"}, {}, "hidden_act is 'relu2'"),
        ({"hidden_size": "wide"}, {}, "hidden_size"),
        ({"num_key_value_heads": 4}, {}, "do not divide"),
        ({"hidden_size": 16384, "intermediate_size": 1 << 20}, {}, "the model is too big"),
        ({}, {"pages": 1 << 21}, "one layer's cache of 2,097,152 pages .* at most 1,048,064 pages"),
        ({"hidden_size": 256, "intermediate_size": 1 << 22}, {}, "`gate` takes .* a pod"),
        ({"head_dim": 8192}, {}, "attention with 6 heads of 8192 .* set its `vmem` higher"),
        (
            {"max_position_embeddings": 4096},
            {"context": 4096, "page": 1},
            "takes 4,096 pages of 1, .* a shorter context or a larger page",
        ),
        ({}, {"context": 65}, "context must be a whole number from 1 to 64"),
        ({}, {"weights": "int3"}, "unknown format"),
        ({}, {"page": 3}, "power of two"),
        ({}, {"chip": "v1"}, "needs bf16"),
        ({}, {"chip": "v4", "weights": "int4"}, "packed_weights: true"),
    ],
)
def test_a_model_that_cannot_be_served(changes, options, message, tiny, tmp_path):
    device = golden(options.pop("chip", "v5e"))
    with pytest.raises(InputError, match=message):
        LanguageModel(device, tiny.write(tmp_path, "llama", **changes), **options)


@pytest.mark.regress
def test_weights_that_are_damaged_or_not_the_configs(tiny, tmp_path):
    with pytest.raises(InputError, match=r"lack layers\.2\."):
        LanguageModel(golden(), tiny.write(tmp_path, "llama", num_hidden_layers=3))
    with pytest.raises(InputError, match=r"is \[20, 24\], and its config.json needs \[8, 24\]"):
        LanguageModel(golden(), tiny.write(tmp_path, "llama", intermediate_size=8))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot read the weights"):
        LanguageModel(golden(), tmp_path)


@pytest.mark.parametrize("wrong", [None, np.array(3), b"w1", "w1"], ids=repr)
def test_what_is_no_list_of_prompts(batched, wrong):
    with pytest.raises(InputError, match="give a list of prompts"):
        batched.generate(wrong)


def test_what_is_no_model():
    with pytest.raises(InputError, match="a folder or a name on the hub, not None"):
        LanguageModel(golden(), None)


def spoil(folder, name, place):
    weights = load_file(folder / "model.safetensors")
    weights[name][place] = np.nan
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weights", ["int8", "int4", "mxfp4"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_weights_that_are_not_finite_have_no_codes(weights, bad):
    matrix = np.ones((40, 3))
    matrix[35, 1] = bad
    with pytest.raises(InputError, match=f"`up` are not all finite, so they have no {weights}"):
        shares.Stored("uint8", matrix.shape, FORMATS[weights]).encode("up", matrix)


def test_logits_that_are_not_numbers_end_only_their_own_prompt(tiny, tmp_path):
    folder = spoil(
        tiny.write(tmp_path, "llama", num_hidden_layers=1), "model.embed_tokens.weight", 9
    )
    model = LanguageModel(golden(), folder, batch=2, context=8)
    good, bad, later = (model.submit(x, tokens=3) for x in ([4, 5], [4, 9], [4, 5]))
    assert (bad, "") in list(model.stream())
    assert [x.reason for x in (good, bad, later)] == ["length", "error", "length"]
    assert (bad.token_ids, later.token_ids) == ([], good.token_ids), "in the pages that it left"
    with pytest.raises(InputError, match="logits for prompt 1 are not numbers"):
        model.generate([[9]], tokens=1)


def test_an_interrupted_step_spoils_no_prompt(batched, monkeypatch):
    expected = batched.generate(PROMPTS[1:3], tokens=3)
    completions = [batched.submit(x, tokens=3) for x in PROMPTS[1:3]]
    pieces = batched.step() + batched.step()
    for _ in range(2):  # in the middle, and at their last tokens
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Words, "added_text", Mock(side_effect=["", KeyboardInterrupt]))
            batched.step()
        pieces += batched.step()
    assert list(map(asdict, completions)) == list(map(asdict, expected))
    assert ["".join(text for y, text in pieces if y is x) for x in completions] == [
        x.text for x in expected
    ]


def test_text_that_is_held_back_comes_at_the_end(alone, monkeypatch):
    def held(self, known, new, *, last):
        return "?" * len(new) if last else None

    monkeypatch.setattr(Words, "added_text", held)
    ended = alone.submit([5], tokens=2)
    assert [text for _, text in alone.stream()] == ["", "??"]
    cancelled = alone.submit([5], tokens=2)
    alone.step()
    alone.cancel(cancelled)
    assert (ended.text, cancelled.text) == ("??", "?")


def test_each_way_to_run_says_once_how_long_it_will_take(alone, monkeypatch):
    monkeypatch.setattr("tpugen.runtime.serving.model.notice", notice := Mock())
    monkeypatch.setattr(alone, "_machine", Mock(wraps=alone._machine, backend="fast"))
    alone._machine.stats = Mock(cycles=None, counters={})
    monkeypatch.setattr("tpugen.runtime.serving.model.cycles_per_second", lambda *_: 1)
    alone.logits([5])
    assert "min to simulate" in notice.call_args.args[0]
    alone.submit([5], tokens=2)
    while alone.step():
        pass
    assert notice.call_count == 2


@pytest.mark.parametrize(
    ("vmem", "options"),
    [
        ("16 KiB", {"page": 64}),  # a page is several blocks of keys, and a chunk is shorter
        pytest.param("8 KiB", {"page": 2}, marks=pytest.mark.regress),
    ],
)
def test_attention_makes_do_with_little_vmem(vmem, options, tiny, tmp_path):
    device = Device("v5e", 8, "model", {"vmem": vmem, "vmem_subbanks": 1})
    model = LanguageModel(device, tiny.write(tmp_path, "llama"), **options)
    assert_like_transformers(model, tiny, "llama")


@pytest.mark.parametrize("batch", [4, pytest.param(5, marks=pytest.mark.regress)])
def test_a_table_of_pages_that_is_larger_than_smem(batch, tiny, tmp_path):
    folder = tiny.write(tmp_path, "llama", max_position_embeddings=1024, num_hidden_layers=1)
    model = LanguageModel(golden(), folder, batch=batch, page=1, pages=64)
    prompts = [[4], [9], [30], [7], [12]][:batch]
    together = tokens_of(model.generate(prompts, tokens=2))
    assert together[-2:] == [model.generate([x], tokens=2)[0].token_ids for x in prompts[-2:]]


def test_a_failed_download(monkeypatch):
    def refuse(*args, **options):
        raise ConnectionError("no route\nmore")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(InputError, match=r"cannot be downloaded from the hub: no route$"):
        LanguageModel(golden(), "someone/something")


def test_the_command_streams_and_stops_at_the_end(alone, tiny, tmp_path, capsys):
    whole = alone.generate(PROMPTS[1:3], tokens=4)
    end = whole[1].token_ids[1]
    kept = [x.token_ids[: ([*x.token_ids, end]).index(end) + 1] for x in whole]
    command = ["llm", "v5e", str(tiny.write(tmp_path, "granitemoe", eos_token_id=[end]))]
    command += [
        "--size=8",
        "--backend=model",
        "--tokens=4",
        *(f"--prompt={x}" for x in PROMPTS[1:3]),
    ]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [x["token_ids"] for x in report["sequences"]] == kept
    assert report["sequences"][1]["reason"] == "end"
    assert len(report["decode_cycles"]) == max(map(len, kept)) - 1
    assert main(command) == 0
    texts = [x + y["text"] for x, y in zip(PROMPTS[1:3], report["sequences"], strict=True)]
    assert capsys.readouterr().out.split("\n\n")[:2] == texts
    assert main([*command, "--prompt", "w1 " * 65]) == 2
    assert "the context is 64" in capsys.readouterr().err
