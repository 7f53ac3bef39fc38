"""The comments of a module: what its block is, what its ports mean, and where their fields lie."""

from collections.abc import Collection, Sequence
from textwrap import wrap

from amaranth.lib import wiring

from tpugen.flow.verilog.fields import Field
from tpugen.rtl.common import manual

_WIDTH = 92  # of a comment's text, so that it ends within 100 columns


def describe(block: wiring.Component) -> list[str]:
    lines = []
    for paragraph in manual.description(type(block)).split("\n\n"):
        lines += ["//", *_comment(paragraph)]
    return lines[1:]


def port_comments(
    blocks: Sequence[wiring.Component], present: Collection[str]
) -> dict[str, list[str]]:
    """For the signals that are ``present``. A port's meaning stands before the first of its own.

    The ports are those of the last of ``blocks``, and any of them may give the meaning.
    """
    block, comments, told = blocks[-1], {}, set()
    for (port, *rest), _, _ in block.signature.flatten(block):
        name, inner = "_".join(map(str, (port, *rest))), [x for x in rest if isinstance(x, str)]
        if name not in present:
            continue
        texts = {f"{port}": max(manual.meaning(type(x), str(port)) for x in blocks)}
        if bus := manual.interface_of(block.signature.members[str(port)]):
            texts[f"{port}.{inner[0]}"] = manual.meaning(bus, inner[0])
        new = {label: text for label, text in texts.items() if text and label not in told}
        comments[name] = [x for label, text in new.items() for x in _comment(f"{label}: {text}")]
        told |= new.keys()
    return comments


def field_map(whole: Field) -> list[str]:
    """Where each field lies. Empty for a plain number."""
    if whole.length:
        return _comment(f"{_elements(whole)}, the first lowest", indent="  ")
    entries = (  # a tilde keeps an entry on one line
        f"{_bits(x)} {x.name}{f' ({_elements(x)})' if x.length else ''}".replace(" ", "~")
        for x in whole.leaves()
    )
    return [line.replace("~", " ") for line in _comment(", ".join(entries), indent="  ")]


def _bits(field: Field) -> str:
    return f"[{field.low + field.width - 1}:{field.low}]" if field.width > 1 else f"[{field.low}]"


def _elements(array: Field) -> str:
    return f"{array.length} of {array.width // array.length} bits"


def _comment(text: str, indent: str = "") -> list[str]:
    lines = wrap(" ".join(text.split()), _WIDTH - len(indent), break_on_hyphens=False)
    return [f"// {indent}{line}" for line in lines]
