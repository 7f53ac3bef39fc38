"""The back end that runs the RTL under Verilator, through a compiled C++ harness."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import MismatchError, ToolError
from tpugen.flow import verilator
from tpugen.flow.export import export
from tpugen.flow.fast import with_compiled_grids
from tpugen.flow.tools import require
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.backends.waves import deliver_waves
from tpugen.runtime.events import Events, event_ports, port_bytes

_STRETCH_BYTES = 1 << 20  # of events, which NumPy reads far faster in bulk


class _HbmSettings(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("base", "capacity", "latency", "jitter", "seed")),
        *((name, ctypes.c_double) for name in ("stall", "cycles_per_byte")),
    )


def _read(paths: Iterable[Path]) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in paths}


class Simulator:
    """A chip's compiled RTL, loaded once. Any number of back ends can be made from it.

    If it is ``fast``, each grid of cells is one loop, which Verilator calls. One with ``coverage``
    writes the lines and toggles that it hit, in place of waves, as each back end closes.
    """

    def __init__(
        self, chip: Chip, *, waves: bool = False, fast: bool = False, coverage: bool = False
    ) -> None:
        names = ("verilator", "yosys") if fast else ("verilator",)
        self.tools: Mapping[str, str] = {name: require(name).version for name in names}
        design, self.writes_waves = export(chip), waves
        self.rtl_hash = design.rtl_hash
        here, ram = Path(__file__).parent, f"{design.prefix}_ram.v"
        others = [design.waivers, here / "harness.cpp", here / "axi_memory.h"]
        files = with_compiled_grids(design) if fast else _read(design.sources)
        files |= _read(others) | {ram: verilator.with_direct_writes(files[ram])}
        watched = {f"controller_{name}": port_bytes(x) for name, x in event_ports(chip).items()}
        public = (f'public_flat_rd -module "{design.top}" -var "{name}"\n' for name in watched)
        files["events.vlt"] = "".join(["`verilator_config\n", *public]).encode()
        macros = {
            "BEAT_BYTES": chip.axi.data_width // 8,
            "FLIT_BYTES": chip.link_width,
            "EACH_MASTER(X)": " ".join(f"X({name})" for name in chip.axi_masters),
            "EACH_LINK(X)": " ".join(f"X(ici{link})" for link in range(chip.links)),
            "EACH_EVENT_PORT(X)": " ".join(
                f"X({design.top}__DOT__{name}, {count})" for name, count in watched.items()
            ),
        }
        header = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        # This process may have loaded an older C++ library than the compiler's, so bring that one.
        link = (
            "-shared"
            if sys.platform == "darwin"
            else "-shared -static-libstdc++ -Wl,--exclude-libs,ALL"
        )
        compiler = " ".join(["-fPIC", "-fvisibility=hidden", *verilator.host_flags()])
        if waves:  # which cannot see into a library
            control, more = {}, ["--trace-fst"]
        elif coverage:
            control, more = verilator.coverage_options(design)
            files |= _read([here / "verilated_cov.h"])
        elif fast:
            control, more = verilator.compile_blocks_once(design)
        else:
            wide = chip.size >= 16 and not chip.has_floats
            control, more = verilator.compile_tiles_once(design, wide=wide)
        entry = verilator.compile_model(
            design.top,
            files | control | {"ports.h": header.encode()},
            ["-CFLAGS", compiler, "-LDFLAGS", link, *more],
            what=f"compiling {chip.name} at size {chip.size} with Verilator",
            optimise="-O2" if chip.size > 32 else "-O1",  # only wide rows gain from vectors
        )
        self.build_seconds = design.seconds + entry.seconds
        try:
            self.library = ctypes.CDLL(str(entry.path / verilator.PRODUCT))
        except OSError as error:
            raise ToolError(f"cannot load the simulator: {error}; delete {entry.path}") from None
        self.library.harness_open.restype = ctypes.c_void_p
        self.library.harness_error.restype = ctypes.c_char_p


class VerilatorBackend:
    def __init__(
        self, chip: Chip, hbm: SimulatedHbm, waves: Path | None, built: Simulator | None = None
    ) -> None:
        built = built or Simulator(chip, waves=waves is not None)
        self.tools, self.build_seconds = built.tools, built.build_seconds
        self.rtl_hash: str | None = built.rtl_hash
        self._library, self._event_ports = built.library, event_ports(chip)
        self._listener: Callable[[Events], None] | None = None
        settings = _HbmSettings(
            hbm.base,
            chip.hbm,
            hbm.latency,
            hbm.jitter,
            hbm.seed,
            hbm.stall,
            hbm.cycles_per_byte(chip),
        )
        self._closing, output = ExitStack(), waves
        if waves and built.writes_waves:
            output = Path(self._closing.enter_context(TemporaryDirectory()), "waves.fst")
            self._closing.callback(deliver_waves, output, waves)
        handle = self._library.harness_open(ctypes.byref(settings), output and os.fsencode(output))
        self._handle = ctypes.c_void_p(handle)

    def read_hbm(self, offset: int, count: int) -> bytes:
        out = ctypes.create_string_buffer(count)
        self._call("read_hbm", offset, count, out)
        return out.raw

    def write_hbm(self, offset: int, data: bytes) -> None:
        self._call("write_hbm", offset, len(data), data)

    def read_register(self, address: int) -> int:
        return self._call("read_register", address)

    def write_register(self, address: int, value: int, lanes: int = 0xF) -> None:
        """``lanes`` has a bit for each byte of ``value`` that is to be written."""
        self._call("write_register", address, value, lanes)

    def reset(self) -> None:
        self._call("reset")

    def run(self, limit: int) -> bool:
        interrupt = self._call("run", limit)
        self._pass_events_on(least=_STRETCH_BYTES)
        return bool(interrupt)

    @contextmanager
    def telling(self, listener: Callable[[Events], None]) -> Iterator[None]:
        """Gives ``listener`` the events of all cycles meanwhile, a stretch at a time."""
        self._listener = listener
        self._call("record", 1)
        try:
            yield
            self._pass_events_on(least=1)
        finally:
            self._listener = None
            self._call("record", 0)

    def run_linked(self, rx: np.ndarray, tx: np.ndarray, watched: int) -> int | None:
        """Runs for as many cycles as ``rx`` and ``tx`` have flits on each link.

        Once the interrupt is up, it returns the register at ``watched``.
        """
        seen = self._call("run_linked", rx.shape[1], rx.ctypes.data, tx.ctypes.data, watched)
        self._pass_events_on(least=_STRETCH_BYTES)
        return seen >> 1 if seen else None

    def close(self) -> None:
        self._library.harness_close(self._handle)
        self._handle = ctypes.c_void_p()
        self._closing.close()

    def _pass_events_on(self, *, least: int) -> None:
        start = ctypes.c_void_p()
        if self._listener and (count := self._call("recorded", ctypes.byref(start))) >= least:
            self._listener(Events(self._event_ports, ctypes.string_at(start, count)))
            self._call("record", 1)

    def _call(self, name: str, *arguments: object) -> int:
        function = getattr(self._library, f"harness_{name}")
        function.restype = ctypes.c_int64
        wide = [ctypes.c_uint64(x) if isinstance(x, int) else x for x in arguments]
        if (result := function(self._handle, *wide)) < 0:
            raise MismatchError(self._library.harness_error(self._handle).decode())
        return result
