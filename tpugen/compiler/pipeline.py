"""From a model and its inputs to one program."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, InputError, unknown
from tpugen.arch.faults import Cause
from tpugen.arch.units import format_bytes, round_up
from tpugen.compiler.backend.emit import emit
from tpugen.compiler.backend.fusion import Kernel, fuse
from tpugen.compiler.backend.listing import list_kernels, list_memory, list_program
from tpugen.compiler.backend.memory import MemoryPlan, plan_memory, stored_bytes, with_own_places
from tpugen.compiler.frontends.onnx.files import ModelSpec, load_model
from tpugen.compiler.frontends.onnx.graphs import import_model
from tpugen.compiler.frontends.onnx.inputs import checked_inputs
from tpugen.compiler.frontends.onnx.registry import Options
from tpugen.compiler.ir.graph import Graph, check
from tpugen.compiler.ir.limits import room_for_constants
from tpugen.compiler.ir.operations import Contract
from tpugen.compiler.ir.printer import Printer
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import numpy_type
from tpugen.compiler.ir.value import Node
from tpugen.compiler.passes.accuracy import choose_accuracies
from tpugen.compiler.passes.attention import fuse_attention, store_attention_as_read
from tpugen.compiler.passes.integers import INPUT_LIMIT, Scaling, without_floats
from tpugen.compiler.passes.overflow import OVERFLOWS, Flag, flag_overflows, report_overflows
from tpugen.compiler.passes.precision import narrow_products
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES
from tpugen.kernels.ops.row_products import holds_whole_rows
from tpugen.kernels.program import Program

PRECISIONS = ("default", "highest")
Dump = Callable[[str, Iterable[str]], None]  # takes a stage's name and its lines


@dataclass(frozen=True)
class Compiled:
    """``inputs`` fill the program's buffers. ``outputs`` has each one's buffer, and its true type.

    On a chip without floats, the buffers in ``scalings`` hold integers that stand for floats.
    """

    program: Program
    inputs: Mapping[str, np.ndarray]
    outputs: Mapping[str, tuple[str, np.dtype]]
    scalings: Mapping[str, Scaling]
    flags: list[Flag]

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """A compiled model stops the chip only for an index that is out of range."""
        try:
            yield
        except ChipFault as fault:
            if fault.cause not in (Cause.BREAKPOINT, Cause.BAD_ID):
                raise
            raise InputError(
                "an index that the inputs lead to, such as a token's id, is out of range"
            ) from None

    def results(self, buffers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        report_overflows(self.flags, buffers.get(OVERFLOWS, ()))
        results = {}
        for name, (buffer, dtype) in self.outputs.items():
            array = buffers[buffer]
            if scaling := self.scalings.get(buffer):
                array = np.asarray(array * scaling.scale + scaling.offset)
            results[name] = array.astype(dtype, copy=False)
        return results


def _product_type(chip: Chip, dtype: Any, precision: Any) -> str:
    precision = str(precision or "default").strip().lower()
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    name = str(dtype or "bf16").strip().lower()
    if name not in ("bf16", "fp8_e4m3"):
        raise InputError(
            f"a model's dtype is bf16 or fp8_e4m3, not {dtype!r}; for int8, quantise the model"
        )
    if dtype:
        chip.dtype(name)
    if precision == "highest" and name != "bf16":
        raise InputError(f"the highest precision is made of bf16 passes, not of {name}")
    return "float32" if precision == "highest" else name


class Schedule(NamedTuple):
    """A model as kernels. ``given`` and ``taken`` have the scalings of its inputs and outputs."""

    graph: Graph
    kernels: list[Kernel]
    plan: MemoryPlan
    hbm_bytes: int
    inputs: dict[str, np.ndarray]
    types: dict[str, np.dtype]
    given: dict[str, Scaling]
    taken: dict[str, Scaling]
    flags: list[Flag]


def schedule_model(
    chip: Chip,
    model: ModelSpec,
    inputs: Mapping[str, Any],
    *,
    dtype: str | None = None,
    precision: str | None = None,
    dump: Dump = lambda stage, lines: None,
) -> Schedule:
    """It is for these inputs' shapes, and for the values of those that decide a shape."""
    products = _product_type(chip, dtype, precision)
    proto = load_model(model, most_elements=_room(chip))
    options = Options(chip, exact=products == "float32" and chip.has_floats)
    with room_for_constants(_room(chip)):
        graph, arrays = import_model(proto, partial(checked_inputs, proto, inputs), options)
    dump("imported", Printer(graph).graph())
    types = {name: numpy_type(x.dtype) for name, x in graph.outputs.items()}

    def stage(name: str, new: Graph) -> Graph:
        check(new, graph)
        dump(name, Printer(new).graph())
        return new

    graph = choose_accuracies(rewrite(graph), highest=options.exact, has_floats=chip.has_floats)
    graph, flags = flag_overflows(graph)
    graph, given, taken = stage("merged", rewrite(graph)), {}, {}
    if not chip.has_floats:
        whole, given, taken = without_floats(graph, chip.name)
        graph = stage("integers", whole)
    elif products != "float32":
        graph = stage("attention", fuse_attention(graph, chip))
    graph = stage("precision", narrow_products(graph, products))
    graph = stage("stores", with_own_places(store_attention_as_read(graph)))

    kernels = fuse(graph, partial(_yields_whole_rows, chip))
    dump("kernels", list_kernels(graph, kernels))
    plan = plan_memory(graph, kernels, chip)
    dump("memory", list_memory(graph, plan))
    arrays = {name: arrays[name] for name in graph.inputs}
    return Schedule(
        graph, kernels, plan, _hbm_bytes(graph, plan), arrays, types, given, taken, flags
    )


def compile_model(
    chip: Chip,
    model: ModelSpec,
    inputs: Mapping[str, Any],
    *,
    dtype: str | None = None,
    precision: str | None = None,
    dump: Dump = lambda stage, lines: None,
) -> Compiled:
    schedule = schedule_model(chip, model, inputs, dtype=dtype, precision=precision, dump=dump)
    return emit_model(chip, schedule, dump)


def emit_model(chip: Chip, schedule: Schedule, dump: Dump = lambda stage, lines: None) -> Compiled:
    graph, kernels, plan, needed, arrays, types, given, taken, flags = schedule
    if needed > _room(chip):
        raise InputError(
            f"the model is too big for the chip: its weights and tensors take {needed:,} bytes of "
            f"HBM, and the limit is {format_bytes(_room(chip))}"
        )
    buffers = {name: name for name in graph.outputs}
    for name in graph.outputs.keys() & arrays.keys():  # an input that is an output too
        while buffers[name] in {*arrays, *graph.outputs}:
            buffers[name] += ".out"
    program = emit(chip, graph, kernels, plan, buffers)
    dump("program", list_program(program))

    for name, scaling in given.items():
        steps = np.rint(np.nan_to_num(arrays[name] * np.float32(1 / scaling.scale)))
        arrays[name] = np.asarray(steps.clip(-INPUT_LIMIT, INPUT_LIMIT)).astype(np.int32)
    outputs = {name: (buffer, types[name]) for name, buffer in buffers.items() if name in types}
    scalings = given | {buffers[n]: x for n, x in taken.items()}
    return Compiled(program, arrays, outputs, scalings, flags)


def _yields_whole_rows(chip: Chip, product: Node) -> bool:
    assert isinstance(product.op, Contract)
    (a, b), batch = product.operands, product.op.batch
    plain = not batch and b.rank == 2 and a.is_dense and b.is_dense and a.dtype != "float32"
    return plain and holds_whole_rows(chip, a.dtype, a.size // b.shape[1], *b.shape[::-1])


def _room(chip: Chip) -> int:
    return min(chip.hbm, MAX_TENSOR_BYTES)


def _hbm_bytes(graph: Graph, plan: MemoryPlan) -> int:
    outputs = {x.node for x in graph.outputs.values()}
    lasting = (x for x in graph.nodes if x.size > 1 and (not x.operands or x in outputs))
    return plan.sizes["hbm"] + sum(round_up(stored_bytes(x), PAGE_BYTES) for x in lasting)
