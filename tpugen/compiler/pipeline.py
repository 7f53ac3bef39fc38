"""From a model and its inputs to one program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.arch.units import format_bytes, round_up
from tpugen.compiler.backend.cycles import outlasts_mxus, rough_cycles
from tpugen.compiler.backend.emit import Crowded, emit
from tpugen.compiler.backend.fusion import Kernel, Limits, fuse
from tpugen.compiler.backend.listing import list_kernels, list_memory, list_program
from tpugen.compiler.backend.memory import MemoryPlan, plan_memory, stored_bytes
from tpugen.compiler.backend.order import in_order, links_of, needs_of
from tpugen.compiler.backend.overlap import waits_for_links
from tpugen.compiler.backend.places import with_own_places
from tpugen.compiler.backend.room import spare_vmem, yields_whole_rows
from tpugen.compiler.frontends.onnx.files import ModelSpec
from tpugen.compiler.frontends.sources import Opened, open_model
from tpugen.compiler.interface import Compiled, Imported, Interface, Port
from tpugen.compiler.ir.graph import Graph, check
from tpugen.compiler.ir.limits import room_for_constants
from tpugen.compiler.ir.operations import Collective, Custom, Loop
from tpugen.compiler.ir.printer import Printer
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import type_name
from tpugen.compiler.passes.accuracy import choose_accuracies
from tpugen.compiler.passes.attention import fuse_attention
from tpugen.compiler.passes.collectives import merge_small, pipeline_with_products
from tpugen.compiler.passes.folds import stage_folds
from tpugen.compiler.passes.held_types import in_held_types
from tpugen.compiler.passes.idioms import shorten_gelus, shorten_rotations
from tpugen.compiler.passes.integers import without_floats
from tpugen.compiler.passes.layout import isolate_transposes, store_attention_as_read
from tpugen.compiler.passes.loops import prune_loops, read_items_in_place
from tpugen.compiler.passes.overflow import flag_overflows
from tpugen.compiler.passes.patches import gather_patches
from tpugen.compiler.passes.pools import separate_pools
from tpugen.compiler.passes.precision import narrow_products, skip_roundings
from tpugen.compiler.passes.sparse import use_sparsecores
from tpugen.kernels.lang.flights import room_for_flights
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES

PRECISIONS = ("default", "highest")
Dump = Callable[[str, Iterable[str]], None]  # takes a stage's name and its lines
FrontEnd = Callable[[bool], Imported]  # takes whether the precision is the highest
_ENDLESS = 1 << 20  # a loop with a bound of so many passes counts as having none


def is_highest(precision: Any) -> bool:
    if (name := str(precision or "default").strip().lower()) not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)
    return name == "highest"


def _product_type(chip: Chip, dtype: Any, precision: Any) -> str:
    highest = is_highest(precision)
    name = str(dtype or "bf16").strip().lower()
    if name not in ("bf16", "fp8_e4m3"):
        raise InputError(
            f"a model's dtype is bf16 or fp8_e4m3, not {dtype!r}; for int8, quantise the model"
        )
    if dtype:
        chip.dtype(name)
    if highest and name != "bf16":
        raise InputError(f"the highest precision is made of bf16 passes, not of {name}")
    return "float32" if highest else name


class Schedule(NamedTuple):
    """A model as kernels. ``buffers`` has the name of each output's."""

    graph: Graph
    kernels: list[Kernel]
    plan: MemoryPlan
    hbm_bytes: int
    buffers: dict[str, str]
    interface: Interface
    example: dict[str, np.ndarray]
    topology: Topology


def schedule_model(
    chip: Chip, model: ModelSpec | Opened, inputs: Mapping[str, Any], **options: Any
) -> Schedule:
    """It is for these inputs' shapes, and for the values of those that decide a shape."""
    return schedule_graph(chip, partial(open_model(model, chip).imported, inputs), **options)


def compile_model(
    chip: Chip, model: ModelSpec | Opened, inputs: Mapping[str, Any], **options: Any
) -> Compiled:
    return compile_graph(chip, partial(open_model(model, chip).imported, inputs), **options)


def schedule_graph(
    chip: Chip,
    front_end: FrontEnd,
    *,
    dtype: str | None = None,
    precision: str | None = None,
    topology: Topology = LONE_CHIP,
    dump: Dump = lambda stage, lines: None,
) -> Schedule:
    products = _product_type(chip, dtype, precision)
    exact = products == "float32" and chip.has_floats
    with room_for_constants(min(chip.hbm, MAX_TENSOR_BYTES)):
        graph, arrays, deciding = front_end(exact)
    dump("imported", Printer(graph).graph())
    results = {name: (x.dtype, x.shape) for name, x in graph.outputs.items()}

    def stage(name: str, new: Graph) -> Graph:
        check(new, graph)
        dump(name, Printer(new).graph())
        return new

    graph = rewrite(prune_loops(graph if exact else skip_roundings(graph)))
    graph = use_sparsecores(graph, chip)
    graph, flags = flag_overflows(
        choose_accuracies(graph, highest=exact, has_floats=chip.has_floats)
    )
    graph, given, taken = stage("merged", shorten_rotations(rewrite(in_held_types(graph)))), {}, {}
    if not chip.has_floats:
        whole, given, taken = without_floats(graph, chip.name)
        graph = stage("integers", whole)
    elif products != "float32":
        graph = stage("attention", fuse_attention(graph, chip))
    graph = stage("precision", narrow_products(graph, chip, products))
    graph = stage("idioms", shorten_gelus(graph))
    graph = stage("patches", separate_pools(gather_patches(graph, chip)))
    graph = stage("folds", stage_folds(graph, chip))
    graph = stage("layouts", isolate_transposes(store_attention_as_read(graph), chip))
    if on_a_pod := any(isinstance(x.op, Collective) for x in graph.nodes):
        graph = stage("collectives", _overlapping(merge_small(graph, chip), chip))
    graph = stage("stores", with_own_places(read_items_in_place(graph)))

    kernels = _kernels(graph, chip)
    dump("kernels", list_kernels(graph, kernels))
    tasks = room_for_flights(chip) * (on_a_pod or any(x.cover for x in kernels))
    plan = plan_memory(graph, kernels, chip, [max(spare_vmem(chip, x) - tasks, 0) for x in kernels])
    dump("memory", list_memory(graph, plan))

    buffers, takes = _output_buffers(graph, plan), {}
    for name, x in arrays.items():
        buffer = name if name in graph.inputs else None
        value = x.copy() if name in deciding else None
        takes[name] = Port(buffer, type_name(x.dtype), x.shape, given.get(name), value)
    gives = {n: Port(buffers[n], *x, taken.get(n)) for n, x in results.items()}
    example = {name: takes[name].encode(arrays[name]) for name in graph.inputs}
    heads = [x for x in graph.nodes if isinstance(x.op, Loop) and x.op.most != 1]
    loops, lengths = [x.layer for x in heads], (x.loops[-1].most or _ENDLESS for x in heads)
    interface = Interface(
        takes, gives, flags, loops=loops, may_not_end=max(lengths, default=0) >= _ENDLESS
    )
    sends = on_a_pod or any(isinstance(x.op, Custom) and x.op.remote for x in graph.nodes)
    needed, topology = _hbm_bytes(graph, plan), topology if sends else LONE_CHIP
    return Schedule(graph, kernels, plan, needed, buffers, interface, example, topology)


def _kernels(graph: Graph, chip: Chip) -> list[Kernel]:
    limits = Limits(partial(yields_whole_rows, chip), partial(outlasts_mxus, chip))
    return in_order(fuse(graph, limits), chip)


def _overlapping(graph: Graph, chip: Chip) -> Graph:
    """A trial shows which collectives no other work can hide. Those are cut into pieces."""
    kernels = _kernels(trial := with_own_places(graph), chip)
    cycles = [rough_cycles(chip, x) for x in kernels]
    waits = waits_for_links(needs_of(kernels), links_of(kernels), cycles)
    ours, theirs = ([x for x in y.nodes if isinstance(x.op, Collective)] for y in (graph, trial))
    original = dict(zip(theirs, ours, strict=True))
    return pipeline_with_products(
        graph, chip, {original[kernels[n].root]: x for n, x in waits.items()}
    )


def _output_buffers(graph: Graph, plan: MemoryPlan) -> dict[str, str]:
    """An output that updates an input has that input's. Any other has its own name if it can."""
    names = {node: name for name, node in graph.inputs.items()}
    buffers = {name: name for name in graph.outputs}
    for name, x in graph.outputs.items():
        if x.node in plan.states:
            buffers[name] = names[plan.states[x.node]]
        elif name in graph.inputs:
            while buffers[name] in {*graph.inputs, *graph.outputs}:
                buffers[name] += ".out"
    return buffers


def compile_graph(
    chip: Chip, front_end: FrontEnd, *, dump: Dump = lambda stage, lines: None, **options: Any
) -> Compiled:
    return emit_model(chip, schedule_graph(chip, front_end, dump=dump, **options), dump)


def emit_model(chip: Chip, schedule: Schedule, dump: Dump = lambda stage, lines: None) -> Compiled:
    graph, kernels, plan, needed, buffers, interface, example, topology = schedule
    if needed > chip.hbm:
        raise InputError(
            f"the model is too big for the chip: its weights and tensors take {needed:,} bytes of "
            f"HBM, and the limit is {format_bytes(chip.hbm)}"
        )
    try:
        builder = emit(chip, graph, kernels, plan, buffers, topology)
    except Crowded:
        plan = plan_memory(graph, kernels, chip, [0] * len(kernels))
        dump("memory", list_memory(graph, plan))
        spilled = schedule._replace(plan=plan, hbm_bytes=_hbm_bytes(graph, plan))
        return emit_model(chip, spilled, dump)
    dump("commands", builder._listing())
    dump("program", list_program(program := builder.build()))
    return Compiled(program, replace(interface, sites=builder._emitter.sites), example)


def _hbm_bytes(graph: Graph, plan: MemoryPlan) -> int:
    outputs = {x.node for x in graph.outputs.values()} - plan.states.keys()
    lasting = (x for x in graph.nodes if x.size > 1 and (not x.operands or x in outputs))
    arenas = sum(size for memory, size in plan.sizes.items() if memory.startswith("hbm"))
    return arenas + sum(round_up(stored_bytes(x), PAGE_BYTES) for x in lasting)
