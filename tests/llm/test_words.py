"""A model's files, its tokenizer and its chat template. None of this needs a chip."""

import json

import pytest

from tpugen import InputError
from tpugen.compiler.frontends.hub.files import Folder
from tpugen.runtime.serving.chat import conversation
from tpugen.runtime.serving.words import Words

BAD, WORD = "\ufffd", 256  # each lower token is a byte
MESSAGES = [{"role": "user", "content": "é <b> it's"}]


def folder_of(path, **files):
    for name, contents in ({"config": {}} | files).items():
        (path / f"{name}.json").write_text(json.dumps(contents, ensure_ascii=False), "utf-8-sig")
    return Folder(path)


@pytest.fixture
def words(tmp_path):
    """With byte fallback, as Llama 2 and Mistral have. Its file starts with a byte order mark."""
    vocab = {f"<0x{n:02X}>": n for n in range(256)} | {"a": WORD}
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocab, "merges": []}
    decoder = {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]}
    return Words(
        folder_of(tmp_path, tokenizer={"version": "1.0", "model": model, "decoder": decoder})
    )


@pytest.mark.parametrize(
    ("prompt", "tokens", "pieces"),
    [
        ([WORD], [*"é\n".encode(), WORD], [None, "é", "\n", "a"]),
        ([WORD, 10], [0x80, WORD, WORD], [None, f"{BAD}a", "a"]),
        ([WORD], [10, 0xE2, WORD], ["\n", None, f"{BAD}a"]),
        ([WORD, *BAD.encode()], [WORD, WORD], ["a", "a"]),
        ([WORD], [WORD, *BAD.encode()], ["a", None, None, BAD]),
        ([WORD], [WORD, 0xE2], ["a", BAD]),
        ([WORD, 0xE2, 0x82], [0xAC, WORD], ["€", "a"]),
    ],
)
def test_text_comes_in_whole_characters(words, prompt, tokens, pieces):
    known, new, got = prompt, [], []
    for count, token in enumerate(tokens, 1):
        new = [*new, token]
        got.append(text := words.added_text(known, new, last=count == len(tokens)))
        known, new = (known, new) if text is None else (known + new, [])
    assert got == pieces


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ tools is none }} {{ documents is none }}", "True True"),
        ("{{ messages[0] | tojson }}", """{"role": "user", "content": "é <b> it's"}"""),
        ("{{ ['é'] | tojson(ensure_ascii=True, indent=1) }}", '[\n "\\u00e9"\n]'),
        ("{{ {'b': 1, 'a': 2} | tojson(sort_keys=True, separators=',:') }}", '{"a":2,"b":1}'),
        ("a{% generation %}{{ messages[0].role }}{% endgeneration %}b", "auserb"),
        ("\u201cquoted\u201d\u00a0\u2028", "\u201cquoted\u201d\u00a0\u2028"),
        (["x", {"name": "default", "template": "y"}], "y"),
    ],
)
def test_a_template_gives_what_transformers_does(template, text, tmp_path):
    folder = folder_of(tmp_path, tokenizer_config={"chat_template": template})
    assert conversation(folder, MESSAGES) == text


def test_a_list_with_no_template_in_it(tmp_path):
    with pytest.raises(InputError, match="has no chat template"):
        conversation(folder_of(tmp_path, tokenizer_config={"chat_template": ["x"]}), MESSAGES)


@pytest.mark.parametrize(
    ("more", "text"), [({}, "<s>old"), ({"added_tokens_decoder": {}}, "<s>new")]
)
def test_special_tokens_come_from_both_files(more, text, tmp_path):
    settings = {"chat_template": "{{ bos_token }}{{ eos_token }}", "bos_token": None}
    folder = folder_of(
        tmp_path,
        tokenizer_config=settings | {"eos_token": "new"} | more,
        special_tokens_map={"bos_token": {"content": "<s>"}, "eos_token": "old"},
    )
    assert conversation(folder, MESSAGES) == text


@pytest.mark.parametrize("weights", ["model.safetensors", "shard.safetensors"])
def test_the_hub_gives_the_files_in_use(weights, tiny, tmp_path, monkeypatch):
    """Beside ``model.safetensors``, the index is stale."""
    hub, cache = tiny.write(tmp_path / "hub", "gpt2"), tmp_path / "cache"
    (hub / "model.safetensors").rename(hub / weights)
    index = {"weight_map": {"wte.weight": "shard.safetensors"}}
    folder_of(hub, special_tokens_map={"bos_token": "<s>"}, **{"model.safetensors.index": index})
    cache.mkdir()

    def download(name, allow_patterns):
        for file in (x for x in hub.iterdir() if x.name in allow_patterns):
            (cache / file.name).write_bytes(file.read_bytes())
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert Folder("someone/something").settings("special_tokens_map.json") == {"bos_token": "<s>"}
    assert "wte.weight" in Folder("someone/something")
    assert "wte.weight" in Folder(hub)
