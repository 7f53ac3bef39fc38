"""Cuts code that is too long for IMEM into overlays, each of which loads the next."""

from collections.abc import Callable, Sequence

from tpugen.kernels.assembler import assemble


def link_overlays(
    parts: Sequence[bytes], *, imem: int, store: Callable[[bytes], int], ticket: str, spare: str
) -> tuple[bytes, int] | None:
    """The text to start with and its entry, or None if even one of ``parts`` is too long.

    No part may jump into another. ``store`` puts an overlay in HBM and gives its address.
    ``ticket`` is the register with the load queue's ticket, and ``spare`` one that is free.
    """
    # This much stays in place, as the scalar unit is running it while all the rest is replaced.
    resident = assemble(f"load {ticket}\nsync load, {ticket}").text

    def leave_for(address: int, length: int) -> bytes:
        lines = []
        for operand, value in (("src", address), ("length", length)):
            lines += [f"lui {spare}, %hi({value})", f"set {operand}, %lo({value})({spare})"]
        return assemble("\n".join([*lines, f"set dst, {len(resident)}", "jr zero"])).text

    room = imem - len(resident) - len(leave_for(0, 0))
    if max(map(len, parts)) > room:
        return None
    overlays = [b""]
    for part in parts:
        if len(overlays[-1]) + len(part) > room:
            overlays.append(b"")
        overlays[-1] += part
    code = overlays.pop()
    for earlier in reversed(overlays):
        code = earlier + leave_for(store(code), len(code))
    return resident + code, len(resident)
