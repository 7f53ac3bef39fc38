"""The Verilog writer against Amaranth's own simulator, on random designs."""

import operator
import random
import subprocess

import pytest
from amaranth import Array, Cat, ClockDomain, Const, EnableInserter, Module, Mux, Shape, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.sim import Simulator

from tpugen.flow.tools import child_environment, require
from tpugen.flow.verilog import convert_component

BINARY = [
    getattr(operator, name)
    for name in ("add", "sub", "mul", "and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge")
]
UNARY = [
    operator.invert,
    operator.neg,
    abs,
    *map(operator.methodcaller, ("any", "all", "xor", "bool", "as_signed", "as_unsigned")),
]
CYCLES = 40


class RandomDesign(wiring.Component):
    """Nested conditions, and stores to parts of signals, spread over nested modules."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        members = {f"x{n}": wiring.In(self._shape()) for n in range(5)}
        members |= {f"y{n}": wiring.Out(self._shape()) for n in range(8)}
        super().__init__(members)
        self.inputs = [getattr(self, name) for name in members if name[0] == "x"]
        self.outputs = [getattr(self, name) for name in members if name[0] == "y"]

    def elaborate(self, platform):
        r, modules = self._random, [Module() for _ in range(4)]
        registers = [self._signal(reset_less=n % 3 == 0) for n in range(6)]
        known = [*self.inputs, *registers, self._signal()]  # nothing drives the last
        for target in (*(self._signal() for _ in range(5)), *self.outputs):
            self._drive(r.choice(modules), "comb", target, known, 2)
            known.append(target)
        for target in registers:
            self._drive(r.choice(modules), "sync", target, known, 2)
        modules[0].submodules.left = modules[1]
        modules[0].submodules.right = EnableInserter(self.x0[0])(modules[2])
        modules[2].submodules += modules[3]
        return modules[0]

    def _shape(self):
        return Shape(self._random.choice([1, 2, 3, 8, 9, 33, 70]), self._random.random() < 0.4)

    def _constant(self, shape):
        return Const(self._random.getrandbits(shape.width), shape)

    def _signal(self, **options):
        shape, name = self._shape(), self._random.choice(["reg", "x0", "clk", "a.b", "7", "left"])
        return Signal(shape, name=name, init=self._constant(shape).value, **options)

    def _part(self, value):
        start = self._random.randrange(len(value))
        return value[start : self._random.randint(start + 1, len(value))]

    def _value(self, known, depth):
        r = self._random
        if depth == 0:
            return r.choice(known) if r.random() < 0.85 else self._constant(self._shape())
        a, b, c = (self._value(known, r.randrange(depth)) for _ in range(3))
        small = self._part(b)[:4]
        plain = r.choice([a[:], r.choice(known)])  # the simulator misreads past the end of ~x
        return r.choice(
            [
                *[lambda: r.choice(BINARY)(a, b)] * 4,
                *[lambda: r.choice(UNARY)(a)] * 2,
                lambda: r.choice([operator.lshift, operator.rshift])(a, r.choice([small, 3])),
                lambda: Mux(r.choice([small, small[0], ~small[0]]), a, c),
                lambda: Cat(self._part(a), b, small.replicate(2)),
                lambda: self._part(a),
                lambda: r.choice([plain.bit_select, plain.word_select])(small, r.randint(1, 9)),
                lambda: Array([a, c, b][: r.randint(1, 3)])[small[:2]].as_value(),
                lambda: small.matches(self._pattern(len(small)), self._pattern(len(small))),
            ]
        )()

    def _pattern(self, width):
        return "".join(self._random.choices("01-", k=width))

    def _drive(self, m, domain, target, known, depth):
        r = self._random
        for _ in range(r.randint(1, 2)):
            test = self._part(self._value(known, 1))[:3]
            blocks = r.choice(["store", "if", "switch"]) if depth else "store"
            if blocks == "store":
                m.d[domain] += r.choice([target, self._part(target)]).eq(self._value(known, 3))
            elif blocks == "if":
                arms = [m.If(test), m.Elif(r.choice(known)[0]), m.Else()]
                for arm in arms[: r.randint(1, 3)]:
                    with arm:
                        self._drive(m, domain, target, known, depth - 1)
            else:
                with m.Switch(test):
                    for case in range(r.randint(1, 3)):
                        with m.Default() if case == 2 else m.Case(self._pattern(len(test))):
                            if r.random() < 0.8:
                                self._drive(m, domain, target, known, depth - 1)


def in_amaranth(design, stimulus):
    top, reset, seen = Module(), Signal(), []
    top.domains.sync = domain = ClockDomain()
    top.submodules.design = design
    top.d.comb += domain.rst.eq(reset)

    async def drive(context):
        for resets, bits in stimulus:
            context.set(Cat(*design.inputs, reset), bits | resets << len(Cat(design.inputs)))
            seen.append(context.get(Cat(design.outputs)))
            await context.tick()

    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(drive)
    simulator.run()
    return seen


def in_icarus(design, stimulus, folder):
    modules = convert_component(design, "design", "random")
    signals = [*design.inputs, *design.outputs]
    inputs, outputs = (
        "{" + ", ".join(x.name for x in side[::-1]) + "}"
        for side in (design.inputs, design.outputs)
    )
    steps = [
        f'rst = {resets}; {inputs} = 400\'h{bits:x}; #1 $display("%b", {outputs}); '
        "clk = 1; #1 clk = 0;"
        for resets, bits in stimulus
    ]
    harness = [
        "module harness; reg clk = 0, rst;",
        *(f"{'reg' if x.name[0] == 'x' else 'wire'} [{len(x) - 1}:0] {x.name};" for x in signals),
        f"random_design dut(clk, rst, {', '.join(x.name for x in signals)});",
        *("initial begin", *steps, "end endmodule"),
    ]
    (folder / "all.v").write_text("\n".join([*modules.values(), *harness]))
    iverilog = require("iverilog")
    options = {"cwd": folder, "env": child_environment(iverilog), "check": True, "text": True}
    subprocess.run([iverilog.path, "-g2005", "all.v"], **options)
    run = subprocess.run([iverilog.path.with_name("vvp"), "a.out"], capture_output=True, **options)
    return [int(line, 2) for line in run.stdout.split()]


@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.regress)])
def test_random_designs_behave_as_in_amaranth(count, seed, tmp_path):
    for number in range(1000 * seed, 1000 * seed + count):
        r, (first, second) = random.Random(number), (RandomDesign(number) for _ in range(2))
        width = len(Cat(first.inputs))
        stimulus = [(int(r.random() < 0.1), r.getrandbits(width)) for _ in range(CYCLES)]
        assert in_icarus(first, stimulus, tmp_path) == in_amaranth(second, stimulus), number


class Unsupported(wiring.Component):
    x: wiring.In(4)
    y: wiring.Out(4)

    def __init__(self, build):
        self._build = build
        super().__init__()

    def elaborate(self, platform):
        self._build(m := Module(), self.x, self.y)
        return m


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x, y: m.d.comb.__iadd__(y.eq(x // 3)),
        lambda m, x, y: m.d.comb.__iadd__(y.bit_select(x, 1).eq(1)),
        lambda m, x, y: m.submodules.__iadd__(Memory(shape=4, depth=4, init=[])),
    ],
)
def test_what_it_cannot_write_is_refused(build):
    with pytest.raises(NotImplementedError, match="cannot export"):
        convert_component(Unsupported(build), "design", "odd")
