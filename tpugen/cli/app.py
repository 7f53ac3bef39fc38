"""The commands, and the one place where an error becomes a message and an exit status."""

import json
import sys
import warnings
from collections.abc import Sequence

import typer

from tpugen.arch.errors import InputError, ToolError, TpugenError
from tpugen.arch.files import one_command
from tpugen.cli import describe, estimate, generate, llm, plan, simulate, sweep, synth
from tpugen.cli.compile import compile_bundle
from tpugen.cli.output import JSON_SCHEMA_VERSION


class Interrupted(TpugenError):
    """Ctrl-C."""

    exit_status = 130


app = typer.Typer(
    help="Generates TPU-style accelerators, and runs programs on their RTL.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(describe.info)
app.command()(generate.generate)
app.command()(simulate.matmul)
app.command()(simulate.run)
app.command()(llm.llm)
app.command("compile")(compile_bundle)
app.command("exec")(simulate.execute)
app.command("estimate")(estimate.estimate_workload)
app.command()(sweep.sweep)
app.command()(synth.synth)
app.command()(synth.board)
app.command()(plan.plan)
app.command()(describe.tools)


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    print(f"tpugen: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings(), one_command():
            warnings.showwarning = _show_warning
            status = app(arguments or ["--help"], prog_name="tpugen", standalone_mode=False) or 0
        sys.stdout.flush()  # which may be a file on a full disk
        if status != Interrupted.exit_status:  # which is what Typer makes of Ctrl-C
            return status
        failure = Interrupted("interrupted")
    except TpugenError as error:
        failure = error
    except typer.TyperException as error:
        failure = InputError(error.format_message())
    except MemoryError:
        failure = InputError("this machine has too little memory for that; try a smaller size")
    except OSError as error:  # such as a full disk, or a file deleted from the cache
        where = f"{error.filename}: " if error.filename else ""
        failure = ToolError(f"{where}{error.strerror or error}")
    except (KeyboardInterrupt, typer.Abort):
        failure = Interrupted("interrupted")
    print(f"tpugen: error: {failure}", file=sys.stderr)
    if "--json" in arguments:
        error = {"type": type(failure).__name__, "message": str(failure)}
        print(json.dumps({"schema_version": JSON_SCHEMA_VERSION, "ok": False, "error": error}))
    return failure.exit_status
