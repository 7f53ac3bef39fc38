"""The syntax of a Liberty file: groups, which hold attributes and other groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_STRING = r'"[^"]*+"'
_COMMENT = re.compile(rf"({_STRING})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_STATEMENT = re.compile(
    rf"""[\s;]*+(?:
        (?P<close>\}})
      | (?P<name>[\w.]++) \s*+ (?:
            : \s*+ (?P<value>(?:{_STRING}|[^;\n"}}])++)
          | \( (?P<arguments>(?:{_STRING}|[^)"])*+) \) \s*+ (?P<open>\{{)?
        )
    )""",
    re.VERBOSE,
)


@dataclass
class Group:
    """``kind (names) { ... }``. An attribute's value has lost its quotes."""

    kind: str
    names: list[str]
    attributes: dict[str, str] = field(default_factory=dict[str, str])
    groups: list["Group"] = field(default_factory=list["Group"])

    def each(self, *kinds: str) -> Iterator["Group"]:
        return (group for group in self.groups if group.kind in kinds)

    def says(self, attribute: str) -> bool:
        return self.attributes.get(attribute, "false").lower() != "false"

    def number(self, attribute: str, default: float = 0.0) -> float:
        found = self.numbers(attribute)
        return found[0] if found else default

    def numbers(self, attribute: str) -> list[float]:
        text = self.attributes.get(attribute, "")
        try:
            return [float(word) for word in text.replace(",", " ").split()]
        except ValueError:
            where = f"{self.kind} ({', '.join(self.names)})"
            raise ValueError(f"{attribute} of {where} must be numeric, not {text[:40]!r}") from None


def parse(text: str) -> Group:
    """The ``library`` group. Raises ``ValueError``, with the line, for text that is not Liberty."""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    # A continued line keeps a mark of its own, so that lines can still be counted.
    text = re.sub(r"\\[ \t]*\n", "\f", text).rstrip("; \t\n")
    nest, position = [root := Group("", [])], 0
    while position < len(text):
        match = _STATEMENT.match(text, position)
        if not match or (match["close"] and len(nest) == 1):
            rest = text[position:].lstrip("; \t\n\f")
            line = 1 + len(re.findall("[\n\f]", text[: len(text) - len(rest)]))
            raise ValueError(f"line {line}: cannot read {rest[:40].splitlines()[0]!r}")
        position = match.end()
        value = (match["value"] or match["arguments"] or "").replace('"', "").strip()
        if match["close"]:
            nest.pop()
        elif match["open"]:
            nest[-1].groups.append(group := Group(match["name"], re.findall(r"[^,\s]+", value)))
            nest.append(group)
        else:
            nest[-1].attributes[match["name"]] = value
    if len(nest) > 1:
        raise ValueError(f"it ends inside {nest[-1].kind} ({', '.join(nest[-1].names)})")
    if not (library := next(root.each("library"), None)):
        raise ValueError("it has no library group")
    return library
