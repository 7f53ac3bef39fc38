import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugen import InputError, load_chip
from tpugen.arch.chip_file import PRESETS, dump_chip
from tpugen.arch.formats import FORMATS

CLEAN = "base: v5e\nsize: 16\nvmem: 16 MiB\naxi:\n  data_width: 64\n"


@pytest.fixture
def load(tmp_path):
    def load(contents, *arguments):
        path = tmp_path / "chip.yaml"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_chip(path, *arguments)

    return load


@pytest.mark.parametrize(
    ("name", "format", "tops"),
    [
        ("v1", "int8", 91.8),
        ("v2", "bf16", 45.9),
        ("v3", "bf16", 123.2),
        ("v4", "bf16", 275.3),
        ("v5e", "bf16", 196.6),
        ("v5p", "bf16", 458.8),
        ("v6e", "bf16", 458.8),
        ("v7", "bf16", 1153.4),
    ],
)
def test_presets_have_the_published_structure(name, format, tops):
    chip = load_chip(name)
    assert 2 * chip.peak_macs(FORMATS[format]) * chip.clock_ghz / 1000 == pytest.approx(
        tops, abs=0.06
    )


@pytest.mark.parametrize(
    ("alias", "name"), [("V5", "v5e"), ("Trillium", "v6e"), ("ironwood", "v7")]
)
def test_aliases(alias, name):
    assert load_chip(alias) == load_chip(name)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("size", [None, 4, 32, 256])
def test_a_resolved_file_reloads_as_the_same_chip(load, name, size):
    chip = load_chip(name, size)
    assert load(dump_chip(chip)) == chip


def test_memories_scale_with_the_square_of_the_final_size(load):
    assert load_chip("v5e", 16).vmem == 2 << 20
    assert load_chip("v1", 16).vmem == 256 << 10
    assert load("base: v5e\nsize: 64", 16) == load_chip("v5e", overrides={"size": 16})
    assert load_chip("v1").axi.ports == 8


def test_explicit_values_never_scale_and_overrides_come_last(load):
    assert load(CLEAN, 4).vmem == 16 << 20
    assert load(CLEAN, None, {"vmem": "1 MiB", "axi.data_width": 32}).vmem == 1 << 20


def test_labels_do_not_change_the_hash():
    chip = load_chip("v1", 4)
    assert load_chip(chip, overrides={"name": "x", "clock_ghz": 2}).config_hash == chip.config_hash
    assert load_chip(chip, overrides={"mxus": 2}).config_hash != chip.config_hash


@pytest.mark.parametrize(
    "contents",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        ("# r\xe9sum\xe9\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("v5e", "V5E").replace("16 MiB", "16MiB").replace("16\n", '"16"\n'),
        CLEAN.replace("16 MiB", "0x100_0000"),
        CLEAN.replace("size: 16", "Size: 016").replace("  ", "\t").replace(" MiB", "\u00a0mib"),
        "---\nbase: \u201cv5\u201d\nsize: 16.0\nvmem: 16777216\naxi.data-width: 0x40\n...\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, contents):
    assert load(contents) == load(CLEAN)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "key: value"),
        ("- v5e", "key: value"),
        ("base: v5e\nsize: [", "line 2"),
        ("base: v9", "unknown base 'v9'"),
        ("base: v5e\nmxu: 2", "unknown key 'mxu'; did you mean 'mxus'"),
        ("base: v5e\naxi:\n  width: 2", "unknown key 'axi.width'"),
        ("base: v5e\naxi: 32", "axi is a section"),
        ("base: v5e\nsize: 8\nsize: 16", "size is given twice"),
        ("base: v5e\nsize: 12", "size must be a power of two from 4 to 256, not '12'"),
        ("base: v5e\nsize: 1024", "from 4 to 256"),
        ("base: v5e\nmxus: yes", "mxus must be a whole number"),
        ("base: v5e\nvmem: 16 MB", "binary units"),
        ("base: v5e\nvmem: 9 TiB", "to 1 GiB"),
        ("base: v5e\nvmem: 4 KiB", "at least 32 KiB at size 128"),
        ("base: v5e\nsize: 4\naxi.data_width: 256", "at most 128"),
        ("base: v5e\nhbm: 8 GiB\naxi.addr_width: 32", "axi.addr_width"),
        ("base: v5e\nformats: {bf16: 2}", "formats.bf16 must be 0 or 1"),
        ("base: v1\nformats: {int8: 0}", "at least one format"),
        ("base: v5e\nlinks: 5", "links must be 0, 4 or 6"),
        ("base: v5e\nlink_width: 8", "link_width must be from 16 to 128 at size 128"),
        ("base: v5e\nmax_pod: 200x200", "max_pod must be a shape such as 16x16"),
        ("version: 2\nwarp_drive: 1", "newer chip file format"),
        ("size: 8", "is missing"),
        ("base: !!python/object/apply:os.getcwd []", "single value"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "not a text file"),
        pytest.param("#" * 70_000, "limit of 64 KiB", id="long"),
        pytest.param("[" * 20_000, "not valid YAML", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(load, contents, message):
    with pytest.raises(InputError, match=message):
        load(contents)


@given(st.sampled_from(["size", "vmem", "cores", "clock_ghz", "name", "axi.addr_width"]), st.text())
def test_no_value_gives_anything_but_a_chip_or_a_message(key, value):
    try:
        assert load_chip("v1", overrides={key: value}).size >= 4
    except InputError as error:
        assert key.split(".")[0] in str(error)
