"""The disassembler. What it writes assembles to the same bytes."""

from tpugen.arch.isa import FIELDS, decode


def disassemble_word(word: int, pc: int = 0) -> str:
    decoded = decode(word)
    if decoded is None or decoded[0].encode(**decoded[1]) != word:
        return f".word {word:#010x}"
    instruction, values = decoded
    texts = {}
    for name, value in values.items():
        field = FIELDS[name]
        if field.names:
            texts[name] = next(text for text, code in field.names.items() if code == value)
        elif field.pc_relative or name == "upper":
            texts[name] = hex(value + pc * field.pc_relative)
        else:
            texts[name] = str(value)
    return f"{instruction.name} {instruction.syntax.format(**texts)}".strip()


def disassemble(text: bytes) -> str:
    """A line for each word of ``text``, with its address in a comment."""
    words = {pc: int.from_bytes(text[pc : pc + 4], "little") for pc in range(0, len(text), 4)}
    return "".join(f"{disassemble_word(word, pc):<40}# {pc:#06x}\n" for pc, word in words.items())
