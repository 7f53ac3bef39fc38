"""From a model and its inputs to one program."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, InputError, unknown
from tpugen.arch.faults import Cause
from tpugen.arch.units import format_bytes, round_up
from tpugen.compiler.checker import check
from tpugen.compiler.emit import emit
from tpugen.compiler.fusion import fuse
from tpugen.compiler.importer.files import ModelSpec, load_model
from tpugen.compiler.importer.graphs import import_model
from tpugen.compiler.importer.inputs import checked_inputs
from tpugen.compiler.importer.registry import Options
from tpugen.compiler.ir import Graph, Node, numpy_type
from tpugen.compiler.listing import Listing, list_program
from tpugen.compiler.memory import Plan, plan_memory, stored_bytes, with_own_places
from tpugen.compiler.passes.attention import fuse_attention, store_attention_as_read
from tpugen.compiler.passes.integers import INPUT_LIMIT, Scaling, without_floats
from tpugen.compiler.passes.precision import narrow_products
from tpugen.compiler.passes.rewrite import rewrite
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


def compile_model(
    chip: Chip,
    model: ModelSpec,
    inputs: Mapping[str, Any],
    *,
    dtype: str | None = None,
    precision: str | None = None,
    dump: Dump = lambda stage, lines: None,
) -> Compiled:
    """The program is for these inputs' shapes, and for the values of those that decide a shape."""
    products, room = _product_type(chip, dtype, precision), min(chip.hbm, MAX_TENSOR_BYTES)
    proto = load_model(model, most_elements=room)
    options = Options(chip, exact=products == "float32" and chip.has_floats)
    graph, arrays = import_model(proto, partial(checked_inputs, proto, inputs), options)
    dump("imported", Listing(graph).graph())
    types = {name: numpy_type(x.dtype) for name, x in graph.outputs.items()}

    def stage(name: str, new: Graph) -> Graph:
        check(new, graph)
        dump(name, Listing(new).graph())
        return new

    graph, given, taken = stage("merged", rewrite(graph)), {}, {}
    if not chip.has_floats:
        whole, given, taken = without_floats(graph, chip.name)
        graph = stage("integers", whole)
    elif products != "float32":
        graph = stage("attention", fuse_attention(graph, chip))
    graph = stage("precision", narrow_products(graph, products))
    graph = stage("stores", with_own_places(store_attention_as_read(graph)))

    kernels = fuse(graph, partial(_yields_whole_rows, chip))
    dump("kernels", Listing(graph).kernels(kernels))
    plan = plan_memory(graph, kernels, chip)
    dump("memory", Listing(graph).memory(plan))
    _check_room(graph, plan, room)
    arrays = {node.detail: arrays[node.detail] for node in graph.nodes if node.op == "input"}
    buffers = {name: name + ".out" * (name in arrays) for name in graph.outputs}
    program = emit(chip, graph, kernels, plan, buffers)
    dump("program", list_program(program))

    for name, scaling in given.items():
        steps = np.rint(np.nan_to_num(arrays[name] * np.float32(1 / scaling.scale)))
        arrays[name] = np.asarray(steps.clip(-INPUT_LIMIT, INPUT_LIMIT)).astype(np.int32)
    outputs = {name: (buffer, types[name]) for name, buffer in buffers.items()}
    return Compiled(program, arrays, outputs, given | {buffers[n]: x for n, x in taken.items()})


def _yields_whole_rows(chip: Chip, product: Node) -> bool:
    (a, b), (batch, rows) = product.operands, product.detail
    plain = not batch and b.rank == 2 and a.is_dense and b.is_dense and a.dtype != "float32"
    return plain and holds_whole_rows(chip, a.dtype, a.size // b.shape[1], *b.shape[::-1])


def _check_room(graph: Graph, plan: Plan, room: int) -> None:
    outputs = {x.node for x in graph.outputs.values()}
    lasting = (node for node in graph.nodes if not node.operands or node in outputs)
    pages = (round_up(stored_bytes(x), PAGE_BYTES) for x in lasting if x.size > 1)
    if (needed := plan.sizes["hbm"] + sum(pages)) > room:
        raise InputError(
            f"the model is too big for the chip: its weights and tensors take {needed:,} bytes of "
            f"HBM, and the limit is {format_bytes(room)}"
        )
