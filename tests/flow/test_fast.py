"""The netlist compiler against Icarus, on grids of random cells."""

import ctypes
import random
import subprocess

import pytest

from tpugen import ToolError
from tpugen.flow.fast import headers
from tpugen.flow.fast.cells import RULES
from tpugen.flow.fast.loop import write_loop
from tpugen.flow.fast.machine import build_machine
from tpugen.flow.fast.netlist import read_netlist
from tpugen.flow.tools import child_environment, cxx, require
from tpugen.flow.verilator import host_flags
from tpugen.flow.verilog.library import GridPlan
from tpugen.rtl.common.grid import Wiring

JOINS = Wiring(across=(("left", "right"),), down=(("up", "down"),), broadcast=("enable", "mode"))
WIDTHS = [1, 1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 48, 64, 70]
BINARY = "+ - * & | ^ ~^ == != < <= > >= && || << <<< >> >>>".split()  # noqa: SIM905
UNARY = ["~", "-", "!", "&", "|", "^", "~^"]
CYCLES = 30


class RandomCell:
    """Verilog with every kind of operator, on widths to either side of a word's."""

    def __init__(self, seed, shape=None):
        r = self._random = random.Random(seed)
        rows, columns = shape or (r.randint(1, 3), r.choice([1, 3, 8, 9, 17]))
        self.plan = GridPlan(f"grid{seed}", f"cell{seed}", rows, columns, JOINS)
        across, down, mode = r.choices(WIDTHS, k=3)
        self.inputs = {"rst": 1, "enable": 1, "mode": mode, "left": across, "up": down}
        self.outputs = {"right": across, "down": down}
        self._known = dict(self.inputs)
        lines = [f"input [{width - 1}:0] {name};" for name, width in self.inputs.items()]
        lines += [f"output [{width - 1}:0] {name};" for name, width in self.outputs.items()]
        registers = {f"r{n}": r.choice(WIDTHS) for n in range(4)} | {"a": across, "b": down}
        for name, width in registers.items():
            lines += [f"reg [{width - 1}:0] {name} = {self._constant(width)};"]
        self._known |= registers
        # Outputs that are more than a register, as well as ones that are no more.
        lines += [f"assign right = a ^ {r.choice(['0', 'r0 ^ r1'])};"]
        lines += [f"assign down = b + {r.choice(['0', 'r2 + r3'])};"]
        for n in range(10):
            lines += self._wire(f"w{n}", r.choice(WIDTHS))
        gate = r.choice(["if (enable)", "if (enable)", "if (enable | rst)", ""])
        for n, (name, width) in enumerate(registers.items()):
            value = f"({self._value(2)}) ^ w{2 * n % 10} ^ (w{(2 * n + 1) % 10} >> {n % 2})"
            value += {"a": " ^ left", "b": " ^ up"}.get(name, "")  # so that neighbours matter
            value = r.choice([value, f"rst ? {self._constant(width)} : {value}"])
            lines += [f"always @(posedge clk) {gate} {name} <= {value};"]
        ports = ", ".join(["clk", *self.inputs, *self.outputs])
        self.text = "\n".join([f"module cell{seed}({ports}); input clk;", *lines, "endmodule\n"])

    def width(self, port):
        counts = dict.fromkeys(("left", "right"), self.plan.rows)
        counts |= dict.fromkeys(("up", "down"), self.plan.columns)
        return (self.inputs | self.outputs)[port] * counts.get(port, 1)

    def _constant(self, width):
        r = self._random
        return f"{width}'d{r.choice([0, 1, (1 << width) - 1, r.getrandbits(width)])}"

    def _part(self, most=99):
        name, width = self._random.choice(list(self._known.items()))
        low = self._random.randrange(width)
        return f"{name}[{self._random.randint(low, min(width, low + most) - 1)}:{low}]"

    def _value(self, depth):
        r = self._random
        if depth == 0:
            whole = r.choice(list(self._known))
            return r.choice([whole, whole, self._part(), self._constant(r.choice(WIDTHS))])
        a, b = (self._value(r.randrange(depth)) for _ in range(2))
        op = r.choice(BINARY)
        b = r.choice([self._part(7), self._part(7), b]) if op[:2] in ("<<", ">>") else b
        return r.choice(
            [
                *[f"({a} {op} {b})"] * 3,
                *[f"($signed({a}) {op} $signed({b}))"] * 2,
                f"({r.choice(UNARY)}{r.choice([a, f'$signed({a})'])})",
                f"({self._part(2)} ? {a} : {b})",
                f"{{{self._part()}, {{{r.randint(1, 9)}{{{self._part(2)}}}}}, {self._part()}}}",
            ]
        )

    def _wire(self, name, width):
        r, declared = self._random, f"[{width - 1}:0] {name}"
        kind = r.choice(["plain"] * 6 + ["cases", "table"])
        if kind == "plain":
            lines = [f"wire {declared} = {self._value(2)};"]
        else:
            count = 16 if kind == "table" else 4
            values = [
                f"{width}'d{r.getrandbits(width)}" if kind == "table" else self._value(1)
                for _ in range(count)
            ]
            arms = [f"4'd{n}: {name} = {value};" for n, value in enumerate(values[1:])]
            lines = [f"wire [3:0] {name}_case = {self._part(4)} ^ left ^ mode;", f"reg {declared};"]
            lines += [f"always @* case ({name}_case)", *arms, f"default: {name} = {values[0]};"]
            lines += ["endcase"]
        self._known[name] = width
        return lines

    def stimulus(self):
        r = self._random

        def bits(width):  # sparse and dense values reach carries and equalities
            x, y = r.getrandbits(width), r.getrandbits(width) & r.getrandbits(width)
            return r.choice([x, x, x & y, x | y, 0, (1 << width) - 1])

        flags = ({"rst": r.random() < 0.1, "enable": r.random() < 0.8} for _ in range(CYCLES))
        return [{x: int(now.get(x, bits(self.width(x)))) for x in self.inputs} for now in flags]


def in_icarus(cell, stimulus, folder):
    """The grid is wired here, so that the compiler's idea of it is checked too."""
    plan, a, d = cell.plan, cell.inputs["left"], cell.inputs["up"]
    lines = [cell.text, "module harness; reg clk = 0;"]
    lines += [f"reg [{cell.width(x) - 1}:0] {x};" for x in cell.inputs]
    lines += [f"wire [{cell.width(x) - 1}:0] {x};" for x in cell.outputs]
    for i in range(plan.rows):
        for j in range(plan.columns):
            left = f"a{i}_{j - 1}" if j else f"left[{i * a} +: {a}]"
            up = f"d{i - 1}_{j}" if i else f"up[{j * d} +: {d}]"
            lines += [f"wire [{a - 1}:0] a{i}_{j}; wire [{d - 1}:0] d{i}_{j};"]
            ports = f"clk, rst, enable, mode, {left}, {up}, a{i}_{j}, d{i}_{j}"
            lines += [f"{plan.cell} c{i}_{j}({ports});"]
        lines += [f"assign right[{i * a} +: {a}] = a{i}_{plan.columns - 1};"]
    lines += [f"assign down[{j * d} +: {d}] = d{plan.rows - 1}_{j};" for j in range(plan.columns)]
    lines += ["initial begin #1"]
    for now in stimulus:
        lines += [f"{x} = {cell.width(x)}'h{value:x};" for x, value in now.items()]
        lines += ['#1 $display("%h %h", right, down); clk = 1; #1 clk = 0;']
    (folder / "all.v").write_text("\n".join([*lines, "end endmodule"]))
    iverilog = require("iverilog")
    options = {"cwd": folder, "env": child_environment(iverilog), "check": True, "text": True}
    subprocess.run([iverilog.path, "-g2005", "all.v"], **options)
    run = subprocess.run([iverilog.path.with_name("vvp"), "a.out"], capture_output=True, **options)
    return [[int(x, 16) for x in line.split()] for line in run.stdout.splitlines()]


def netlist_of(name, text):
    return read_netlist(name, {"cell.v": text.encode()})


def compile_loops(cells, folder, flags):
    """One library with a loop for each cell, and each one's machine."""
    machines = [build_machine(netlist_of(x.plan.cell, x.text), JOINS.broadcast) for x in cells]
    loops = [
        write_loop(x.plan, machine).replace("Cell", f"Cell{n}")
        for n, (x, machine) in enumerate(zip(cells, machines, strict=True))
    ]
    for name, contents in (headers() | {"all.cpp": "".join(loops).encode()}).items():
        (folder / name).write_bytes(contents)
    compiler, env = cxx()
    command = [*compiler, "-O1", "-shared", "-fPIC", *flags, "all.cpp", "-o", "all.so"]
    subprocess.check_call(command, cwd=folder, env=env)
    return ctypes.CDLL(str(folder / "all.so")), machines


def in_the_loop(cell, stimulus, library, machine):
    def port(name, value=0):
        size = 4 * -(-cell.width(name) // 32)
        return ctypes.create_string_buffer(value.to_bytes(size, "little"), size)

    start, step, close = (library[f"{cell.plan.module}_{x}"] for x in ("open", "step", "close"))
    start.restype, outputs, seen = ctypes.c_void_p, [port(x) for x in cell.outputs], []
    grid = ctypes.c_void_p(start(*outputs))
    for now in stimulus:
        seen.append([int.from_bytes(x.raw, "little") for x in outputs])
        if now.get(machine.gate, 1):
            step(grid, *(port(*x) for x in now.items()), *outputs)
    close(grid)
    return seen


@pytest.mark.parametrize(
    ("count", "vectors"),
    [
        (30, "host"),
        (6, "baseline"),
        pytest.param(400, "host", marks=pytest.mark.regress),
    ],
)
def test_random_cells_behave_as_in_icarus(count, vectors, seed, tmp_path):
    cells = [RandomCell(1000 * seed + number) for number in range(count)]
    library, machines = compile_loops(cells, tmp_path, host_flags() * (vectors == "host"))
    for cell, machine in zip(cells, machines, strict=True):
        stimulus = cell.stimulus()
        expected = in_icarus(cell, stimulus, tmp_path)
        assert in_the_loop(cell, stimulus, library, machine) == expected, cell.text


def test_random_cells_use_every_rule():
    cells = [RandomCell(1000 + number) for number in range(30)]
    used = set().union(*(netlist_of(x.plan.cell, x.text).gate_types for x in cells))
    assert used == set(RULES)


def test_threads_change_nothing(seed, tmp_path, monkeypatch):
    cell = RandomCell(seed, shape=(25, 1024))
    library, (machine,) = compile_loops([cell], tmp_path, host_flags())
    stimulus, seen = cell.stimulus() * 40, []
    for threads in "123":
        monkeypatch.setenv("TPUGEN_THREADS", threads)
        seen.append(in_the_loop(cell, stimulus, library, machine))
    assert seen[0] == seen[1] == seen[2]
    assert len({tuple(x) for x in seen[0]}) > 1


def machine_of(body):
    ports = "input clk, input enable, input [3:0] x, output reg [3:0] y"
    return build_machine(netlist_of("odd", f"module odd({ports}); {body} endmodule"), ["enable"])


def test_a_grid_is_skipped_only_if_its_enable_stops_every_register():
    assert machine_of("always @(posedge clk) if (enable) y <= y + x;").gate == "enable"
    assert machine_of("always @(posedge clk) if (enable) y <= x; else y[0] <= 0;").gate is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("always @(posedge clk) y <= y / x;", r"unknown type \$div"),
        ("always @* if (enable) y = x;", r"unknown type \$dlatch"),
        ("always @(posedge clk, posedge enable) if (enable) y <= 0; else y <= x;", r"type \$adff"),
        ("always @(negedge clk) y <= x;", "rising edge"),
        ("always @* y = ~x;", "output y follows an input"),
        ("wire [3:0] z = z + x; always @(posedge clk) y <= z;", "combinational loop"),
        ("reg [3:0] m[0:15]; always @(posedge clk) begin m[x] <= y + 1; y <= m[y]; end", "a table"),
    ],
)
def test_what_it_cannot_compile_is_refused_by_name(body, reason):
    with pytest.raises(ToolError, match=f"cannot compile odd: .*{reason}"):
        machine_of(body)
