"""The interfaces of JAX that are not stable. If one has moved, that is one clear error."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any

from tpugen.arch.errors import ToolError, TpugenError

_TESTED = "0.10.2 to 0.12.2"


def require_jax() -> None:
    try:
        import_module("jax")
    except ImportError:
        raise ToolError("JAX and StableHLO need the package jax; install tpugen[jax]") from None


@contextmanager
def unstable() -> Iterator[None]:
    """For code that only calls JAX, and never runs the user's."""
    require_jax()
    try:
        yield
    except TpugenError:
        raise
    except (ImportError, AttributeError, TypeError) as error:
        raise moved(f"{type(error).__name__}: {error}".partition("\n")[0]) from error


def moved(sign: str) -> ToolError:
    return ToolError(
        f"an interface that tpugen needs has moved in JAX {version('jax')} ({sign}); "
        f"install a version from {_TESTED}"
    )


def dialect(name: str) -> Any:
    return import_module(f"jaxlib.mlir.dialects.{name}")


def mlir() -> Any:
    return import_module("jaxlib.mlir.ir")


def new_context() -> Any:
    """It has all the dialects that JAX and XLA write."""
    return import_module("jax.interpreters.mlir").make_ir_context()
