"""Has XLA's own partitioner turn a sharded module into the program of one chip.

It runs in a private client for the CPU, which is told to dump the module just after that pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

from tpugen.arch.errors import InputError
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.stablehlo.bindings import dialect, mlir, moved, new_context, unstable
from tpugen.compiler.frontends.stablehlo.reading import parsed, read_module
from tpugen.compiler.frontends.stablehlo.registry import OPERATIONS, STOP
from tpugen.compiler.frontends.stablehlo.syntax import Module

_PASS = "spmd-partitioning"


class Tiling(NamedTuple):
    """An array is cut in so many ``parts`` along each axis, and each partition has a tile."""

    parts: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...]

    @classmethod
    def whole(cls, rank: int, partitions: int) -> "Tiling":
        return cls((1,) * rank, ((0,) * rank,) * partitions)

    def slices(self, shape: tuple[int, ...], partition: int) -> tuple[slice, ...]:
        sizes = (ceil_div(extent, parts) for extent, parts in zip(shape, self.parts, strict=True))
        return tuple(
            slice(i * n, i * n + n) for i, n in zip(self.tiles[partition], sizes, strict=True)
        )


def _xla() -> Any:
    return import_module("jaxlib.xla_client")


@cache
def _client(devices: int) -> Any:
    """Each has many threads, so they are kept."""
    return _xla().make_cpu_client(num_devices=devices)


def stand_ins(count: int) -> list[Any]:
    """Devices that JAX can make a mesh of. Nothing is computed on them for the chips."""
    with unstable():
        return list(_client(count).devices())


def partitioned(
    source: bytes | str, name: str, count: int, free: Sequence[Sequence[bool]], *, exact: bool
) -> tuple[Module, list[Tiling], list[Tiling]]:
    """A chip's own module, and how the arguments and the results are cut.

    ``free`` says of each of those whether XLA may choose that.
    """
    own = _after_the_pass(source, name, count, (free[0], [*free[1], True]), exact=exact)
    takes, gives = _tilings(module := read_module(own, name, OPERATIONS, exact=exact), count)
    main = replace(module.main, results=module.main.results[:-1])
    return replace(module, main=main), takes, gives[:-1]


def _with_stop(module: Any) -> Any:
    """As a last result of its main function."""
    ir, functions = mlir(), [x for x in module.body if x.operation.name == "func.func"]
    main = next((x for x in functions if x.attributes["sym_name"].value == "main"), functions[0])
    *_, last = main.regions[0].blocks[0].operations
    with last.location, ir.InsertionPoint(last):
        scalar = ir.RankedTensorType.get((), ir.F32Type.get())
        stop = dialect("stablehlo").CustomCallOp([scalar], [], STOP).result
        results = dialect("func").ReturnOp([*last.operands, stop]).operands
        kind = ir.FunctionType.get(main.type.inputs, [x.type for x in results])
        main.attributes["function_type"] = ir.TypeAttr.get(kind)
        if "res_attrs" in main.attributes:
            main.attributes["res_attrs"] += [ir.DictAttr.get()]
    last.erase()
    return module


def _after_the_pass(
    source: bytes | str, name: str, count: int, free: Sequence[Sequence[bool]], *, exact: bool
) -> bytes:
    with unstable(), TemporaryDirectory() as folder, new_context():
        extend = import_module("jax.extend")
        # All partitions are on one device, which the partitioner does not mind.
        options = extend.backend.get_compile_options(1, count, np.zeros((1, count), int))
        # Groups as lists. Given as a mesh's axes, they lose its devices' order in StableHLO.
        options.env_option_overrides = [("xla_enable_rgv3_materialization", False)]
        build = options.executable_build_options
        build.use_shardy_partitioner = import_module("jax").config.jax_use_shardy_partitioner
        (takes, gives), module = free, _with_stop(parsed(source, name, exact=exact))
        build.allow_spmd_sharding_propagation_to_parameters = list(takes)
        build.allow_spmd_sharding_propagation_to_output = list(gives)
        debug, failure = build.debug_options, ""
        debug.xla_dump_to, debug.xla_dump_hlo_as_proto = folder, True
        debug.xla_dump_hlo_pass_re = _PASS
        try:
            _client(1).compile_and_load(module, _xla().DeviceList(tuple(stand_ins(1))), options)
        except RuntimeError as error:
            failure = str(error).partition("\n")[0]
        if dump := next(Path(folder).glob(f"*after_{_PASS}*.pb"), None):
            # The module is the dump's first field, as the value is in this message.
            return extend.mlir.hlo_to_stablehlo(BytesValue.FromString(dump.read_bytes()).value)
    if not failure or STOP in failure:
        raise moved(f"XLA has no pass called {_PASS}")
    raise InputError(f"XLA cannot partition {name}: {failure}")


def _tilings(module: Module, count: int) -> tuple[list[Tiling], list[Tiling]]:
    """Those of a partitioned module's arguments, and of its results."""
    with unstable():
        parse, attributes = _xla().HloSharding.from_string, module.attributes
        takes = [*map(parse, attributes.get("mhlo.spmd_parameters_shardings", ()))]
        gives = parse(attributes["mhlo.spmd_output_sharding"])
        sides = (
            (takes, module.main.arguments),
            (gives.tuple_elements() or [gives], module.main.results),
        )
        found = [
            [_tiling(x, len(y.shape), count) for x, y in zip(*side, strict=True)] for side in sides
        ]
    return found[0], found[1]


def _tiling(sharding: Any, rank: int, count: int) -> Tiling:
    if sharding.is_replicated():
        return Tiling.whole(rank, count)
    parts = sharding.tile_assignment_dimensions()
    places = np.unravel_index(np.argsort(sharding.tile_assignment_devices()), parts)
    return Tiling(tuple(parts[:rank]), tuple(map(tuple, np.transpose(places)[:, :rank].tolist())))
