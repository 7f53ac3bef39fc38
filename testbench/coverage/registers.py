"""Uses the host's registers in the ways that a driver does not, and checks each answer."""

import random

from tpugen.arch.chip import Chip
from tpugen.arch.errors import MismatchError
from tpugen.arch.registers import (
    COUNTERS,
    REGISTER_ADDRESS_BITS,
    counter_address,
    identity_of,
    register_map,
)
from tpugen.runtime.backends.verilator import VerilatorBackend

_LANES = range(4)


def exercise_registers(chip: Chip, backend: VerilatorBackend, seed: int) -> None:
    """``backend`` has run no program, and is fit for none afterwards."""
    r = random.Random(seed)
    registers = register_map(sparse=bool(chip.sparsecores), ici=bool(chip.links), options=True)
    words = {x.address + 4 * n: (x, n) for x in registers.values() for n in range(x.words)}
    counters = {
        counter_address(name, core) + half
        for name in COUNTERS
        for core in range(chip.cores)
        for half in (0, 4)
    }
    # What each address must read as. Counters and the like are zero until a program has run.
    held = dict.fromkeys(counters, 0)
    for address, (register, word) in words.items():
        if "r" in register.access:
            value = identity_of(chip).get(register.name, register.reset)
            held[address] = value >> 32 * word & 0xFFFF_FFFF

    for address in r.sample(
        range(0, 1 << REGISTER_ADDRESS_BITS, 4), 1 << REGISTER_ADDRESS_BITS - 2
    ):
        register, word = words.get(address, (None, 0))
        writable = register is not None and "w" in register.access
        for lanes in r.sample(range(1 << len(_LANES)), 16 if writable else 1):
            value = r.getrandbits(32)
            if register and register.name == "control":
                value &= ~register.pack(start=1)
            _expect(f"writing {address:#x}", _write(backend, address, value, lanes), writable)
            if register and register.access == "rw":
                mask = sum(0xFF << 8 * lane for lane in _LANES if lanes >> lane & 1)
                mask &= ~register.zeros >> 32 * word
                held[address] = held[address] & ~mask | value & mask
            # The chip ignores the low two bits of an address.
            found = _read(backend, address + r.randrange(4))
            _expect(f"reading {address:#x}", found, held.get(address))
    for address, value in held.items():
        _expect(f"reading {address:#x} at the end", _read(backend, address), value)


def _write(backend: VerilatorBackend, address: int, value: int, lanes: int) -> bool:
    try:
        backend.write_register(address + lanes % 4, value, lanes)
    except MismatchError as error:
        if "refused" not in str(error):
            raise
        return False
    return True


def _read(backend: VerilatorBackend, address: int) -> int | None:
    try:
        return backend.read_register(address)
    except MismatchError as error:
        if "refused" not in str(error):
            raise
        return None


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise MismatchError(f"{what} gave {found}, not {wanted}")
