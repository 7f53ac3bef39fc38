"""Random sends between all the cores of a pod, as fast as they can issue them."""

from dataclasses import dataclass, replace

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.topology import UNPLUGGED, Topology
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Program

_SOURCE_BYTES = 4096
_OPERANDS = ("length", "dst_hi", "dst", "src", "count0", "src_stride0", "dst_stride0")


@dataclass(frozen=True)
class Traffic:
    """``landed`` has each chip's output of that name: what came to each core's VMEM, and HBM."""

    program: Program
    inputs: list[dict[str, np.ndarray]]
    landed: np.ndarray


def random_traffic(chip: Chip, topology: Topology, seed: int, sends: int, longest: int) -> Traffic:
    """Every core sends ``sends`` times: up to ``longest`` bytes, in one run or three, or none.

    Most go to any chip by the tables, and some over a link of their choice. They land end to end.
    """
    random, cores = np.random.default_rng(seed), (topology.chips, chip.cores)
    sources = random.integers(0, 256, (*cores, _SOURCE_BYTES), np.uint8)
    counts = np.zeros((*cores, INBOXES), int)
    contents = {target: bytearray() for target in np.ndindex(*cores, 2)}
    drafts = []
    for here, core, _ in np.ndindex(*cores, sends):
        named = there = int(random.integers(topology.chips))
        links = np.flatnonzero(topology.neighbours[here] != UNPLUGGED)
        if len(links) and random.random() < 0.15:
            named = NEIGHBOUR + (link := int(random.choice(links)))
            there = int(topology.neighbours[here, link])
        to, inbox, in_hbm = random.integers((chip.cores, INBOXES, 2)).tolist()
        runs = random.choice([1, 1, 1, 3])
        length = random.choice([0, 1, *random.integers(1, longest // runs + 1, 6)])
        start, stride = random.integers(0, (_SOURCE_BYTES - length) // runs + 1, 2)
        peer = {"chip": named, "core": to, "inbox": inbox}
        high = sum(peer[name] << at for name, (at, _) in REMOTE_FIELDS.items())
        held = contents[there, to, in_hbm]
        operands = [length, high, len(held), Space.VMEM.base + start, runs, stride, length]
        drafts.append((to, in_hbm, operands))
        counts[there, to, inbox] += 1
        for run in range(runs):
            held += sources[here, core, start + run * stride :][:length].tobytes()

    room = max(map(len, contents.values())) + 1
    program = _program(chip, sends, room)
    for to, in_hbm, operands in drafts:
        hbm = program.buffers["landed"].address + (2 * to + 1) * room
        operands[_OPERANDS.index("dst")] += hbm if in_hbm else Space.VMEM.base + _SOURCE_BYTES
    in_vmem = [len(held) for (*_, in_hbm), held in contents.items() if not in_hbm]
    parts = (counts, in_vmem, [operands for *_, operands in drafts])
    scripts = np.concatenate([np.reshape(part, (*cores, -1)) for part in parts], axis=-1)
    padded = b"".join(held.ljust(room, b"\0") for held in contents.values())
    landed = np.frombuffer(padded, np.uint8).reshape(*cores, 2, room)
    inputs = [
        {"script": script, "source": source, "landed": np.zeros_like(landed[0])}
        for script, source in zip(scripts, sources, strict=True)
    ]
    return Traffic(program, inputs, landed)


def _program(chip: Chip, sends: int, room: int) -> Program:
    """A core's script has a count for each inbox, the bytes that VMEM gets, and then its sends."""
    first, words = 4 * (INBOXES + 1), INBOXES + 1 + sends * len(_OPERANDS)

    def own(operand: str, buffer: str, size: int) -> list[str]:
        steps = [f"li t0, {size}", "mul t1, s0, t0", f"li t2, {buffer}", "add t1, t1, t2"]
        return [*steps, f"set {operand}, t1", "set length, t0"]

    lines = [
        f".input script, uint32, {chip.cores}, {words}",
        f".input source, uint8, {chip.cores}, {_SOURCE_BYTES}",
        f".input landed, uint8, {chip.cores}, 2, {room}",
        *("coreid s0", "li s1, SMEM", "li s2, VMEM"),
        *(*own("src", "script", 4 * words), "set dst, s1", "load zero"),
        *(*own("src", "source", _SOURCE_BYTES), "set dst, s2", "load t0", "sync load, t0"),
        *(f"addi s2, s1, {first}", f"li s3, SMEM + {4 * words}", "next:"),
        *(f"lw a{n}, {4 * n}(s2)\nset {name}, a{n}" for n, name in enumerate(_OPERANDS)),
        *("beqz a0, empty", "send zero", "j sent", "empty: notify zero"),
        *(f"sent: addi s2, s2, {4 * len(_OPERANDS)}", "bne s2, s3, next"),
        *(f"lw t0, {4 * n}(s1)\nsync inbox{n}, t0" for n in range(INBOXES)),
        *(*own("dst", "landed", 2 * room), f"li t0, VMEM + {_SOURCE_BYTES}", "set src, t0"),
        *(
            f"lw t0, {4 * INBOXES}(s1)",
            "beqz t0, end",
            "set length, t0",
            "store zero",
            "end: ecall",
        ),
    ]
    program = assemble("\n".join(lines))
    landed = replace(program.buffers["landed"], role="state")
    return replace(program, buffers={**program.buffers, "landed": landed})
