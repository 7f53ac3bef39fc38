"""Stages that join streams. In all of them ``valid`` never waits for ``ready``."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream

from tpugen.rtl.common.logic import wire
from tpugen.rtl.common.types import ShapeLike, Statements, Stream


def new_stream(name: str, shape: ShapeLike) -> Stream:
    return stream.Signature(shape).create(path=(name,))


def fires(channel: Stream) -> Value:
    """High in the cycles in which a payload is handed over."""
    return channel.valid & channel.ready


def pipe(source: Stream, sink: Stream) -> Statements:
    """Statements that join two streams."""
    return [sink.payload.eq(source.payload), *handshake(source, sink)]


def handshake(source: Stream, sink: Stream) -> Statements:
    """Statements that join two streams, and leave the payload to the caller."""
    return [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def handshake_if(allowed: Value, source: Stream, sink: Stream) -> Statements:
    """As :func:`handshake`, but an item waits until it is ``allowed``."""
    return [sink.valid.eq(source.valid & allowed), source.ready.eq(sink.ready & allowed)]


def registered(m: Module, name: str, source: Stream) -> Stream:
    """``source`` a cycle later, at full rate. ``ready`` passes straight through."""
    out = new_stream(name, source.payload.shape())
    payload = Signal(source.payload.shape(), name=f"{name}_register", reset_less=True)
    m.d.comb += [source.ready.eq(out.ready | ~out.valid), out.payload.eq(payload)]
    with m.If(source.ready):
        m.d.sync += out.valid.eq(source.valid)
    with m.If(fires(source)):
        m.d.sync += payload.eq(source.payload)
    return out


def buffered(m: Module, name: str, source: Stream) -> Stream:
    """``source`` a cycle later, at full rate, with ``ready`` registered too: a skid buffer."""
    merged = new_stream(f"{name}_merged", source.payload.shape())
    spare = Signal(source.payload.shape(), name=f"{name}_spare", reset_less=True)
    holding = Signal(name=f"{name}_holding")
    m.d.comb += [
        source.ready.eq(~holding),
        merged.valid.eq(source.valid | holding),
        merged.payload.eq(Mux(holding, spare, source.payload)),
    ]
    m.d.sync += holding.eq(merged.valid & ~merged.ready)
    with m.If(fires(source)):
        m.d.sync += spare.eq(source.payload)
    return registered(m, name, merged)


def staged(m: Module, name: str, source: Stream, *, skid: bool) -> Stream:
    return (buffered if skid else registered)(m, name, source)


def fork(m: Module, name: str, source: Stream, sinks: Sequence[Stream], wanted: Value) -> None:
    """Offers each item to the sinks whose bit of ``wanted`` is set, and ends when all took it.

    The caller drives the sinks' payloads.
    """
    served = Signal(len(sinks), name=f"{name}_served")
    offered = wire(m, f"{name}_offered", Mux(source.valid, wanted & ~served, 0))
    ready = Cat(sink.ready for sink in sinks)
    m.d.comb += Cat(sink.valid for sink in sinks).eq(offered)
    m.d.comb += source.ready.eq(~(offered & ~ready).any())
    m.d.sync += served.eq(Mux(source.ready, 0, served | offered & ready))
