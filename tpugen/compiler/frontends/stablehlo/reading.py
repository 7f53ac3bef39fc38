"""Parses a module with MLIR's own parser, and copies it into plain Python."""

import re
from collections.abc import Collection
from importlib import import_module
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.stablehlo.attributes import place_of, value_of, variable_of
from tpugen.compiler.frontends.stablehlo.bindings import dialect, mlir, new_context, unstable
from tpugen.compiler.frontends.stablehlo.syntax import Instruction, Module, Region, Variable
from tpugen.compiler.ir.types import Unsupported

BYTECODE = b"ML\xefR"
_DIALECTS = ("stablehlo", "chlo", "mhlo", "func", "sdy")
_DEEPEST, _MOST_INSTRUCTIONS = 64, 1 << 21
_EXPAND = "builtin.module(func.func(chlo-legalize-to-stablehlo))"


def parsed(source: str | bytes, name: str, *, exact: bool) -> Any:
    """Text, bytecode or a portable artifact, in the current context."""
    module = _parse(source, name)
    if not exact:
        _respell_gelus(module)
    return module


def _respell_gelus(module: Any) -> None:
    """JAX has ``erfc(-x / sqrt(2))`` where others have ``erf(x / sqrt(2)) + 1``, which is far less
    work. It comes first, as XLA's partitioner would spell the former out."""
    ir, stablehlo, found = mlir(), dialect("stablehlo"), list[Any]()
    module.operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)

    def operands_of(x: Any, name: str) -> list[Any]:
        return list(x.owner.operands) if getattr(x.owner, "name", "") == f"stablehlo.{name}" else []

    for op in found:
        if op.name != "chlo.erfc" or not (factors := operands_of(op.operands[0], "multiply")):
            continue
        (negated, scale), result = factors, op.results[0]
        (number, *_) = operands_of(scale, "broadcast_in_dim") or [scale]
        if (xs := operands_of(negated, "negate")) and re.search(
            r"dense<(0\.707|7\.07)", str(number)
        ):
            with op.location, ir.InsertionPoint(op):
                one = ir.FloatAttr.get(result.type.element_type, 1)
                ones = stablehlo.constant(ir.DenseElementsAttr.get_splat(result.type, one))
                erf = dialect("chlo").erf(stablehlo.multiply(xs[0], scale))
                result.replace_all_uses_with(stablehlo.add(erf, ones))
            op.erase()


def _parse(source: str | bytes, name: str) -> Any:
    ir = mlir()
    try:
        if isinstance(source, bytes) and b"StableHLO_v" in source[:32]:
            return dialect("stablehlo").deserialize_portable_artifact(ir.Context.current, source)
        return ir.Module.parse(source)
    except (ir.MLIRError, ValueError) as error:
        lines = [line.strip() for line in str(error).splitlines()]
        reason = re.sub(r'^error: (?:"-":)?', "", next((x for x in lines[1:]), lines[0]))
        raise InputError(f"{name} is not StableHLO, or is truncated: {reason:.300}") from None


def read_module(source: str | bytes, name: str, known: Collection[str], *, exact: bool) -> Module:
    """CHLO's operations that are not ``known`` are spelt out in StableHLO's."""
    with unstable(), new_context():
        return _Reader(parsed(source, name, exact=exact), name, known).module()


class _Reader:
    def __init__(self, module: Any, name: str, known: Collection[str]) -> None:
        self._module, self._name, self._known = module, name, known
        named = [x.operation for x in module.body if "sym_name" in x.attributes]
        self._symbols = {x.attributes["sym_name"].value: x for x in named}
        self._functions: dict[str, Region] = {}
        self._variables: dict[Any, Variable] = {}
        self._sizes: dict[Region, int] = {}  # once its calls are inlined
        self._depth = 0

    def module(self) -> Module:
        names = [key for key, x in self._symbols.items() if x.name == "func.func"]
        if "main" not in names and len(names) != 1:
            raise InputError(f"{self._name} has no function called main")
        attributes = self._attributes(self._module.operation)
        counts = (attributes.get(f"mhlo.num_{x}", 1) for x in ("partitions", "replicas"))
        main = self._function("main" if "main" in names else names[0])
        return Module(main, max(counts), attributes)

    def _attributes(self, op: Any) -> dict[str, Any]:
        found = {name: op.attributes[name] for name in op.attributes}
        values = {name: value_of(x) for name, x in found.items()}
        for name, x in values.items():
            if isinstance(x, np.generic | np.ndarray) and not x.ndim:
                values[name] = np.broadcast_to(x, found[name].type.shape)
        return values

    def _function(self, name: str) -> Region:
        if name not in self._functions:
            if not self._symbols[name].regions[0].blocks:
                raise InputError(f"{self._name} has no body for the function {name}")
            self._functions[name] = self._region(self._symbols[name].regions[0])
        return self._functions[name]

    def _region(self, region: Any) -> Region:
        if self._depth == _DEEPEST or len(region.blocks) != 1:
            raise Unsupported(f"{self._name} has branches, or calls that nest over {_DEEPEST} deep")
        self._depth += 1
        arguments = [self._new(x) for x in region.blocks[0].arguments]
        *instructions, end = [self._instruction(x.operation) for x in region.blocks[0].operations]
        self._depth -= 1
        found = Region(arguments, instructions, end.operands)
        inner = (self._sizes[x] for instruction in instructions for x in instruction.regions)
        self._sizes[found] = len(instructions) + sum(inner)
        if self._sizes[found] > _MOST_INSTRUCTIONS:
            raise Unsupported(f"{self._name} comes to over {_MOST_INSTRUCTIONS:,} operations")
        return found

    def _new(self, value: Any) -> Variable:
        self._variables[value] = variable_of(value.type)
        return self._variables[value]

    def _instruction(self, op: Any) -> Instruction:
        (home, _, name), attributes = op.name.partition("."), self._attributes(op)
        name, place = (
            name if home in _DIALECTS else op.name,
            place_of(op.location, name, self._name),
        )
        regions = [self._region(x) for x in op.regions]
        if name == "custom_call":
            name = str(attributes["call_target_name"]).removeprefix("mhlo.")
            attributes |= attributes.get("mhlo.attributes", {})
        elif (
            name == "composite" and (own := attributes["name"].removeprefix("chlo.")) in self._known
        ):
            name, attributes = own, attributes.get("composite_attributes", {})
        elif name in ("call", "composite"):
            callee = attributes.get("callee") or attributes["decomposition"]
            name, regions = "call", [self._function(callee)]
        elif home == "chlo" and name not in self._known and (expansion := self._expanded(op)):
            name, regions = "call", [expansion]
        operands, results = [self._variables[x] for x in op.operands], [*map(self._new, op.results)]
        instruction = Instruction(name, place, operands, results, attributes, regions)
        for x in operands:
            x.readers.append(instruction)
        for x in results:
            x.maker = instruction
        return instruction

    def _expanded(self, op: Any) -> Region | None:
        ir, func = mlir(), dialect("func")
        types = [x.type for x in op.operands], [x.type for x in op.results]
        with op.location, ir.InsertionPoint((module := ir.Module.create()).body):
            with ir.InsertionPoint(block := func.FuncOp("main", types).add_entry_block()):
                settings = {name: op.attributes[name] for name in op.attributes}
                func.ReturnOp(
                    ir.Operation.create(op.name, types[1], block.arguments, settings).results
                )
        dialect("stablehlo").register_stablehlo_passes()
        try:
            import_module("jaxlib.mlir.passmanager").PassManager.parse(_EXPAND).run(
                module.operation
            )
        except ir.MLIRError:
            return None
        if f"{op.name} " in str(module):
            return None
        self._sizes[found := _Reader(module, self._name, self._known).module().main] = 1
        return found
