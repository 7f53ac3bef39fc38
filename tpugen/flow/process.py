"""Runs external programs so that none outlives the call."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpugen.arch.errors import ToolError


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kills a process that was started in a session of its own, with all that it started."""
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_process(
    command: Sequence[str | Path],
    *,
    log: Path,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Starts ``command`` in the folder of ``log``, to which its output is added."""
    with log.open("ab") as output:
        try:
            return subprocess.Popen(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None


def run_process(
    command: Sequence[str | Path], *, log: Path, env: Mapping[str, str] | None = None
) -> None:
    """Runs ``command`` to its end. If it fails, the error quotes its first complaint."""
    process = start_process(command, log=log, env=env)
    try:
        status = process.wait()
    finally:
        end_process(process)
    if status:
        raise failure(Path(command[0]).name, log)


def failure(program: str, log: Path) -> ToolError:
    lines = log.read_text(errors="replace").strip().splitlines() or ["no output"]
    complaints = [line for line in lines if re.search(r"(?i)\berror:|^%(warning|error)", line)]
    return ToolError(f"{program} failed: {(complaints or lines[-1:])[0][:300]} (see {log})")
