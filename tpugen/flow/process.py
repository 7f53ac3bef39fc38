"""Runs external programs so that none outlives the call."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpugen.arch.errors import ToolError

# Leads a program's process group, and kills the group once its input closes. That input is a pipe
# from this process, so the group goes even when this process is killed and cleans nothing up.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")


@dataclass(frozen=True)
class Process:
    """A running program. Whoever starts it must call :meth:`end`."""

    _program: subprocess.Popen[bytes]
    _guard: subprocess.Popen[bytes]

    def wait(self, timeout: float | None = None) -> int:
        return self._program.wait(timeout)

    def end(self) -> None:
        """Kills the program, if it is still running, and all that it started."""
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._program.wait()


def start_process(
    command: Sequence[str | Path],
    *,
    log: Path,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> Process:
    """Starts ``command`` in the folder of ``log``, to which its output is added."""
    with log.open("ab") as output:
        guard = subprocess.Popen(
            _GUARD, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
        )
        try:
            program = subprocess.Popen(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                process_group=guard.pid,
            )
        except OSError as error:
            guard.communicate()
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None
    return Process(program, guard)


def run_process(
    command: Sequence[str | Path], *, log: Path, env: Mapping[str, str] | None = None
) -> None:
    """Runs ``command`` to its end. If it fails, the error quotes its first complaint."""
    process = start_process(command, log=log, env=env)
    try:
        status = process.wait()
    finally:
        process.end()
    if status:
        raise failure(Path(command[0]).name, log)


def failure(program: str, log: Path) -> ToolError:
    lines = log.read_text(errors="replace").strip().splitlines() or ["no output"]
    complaints = [line for line in lines if re.search(r"(?i)\berror:|^%(warning|error)", line)]
    return ToolError(f"{program} failed: {(complaints or lines[-1:])[0][:300]} (see {log})")
