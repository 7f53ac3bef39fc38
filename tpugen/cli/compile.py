"""``tpugen compile``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpugen.arch.errors import InputError
from tpugen.arch.model_files import MODEL_NAMES, is_model
from tpugen.cli.models import compile_file
from tpugen.cli.options import (
    ChipName,
    Dtypes,
    DumpFolder,
    Inputs,
    Json,
    OutputFolder,
    Precision,
    Settings,
    Size,
    load_inputs,
    matmul_shape,
    resolve,
)
from tpugen.cli.output import print_json, print_table
from tpugen.compiler.interface import Compiled
from tpugen.flow.c_kernels import open_program
from tpugen.kernels.ops.products import matmul_program
from tpugen.runtime.host.bundles import bundle_of, write_bundle
from tpugen.runtime.operands import matmul_types, random_operands


def compile_bundle(
    chip: ChipName,
    output: OutputFolder,
    program: Annotated[
        Path | None, Argument(metavar="[PROGRAM]", help="A model, or an ELF, assembly or C file.")
    ] = None,
    matmul: Annotated[
        str | None, Option(metavar="MxKxN", help="Compiles a matmul, with a random test vector.")
    ] = None,
    dtype: Dtypes = None,
    inputs: Inputs = None,
    precision: Precision = None,
    dump: DumpFolder = None,
    size: Size = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Writes a bundle and a C driver for a host of your own. The inputs are its test vector."""
    resolved, arrays = resolve(chip, size, settings), load_inputs(inputs)
    compiled = None
    if program is not None and matmul is None and is_model(program):
        compiled = compile_file(resolved, program, arrays, dtype, precision, dump)
        built = compiled.program
    elif precision is not None or dump is not None:
        raise InputError(
            f"--precision and --dump go with a model, whose name ends in {MODEL_NAMES}"
        )
    elif matmul is not None and program is None:
        shape = matmul_shape("--matmul", matmul)
        a, b = random_operands(resolved, *shape, dtype)
        built = matmul_program(resolved, *shape, *matmul_types(resolved, a, b, dtype))
        arrays = {"a": a, "b": b} | arrays
    elif program is not None and matmul is None and dtype is None:
        built = open_program(resolved, program)
    else:
        raise InputError("give a program, or else --matmul MxKxN and any --dtype")
    compiled = compiled or Compiled.of(built, arrays)
    files = write_bundle(output, resolved, bundle_of(resolved, compiled))
    ports = (*compiled.interface.inputs.values(), *compiled.interface.outputs.values())
    scalings = {
        port.buffer: {key: x.tolist() for key, x in port.scaling._asdict().items()}
        for port in ports
        if port.scaling
    }
    buffers = {name: x for name, x in built.buffers.items() if x.role != "internal"}
    if json:
        described = {
            n: {"role": x.role, "dtype": x.dtype, "shape": x.shape} for n, x in buffers.items()
        }
        print_json(resolved, files=files, buffers=described, scalings=scalings)
        return
    rows = [(x.role, f"{name}: {x.dtype}{list(x.shape)}") for name, x in buffers.items()]
    rows += [("scaling", f"{n} * {x['scale']} + {x['offset']}") for n, x in scalings.items()]
    print_table([*rows, ("written to", f"{output}: {', '.join(files)}")])
