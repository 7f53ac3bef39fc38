"""Commands that must fault, with operands that no command that ends well could have."""

from dataclasses import replace

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    ADDRESSES,
    K_BITS,
    Operand,
    Queue,
)
from tpugen.arch.packed import PACKED_TYPES
from tpugen.arch.sparse import (
    COUNT_BITS,
    PARTITIONED,
    PARTITIONED_BITS,
    STRIDE_BITS,
    Combiner,
)
from tpugen.arch.vector import (
    EXTENT_BITS,
    Bundle,
    Packing,
    Source,
    Transfer,
)
from tpugen.arch.widths import commands_of
from tpugen.testbench.programs.script import (
    DESTINATION,
    HBM,
    SOURCE,
    VMEM,
    ExtremeProgram,
    Operands,
    Script,
    sparse_operands,
)


def refused_program(chip: Chip, seed: int) -> ExtremeProgram:
    """Its last command has operands of any size, and faults before it has done much."""
    writer = _Writer(chip, seed)
    writer.refused()
    return writer.finish()


class _Writer(Script):
    def refused(self) -> None:
        """Most operands pass the dispatcher, but an early address is outside its memory."""
        chip, r = self._chip, self.random
        command = r.choice([x for x in commands_of(chip) if x.operands and x.name != "notify"])
        operands, types = {x: self._sized(32) for x in command.operands}, list[str]()

        def past(space: Space) -> int:
            end = 1 << 40 if space is Space.HBM else Space(space + 1).base
            return r.randrange(space.base + chip.capacity(space), end, 32)

        if command.destinations:
            sides = [(SOURCE, command.sources), (DESTINATION, command.destinations)]
            goes_down = r.random() < 0.3
            for names, spaces in (side for side in sides if side[1]):
                space = r.choice([*spaces, spaces[-1], spaces[-1]])
                start = space.base + r.randrange(64) if goes_down else past(space)
                operands[names[1]], operands[names[0]] = divmod(start, 1 << 32)
                operands |= {names[2]: -64 - self._sized(29)} if goes_down else {}
            if goes_down:  # so that its second run is below the start of its memory
                operands |= {Operand.LENGTH: self._sized(5), Operand.COUNT0: 3 + self._sized(31)}
        elif command.queue is Queue.SPARSE:
            operands = self._refused_by_sparsecores(command.name)
        elif command.queue is Queue.VECTOR:
            loads = [
                Transfer(
                    Packing.WORD,
                    r.randrange(len(ADDRESSES)),
                    0,
                    *r.choices(range(0, 1 << 16, 4), k=2),
                )
                for _ in range(3)
            ]
            bundle = Bundle(1, 1, 1, load0=loads[0], load1=loads[1], store=loads[2])
            bundle = replace(bundle, c=r.choice([Source.ZERO, Source.ZERO, max(Source) + 1]))
            routine = r.choice([past(Space.RMEM), *[self._routine([bundle])] * 3])
            operands |= {x: self._outside_vmem() for x in ADDRESSES} | {Operand.ROUTINE: routine}
            operands |= {Operand.M: self._sized(EXTENT_BITS), Operand.LANES: 0}
            operands[Operand.N] = self._sized(EXTENT_BITS) * chip.size
        else:
            operands = {x: r.getrandbits(32) & -chip.row_bytes for x in command.operands}
            operands |= {
                x: self._outside_vmem() for x in (Operand.SRC, Operand.WEIGHTS, Operand.DST)
            }
            operands |= {Operand.ACC: 0, Operand.M: r.randint(1, chip.bank_rows), Operand.N: 2}
            operands |= {
                Operand.K: self._sized(K_BITS),
                Operand.BATCH: r.choice([1, chip.mxu_ports]),
            }
            operands[Operand.LENGTH] = 2 * self._sized(K_BITS - 1)
            types = [r.choice(chip.dtypes).name] * len(command.type_fields)
            types = [r.choice(list(PACKED_TYPES))] if command.packed else types
        if r.random() < 0.15:  # which the dispatcher itself is likely to refuse
            extents = (Operand.M, Operand.N, Operand.K, Operand.ACC, Operand.LANES, Operand.BATCH)
            spoilt = [x for x in (*extents, Operand.DST_HI) if x in command.operands]
            operands[r.choice(spoilt)] = r.getrandbits(32)
        self._issue(command.name, operands, types)

    def _refused_by_sparsecores(self, name: str) -> Operands:
        """The table is out of reach, and so are the ids, offsets and weights, below HBM."""
        r, vector = self.random, self._chip.sparse.vector_bytes
        roles = {
            x: r.randrange(HBM + self._chip.hbm, 1 << r.choice([40, 40, 40, 64]), vector)
            for x in ("table", "values", "squares")
        }
        roles |= {
            x: r.randrange(0, 1 << STRIDE_BITS, vector) for x in ("table_stride", "value_stride")
        }
        roles |= {x: r.randrange(0, HBM, 16) for x in ("ids", "offsets", "weights")}
        roles |= {
            "rows": r.randrange(1 << 30, 1 << 31),
            "columns": 1,
            "options": r.choice(list(Combiner)),
        }
        roles |= {"bags": self._sized(COUNT_BITS), "count": self._sized(COUNT_BITS), "pinned": 1}
        if name == "embed.update" and r.random() < 0.5:
            roles |= {"count": self._sized(PARTITIONED_BITS), "pinned": r.getrandbits(31)}
            roles |= {"options": roles["options"] + PARTITIONED, "pinned_at": 1}
        return sparse_operands(roles)

    def _outside_vmem(self) -> int:
        chip = self._chip
        return VMEM + self.random.randrange(chip.vmem, 1 << 32, chip.row_bytes)
