"""The blocks under proof."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.ici import LinkShape
from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.fifo import Fifo
from tpugen.rtl.common.streams import buffered, new_stream, pipe
from tpugen.rtl.common.types import Stream
from tpugen.rtl.ici.link import IciLink
from tpugen.rtl.memory.axi_reader import AxiReader
from tpugen.rtl.memory.axi_writer import AxiWriter
from tpugen.rtl.memory.bursts import AxiShape
from tpugen.rtl.scalar.command_queue import CommandQueue


class _SkidBuffer(wiring.Component):
    tail: Stream
    head: Stream

    def __init__(self) -> None:
        super().__init__({"tail": In(stream.Signature(2)), "head": Out(stream.Signature(2))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += pipe(buffered(m, "item", self.tail), self.head)
        return m


class _Arbiter(wiring.Component):
    valid: Signal
    ready: Signal
    payloads: Signal
    merged: Stream
    turn: Signal

    def __init__(self) -> None:
        sources = {"valid": In(3), "ready": Out(3), "payloads": In(6)}
        super().__init__(sources | {"merged": Out(stream.Signature(2)), "turn": Out(2)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sources = [new_stream(f"source{n}", 2) for n in range(3)]
        merged, turn = round_robin(m, "arbiter", sources, holds=lambda payload: payload[0])
        m.d.comb += [
            Cat(source.valid for source in sources).eq(self.valid),
            Cat(source.payload for source in sources).eq(self.payloads),
            self.ready.eq(Cat(source.ready for source in sources)),
            self.turn.eq(turn),
            *pipe(merged, self.merged),
        ]
        return m


class _SmallLink(IciLink):
    _shape_of = staticmethod(lambda _: _ICI)
    _crc = staticmethod(lambda *_, **__: Const(0, 32))


@dataclass(frozen=True)
class Proof:
    """The module ``NAME_proof`` in ``file``. Its covers must be reached within ``depth`` cycles.

    ``probes`` join its undriven wires to the block's own signals. PDR finds the invariants, unless
    the file has lemmas, from which the assertions follow by ``induction`` over so many cycles.
    """

    file: str
    block: Callable[[], wiring.Component]
    depth: int = 24
    probes: Mapping[str, str] = field(default_factory=dict[str, str])
    induction: int = 0


def _writer_probes() -> dict[str, str]:
    def fifo(name: str, *, items: bool) -> str:
        ram = [*(f"ram.words[{n}]" for n in (3, 2, 1, 0)), "ram.read_data"] * items
        parts = (*ram, "head_valid", "read_at", "write_at", "level")
        return ",".join(f"block.master0.{name}.{part}" for part in parts)

    front = {"taken": "request_register[44:0]", "spare": "request_spare[44:0]"}
    front |= {"has_taken": "request_valid", "has_spare": "request_holding"}
    front |= {"opened": "opened", "group_first": "first"}
    master = {"next_beat": "following", "offered": "aw_register", "mid_burst": "within_1"}
    master |= {"unanswered": "unanswered.level"}
    master |= {name: name for name in ("open_bursts", "resume", "started")}
    return {
        **{wire: f"block.{register}" for wire, register in front.items()},
        **{wire: f"block.master0.{register}" for wire, register in master.items()},
        **{
            name: fifo(name, items=name != "errors") for name in ("group_queue", "unsent", "errors")
        },
    }


def _link_probes() -> dict[str, str]:
    near, far = "near.transmitter.", "far.checker_1."

    def bits(words: list[str], *positions: int) -> str:
        return ",".join(f"{word}[{bit}]" for word in reversed(words) for bit in positions)

    def words(ram: str) -> list[str]:
        return [f"{ram}.words[{n}]" for n in range(_ICI.buffer_flits)]

    named = {"acknowledged": "accepted", "fetched": "read_at", "asked": "wanted"}
    named |= {"mid_packet": "within_1", "sending_on": "channel"}
    named |= {name: name for name in ("written", "position", "attempt", "has_head", "closing")}
    paired = {"spent": f"{near}spent", "credited": f"{near}freed"}
    paired |= {name: far + name for name in ("kept", "write_at")}
    silent = ("written", "accepted", "read_at", "position", "has_head", "within_1", "closing")
    return {
        **{wire: near + register for wire, register in named.items()},
        **{wire: f"{stem}1,{stem}0" for wire, stem in paired.items()},
        **{name: far + name for name in ("feedback", "reached", "holding")},
        **{
            f"{end}_hears": f"{end}.checker_1.hearing,{end}.checker_1.heard[47:32]"
            for end in ("near", "far")
        },
        "near_reached": "near.checker_1.reached",
        "held_bit": f"{far}held[0]",
        "head": bits([f"{near}replay.read_data"], 65, 64, 0),
        "replay": bits(words(f"{near}replay"), 65, 64, 0),
        "buffers": bits([*words(f"{far}buffer0"), *words(f"{far}buffer1")], 64, 0),
        "far_sends": ",".join(
            [*(f"far.transmitter.{x}" for x in silent), "near.checker_1.feedback[3:0]"]
        ),
    }


# Queues and buffers are shallower than a chip's, or no proof would end.
_AXI = AxiShape(16, 64, 24, max_burst=2, ports=1, in_flight=4, most_group_rows=2)
_ICI = LinkShape(flit_bytes=8, buffer_flits=8, payload_flits=1)
_COMMAND = data.StructLayout({"bit": 1})
PROOFS = {
    "fifo": Proof("fifo.sv", lambda: Fifo(2, 8)),
    "skid_buffer": Proof("skid_buffer.sv", _SkidBuffer),
    "arbiter": Proof("arbiter.sv", _Arbiter),
    "semaphores": Proof(
        "semaphores.sv",
        lambda: CommandQueue(_COMMAND, semaphores=2, depth=4),
        probes={
            wire: f"block.fifo.head_{port}"
            for wire, port in {"head": "payload", "present": "valid", "leaves": "ready"}.items()
        },
    ),
    "axi_reader": Proof("axi.sv", lambda: AxiReader(_AXI)),
    "axi_writer": Proof(
        "axi.sv",
        lambda: AxiWriter(_AXI),
        probes=_writer_probes(),
        induction=2,
    ),
    "link": Proof(
        "link.sv",
        lambda: _SmallLink(flit_bytes=_ICI.flit_bytes),
        depth=40,
        probes=_link_probes(),
        induction=8,  # more than a flit takes to cross
    ),
}
