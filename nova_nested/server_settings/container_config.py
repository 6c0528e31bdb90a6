"""User data that has the line #container-config above its settings.

nova-api imports this, so it needs only what Nova has. No error quotes a value: it may be secret.
"""

import base64
import dataclasses
import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from nova_nested.common.exceptions import Unusable

HEADER = "#container-config"
# Nova takes 48 KiB of user data, so only aliases can exceed this.
_MOST_CHARACTERS = 64 * 1024
# Lines that may stand above the settings: comments, YAML's directives and its document marker.
_PREAMBLE = re.compile(rb"\s*(?:(?:[#%].*|---(?=\s|\Z))\s*)*")
_HEADER = re.compile(rb"(?im)^[ \t]*(?:---[ \t]+)?#[# \t]*container[-_]?config:?(?:\s|\Z)")
# The first lines by which cloud-init and others know their own user data.
_OF_OTHERS = re.compile(rb"\s*#(?:!|cloud-|include|part-handler|# *template:|ps1)")
_USER = re.compile(r"[^:\s]+(:[^:\s]+)?")
_NOT_PASSABLE = re.compile("[\0\ud800-\udfff]")
# With Docker's names for them.
_POLICIES = {
    **{each: each for each in ("never", "on-failure", "always")},
    **{"no": "never", "unless-stopped": "always"},
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a user has set. None leaves the image's setting as it is."""

    env: dict[str, str] = dataclasses.field(default_factory=dict)
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    workdir: str | None = None
    user: str | None = None
    restart: str = "never"


def of_user_data(encoded: str | None) -> Settings | None:
    """Parse user data from base64. None for user data of any other kind. Raises Unusable."""
    try:
        return parse(base64.b64decode(encoded or ""))
    except ValueError:
        return None


def parse(data: bytes) -> Settings | None:
    if not has_header(outline(data)):
        return None
    document = _compose(data)
    if document is None:
        return Settings()
    if not isinstance(document, yaml.MappingNode):
        raise _mistake(document, "write each setting as 'key: value', with a space after the colon")
    found = {}
    for name, key, value in _pairs(document, str.lower):
        if name not in _READERS:
            raise _mistake(key, f"there is no such key. Use {', '.join(_READERS)}")
        if not _is_null(value):
            found[name] = _READERS[name](value)
    settings = Settings(**found)
    words = (*settings.env.items(), settings.entrypoint or (), settings.command or ())
    if sum(len(word) for each in words for word in each) > _MOST_CHARACTERS:
        raise _mistake(
            document, "with its aliases it is over 64 KiB. Put large values in the image"
        )
    return settings


def outline(data: bytes) -> bytes:
    """User data as far as it is ASCII, with LF line ends, for telling what kind it is."""
    # The zeros are those of UTF-16, which PowerShell writes and PyYAML reads.
    plain = data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    return b"\n".join(plain.splitlines())


def has_header(lines: bytes) -> bool:
    """Whether an `outline` has the line #container-config."""
    preamble = _PREAMBLE.match(lines)
    return bool(preamble and _HEADER.search(preamble[0]) and not _OF_OTHERS.match(lines))


def _compose(data: bytes) -> Any:
    """Nodes keep their lines, and text as typed: 0123 and `no` become no number or boolean."""
    try:
        documents = [each for each in yaml.compose_all(data, yaml.SafeLoader) if not _is_null(each)]
    except yaml.MarkedYAMLError as error:
        marks = (error.context_mark, error.problem_mark)
        opened, line = (mark.line + 1 if mark else None for mark in marks)
        since = f", in what starts on line {opened}" if opened not in (None, line) else ""
        advice = "Indent with spaces, and put values with odd characters in single quotes."
        raise Unusable(f"{HEADER}, line {line}: this is not YAML{since}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise Unusable(f"{HEADER}, line {line}: this is not text. Save it as UTF-8.") from None
    except (RecursionError, ValueError, OverflowError):
        raise Unusable(
            f"{HEADER} is nested too deeply, or has a bad escape. Simplify it."
        ) from None
    if len(documents) > 1:
        raise _mistake(documents[1], "a second document starts here. Remove the --- above it")
    return documents[0] if documents else None


def _mistake(node: yaml.Node, what: str) -> Unusable:
    return Unusable(f"{HEADER}, line {node.start_mark.line + 1}: {what}.")


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _pairs(
    node: yaml.MappingNode, fold: Callable[[str], str] = str
) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    seen = set()
    for key, value in node.value:
        if (name := fold(_text(key))) in seen:
            raise _mistake(key, "this key is there twice. Remove one")
        seen.add(name)
        yield name, key, value


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _mistake(node, "a single value belongs here. If it is one, put it in quotes")
    # A password that starts with ! or & would be taken for a tag or an anchor, and be lost.
    is_swallowed = not node.value and not node.style and node.end_mark.index > node.start_mark.index
    if is_swallowed or not node.tag.startswith("tag:yaml.org,2002:"):
        raise _mistake(node, "a value starts with ! or &. Put it in quotes")
    if _NOT_PASSABLE.search(node.value):
        raise _mistake(node, "an escape gives what no program can be passed. Use single quotes")
    return str(node.value)


def _environment(node: yaml.Node) -> dict[str, str]:
    if isinstance(node, yaml.MappingNode):
        entries = [(key, name, "=", _text(value)) for name, key, value in _pairs(node)]
    elif isinstance(node, yaml.SequenceNode):
        entries = [(each, *_text(each).partition("=")) for each in node.value]
    else:
        entries = [(node, "", "", "")]
    for place, name, sign, _ in entries:
        if not name or not sign or "=" in name:
            raise _mistake(place, "write a variable under env as 'NAME: value' or '- NAME=value'")
    return {name: value for _, name, _, value in entries}


def _arguments(node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode):
        return tuple(map(_text, node.value))
    try:
        return tuple(shlex.split(_text(node)))
    except ValueError:
        raise _mistake(node, "a quote is not closed. Close it, or write a list") from None


def _folder(node: yaml.Node) -> str:
    if not (path := _text(node)).startswith("/"):
        raise _mistake(node, "workdir must start with /")
    return path


def _user(node: yaml.Node) -> str:
    if not _USER.fullmatch(user := _text(node)):
        raise _mistake(node, "write user as NAME, UID, NAME:GROUP or UID:GID")
    return user


def _policy(node: yaml.Node) -> str:
    if (policy := _text(node).lower().replace("_", "-")) not in _POLICIES:
        raise _mistake(node, "restart must be never, on-failure or always")
    return _POLICIES[policy]


_READERS: dict[str, Callable[[yaml.Node], Any]] = {
    "env": _environment,
    "entrypoint": _arguments,
    "command": _arguments,
    "workdir": _folder,
    "user": _user,
    "restart": _policy,
}
KEYS = frozenset(_READERS)
