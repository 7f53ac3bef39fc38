"""Each block's bench catches its mutants, but for those that are listed as harmless."""

import pytest

from tpugen.flow.export import export
from tpugen.testbench.mutation.mutants import Mutant, mutants_in, sample
from tpugen.testbench.mutation.run import ROUNDS, TARGETS, catch, harmless_mutants, mutants_of

SAMPLED = [name for name, target in TARGETS.items() if target.count]


@pytest.mark.regress
@pytest.mark.parametrize("name", SAMPLED)
def test_the_long_bench_passes_with_no_mutant(name, tmp_path):
    assert catch(TARGETS[name], None, tmp_path, ROUNDS) is None


@pytest.mark.regress
@pytest.mark.parametrize("name", SAMPLED)
def test_mutants(name, tmp_path, record_property):
    target = TARGETS[name]
    mutants, harmless = mutants_of(target), harmless_mutants().get(name, {})
    assert len(mutants) == target.count and catch(target, None, tmp_path) is None
    hard = [x for x in mutants if catch(target, x, tmp_path) is None]
    complaints = {x: catch(target, x, tmp_path, ROUNDS) for x in hard}
    survivors = {x.name: x for x, complaint in complaints.items() if complaint is None}
    for mutant in (x for x in hard if complaints[x]):
        record_property("caught_only_by_the_long_bench", f"{mutant}\n{complaints[mutant]}")
    record_property("caught", len(mutants) - len(survivors))
    missed = [str(mutant) for name, mutant in survivors.items() if name not in harmless]
    assert not missed, "\n".join(["add a test for each, or say why it is harmless:", *missed])
    assert survivors.keys() == harmless.keys(), "harmless.yaml lists a mutant that did not survive"


def components(chip, block, modules):
    """A file for each component that has a mutant. Its Verilog starts with its docstring."""
    files = {x.file for kind in mutants_in(chip, block, modules).values() for x in kind}
    texts = {file: (export(chip, block).folder / file).read_text() for file in files}
    return {text.partition("\nmodule ")[0]: file for file, text in texts.items()}


@pytest.mark.regress
@pytest.mark.parametrize("name", ["mxu", "lean_mxu"])
def test_every_component_of_the_chip_is_in_some_target(name):
    mutated = {x for t in TARGETS.values() for x in components(t.chip, t.block, t.modules)}
    whole = components(TARGETS[name].chip, "top", ".*")
    assert len(whole) > 20 and not [file for text, file in whole.items() if text not in mutated]


def test_a_salt_draws_another_sample_and_never_an_earlier_kind():
    kinds = [[Mutant("a.v", 0, f"{kind} {n}", "") for n in range(2)] for kind in range(100)]
    first, second = (sample(kinds, 10, salt=salt, without=()) for salt in "ab")
    assert first != second
    twins = {kind[1].name for kind in kinds if kind[0] in first}
    assert not {*first} & {*sample(kinds, 90, salt="a", without=twins)}
