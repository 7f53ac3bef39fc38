from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from tpugen.arch.commands import Queue
from tpugen.arch.faults import Unit
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, decode
from tpugen.arch.registers import COUNTERS, REGISTER_ADDRESS_BITS, counter_address, register_map


def test_no_word_matches_two_instructions():
    for a, b in combinations(INSTRUCTIONS.values(), 2):
        assert (a.match ^ b.match) & a.mask & b.mask, (a.name, b.name)


@given(st.sampled_from(list(INSTRUCTIONS.values())), st.randoms())
def test_decode_undoes_encode(instruction, random):
    values = {
        name: random.choice(list(FIELDS[name].names.values()) or FIELDS[name].values)
        for name in instruction.fields
    }
    assert decode(instruction.encode(**values)) == (instruction, values)


def test_registers_and_the_counters_of_eight_cores_do_not_overlap():
    registers = register_map(sparse=True, ici=True, options=True).values()
    words = [r.address + 4 * word for r in registers for word in range(r.words)]
    words += [counter_address(n, core) + at for n in COUNTERS for core in range(8) for at in (0, 4)]
    assert len(set(words)) == len(words)
    assert max(words) < 1 << REGISTER_ADDRESS_BITS


def test_a_queue_and_its_unit_share_a_number():
    assert all(Unit[queue.name] == queue for queue in Queue if queue is not Queue.SIGNAL)
