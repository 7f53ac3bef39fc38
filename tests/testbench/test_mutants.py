"""Each block's bench catches its mutants, but for those that are listed as harmless."""

import pytest

from tpugen.testbench.mutation.run import (
    MUTANTS_PER_BLOCK,
    MUTATED,
    catch,
    harmless_mutants,
    mutants_of,
)


@pytest.mark.regress
@pytest.mark.parametrize("block", MUTATED)
def test_mutants(block, tmp_path, record_property):
    mutants, harmless = mutants_of(block), harmless_mutants().get(block, {})
    assert len(mutants) == MUTANTS_PER_BLOCK and catch(block, None, tmp_path) is None
    survivors = {x.name: x for x in mutants if catch(block, x, tmp_path) is None}
    record_property("caught", len(mutants) - len(survivors))
    missed = [str(mutant) for name, mutant in survivors.items() if name not in harmless]
    assert not missed, "\n".join(["add a test for each, or say why it is harmless:", *missed])
    assert survivors.keys() == harmless.keys(), "harmless.yaml lists a mutant that did not survive"
