"""Reads the YAML files that users type: keys with single values, and one level of sections."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes
from tpugen.arch.text_file import decode_text


def normal_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


@contextmanager
def settings_in(
    path: Path, most_bytes: int, what: str, example: str
) -> Iterator[list[tuple[str, str]]]:
    """Gives each dotted key with its value, and adds the path to any refusal within.

    Values stay text, so YAML's guesses (016 is octal, no is false, 1e-3 is a word) never apply.
    """
    text = textwrap.dedent(decode_text(read_bytes(path, most_bytes), path))
    try:
        documents = [x for x in yaml.compose_all(text, yaml.BaseLoader) if x and x.value]
        if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
            raise InputError(f"{what} is one set of 'key: value' lines, such as '{example}'")
        yield list(_entries(documents[0]))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: not valid YAML") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _entries(node: yaml.MappingNode, section: str = "") -> Iterator[tuple[str, str]]:
    for name, value in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"line {name.start_mark.line + 1}: a key must be a name")
        key = section + normal_key(name.value)
        if isinstance(value, yaml.MappingNode) and not section:
            yield from _entries(value, f"{key}.")
        elif isinstance(value, yaml.ScalarNode):
            yield key, value.value.strip()
        else:
            raise InputError(f"line {value.start_mark.line + 1}: {key} takes a single value")
