"""Reading the file of `zone apply`. Every mistake is named with its line."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import yaml

MOST_BYTES = 1024 * 1024
_NULL = "tag:yaml.org,2002:null"
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Mistake(Exception):
    """Something wrong in the file, with its line."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@dataclasses.dataclass(frozen=True)
class Entry:
    """The fields of one item in the file, and the line that it starts on."""

    line: int
    fields: Mapping[str, Any]


Reader = Callable[[yaml.Node, str], Any]


def read(content: bytes) -> list[Entry]:
    """The zones."""
    if len(content) > MOST_BYTES:
        raise Mistake(1, f"the file has more than {MOST_BYTES} bytes. Split it.")
    try:
        # Nodes keep their lines, and their text: a name such as 007 or no stays what it is.
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Mistake(line, f"{error.problem}. Correct the YAML.") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise Mistake(line, "this is not text. Save the file as UTF-8.") from None
    except RecursionError:
        raise Mistake(1, "the file is nested too deeply.") from None
    if root is None:
        raise Mistake(1, "the file is empty. Start it with 'zones:'.")
    return list(_entry({"zones": _ZONES}, "zones")(root, "the file").fields["zones"])


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _scalar(pattern: str, wanted: str, convert: Callable[[str], Any] = str) -> Reader:
    def read_scalar(node: yaml.Node, what: str) -> Any:
        if not isinstance(node, yaml.ScalarNode) or not re.fullmatch(pattern, node.value):
            raise Mistake(_line(node), f"{what} must be {wanted}.")
        return convert(node.value)

    return read_scalar


def _choice(*words: str) -> Reader:
    """A reader of one of these words, in upper or lower case."""
    return _scalar(f"(?ai){'|'.join(words)}", f"{', '.join(words[:-1])} or {words[-1]}", str.lower)


def _list(item: Reader, key: str | None = None) -> Reader:
    def read_list(node: yaml.Node, what: str) -> list[Any]:
        if node.tag == _NULL:
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise Mistake(_line(node), f"{what} must be a list. Start each item with a dash.")
        items = [item(each, f"an item of {what}") for each in node.value]
        seen = set()
        for each in items if key else ():
            if each.fields[key] in seen:
                raise Mistake(each.line, f"{each.fields[key]} is in {what} twice. Remove one.")
            seen.add(each.fields[key])
        return items

    return read_list


def _entry(readers: Mapping[str, Reader], *required: str) -> Callable[[yaml.Node, str], Entry]:
    def read_entry(node: yaml.Node, what: str) -> Entry:
        if not isinstance(node, yaml.MappingNode):
            raise Mistake(_line(node), f"{what} must have fields, such as '{required[0]}:'.")
        fields = {}
        for key, value in node.value:
            name = key.value.lower() if isinstance(key, yaml.ScalarNode) else "this"
            if name not in readers:
                raise Mistake(_line(key), f"{name} is not one of {', '.join(readers)}.")
            if name in fields:
                raise Mistake(_line(key), f"{name} is given twice. Remove one.")
            fields[name] = readers[name](value, name)
        if missing := [each for each in required if each not in fields]:
            raise Mistake(_line(node), f"{what} needs {' and '.join(missing)}.")
        return Entry(_line(node), fields)

    return read_entry


_NAME = _scalar(r"[a-z0-9][a-z0-9._-]{0,62}", "1 to 63 lower-case letters, digits, dots or dashes")
_TEXT = _scalar(r".{1,255}", "one line of 1 to 255 characters")
_NUMBER = _scalar(r"[0-9]{1,9}", "a whole number", int)
_TRUTH = _scalar(f"(?ai){'|'.join(_TRUTHS)}", "true or false", lambda word: _TRUTHS[word.lower()])
_MEMBER = {"project": _TEXT, "max_servers": _NUMBER, "max_vcpus": _NUMBER, "max_memory_mb": _NUMBER}
_POOL = {
    "name": _NAME,
    **dict.fromkeys(("flavor", "image", "network", "availability_zone", "key_name"), _TEXT),
    **dict.fromkeys(("size", "min_size", "max_size", "root_volume_gb"), _NUMBER),
    **dict.fromkeys(("headroom", "idle_minutes"), _NUMBER),
    "consolidate": _choice("live", "cold", "never"),
    "heal": _TRUTH,
    "security_groups": _list(_TEXT),
    "attachment": _choice("auto", "trunk", "tunnel", "address-pair", "bridge"),
}
_ZONE = {
    "name": _NAME,
    "description": _scalar(r".{0,255}", "one line of up to 255 characters"),
    "packing": _choice("spread", "pack"),
    "heal": _TRUTH,
    "members": _list(_entry(_MEMBER, "project"), "project"),
    "pools": _list(_entry(_POOL, "name", "flavor", "image", "network"), "name"),
}
_ZONES = _list(_entry(_ZONE, "name"), "name")
