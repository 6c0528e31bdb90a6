"""User data that has the line #container-config above its settings.

nova-api imports this, so it needs only what Nova has. No error quotes a value: it may be secret.
"""

import base64
import dataclasses
import re
from pathlib import PurePosixPath
from typing import Any

import yaml

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import extra_hosts, healthcheck, published_ports
from nova_nested.server_settings.healthcheck import Healthcheck
from nova_nested.server_settings.nodes import HEADER as HEADER
from nova_nested.server_settings.nodes import (
    Reader,
    arguments,
    fields,
    is_null,
    items,
    mistake,
    pairs,
    text,
)
from nova_nested.server_settings.published_ports import PublishedPort

# Nova takes 48 KiB of user data, so only aliases can exceed this.
_MOST_CHARACTERS = 64 * 1024
# Lines that may stand above the settings: comments, YAML's directives and its document marker.
_PREAMBLE = re.compile(rb"\s*(?:(?:[#%].*|---(?=\s|\Z))\s*)*")
_HEADER = re.compile(rb"(?im)^[ \t]*(?:---[ \t]+)?#[# \t]*container[-_]?config:?(?:\s|\Z)")
# The first lines by which cloud-init and others know their own user data.
_OF_OTHERS = re.compile(rb"\s*#(?:!|cloud-|include|part-handler|# *template:|ps1)")
_USER = re.compile(r"[^:\s]+(:[^:\s]+)?")
_MOST_FOLDERS, _LONGEST_FOLDER = 32, 1024
# The host mounts these itself.
_NO_DATA = ("/proc", "/sys", "/dev", "/config-drive")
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
    volumes: tuple[str, ...] = ()
    ports: tuple[PublishedPort, ...] = ()
    extra_hosts: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    healthcheck: Healthcheck | None = None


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
    settings = Settings(**fields(document, _READERS))
    test = settings.healthcheck.test if settings.healthcheck else ()
    words = (*settings.env.items(), settings.entrypoint or (), settings.command or (), test)
    if sum(len(word) for each in words for word in each) > _MOST_CHARACTERS:
        raise mistake(document, "with its aliases it is over 64 KiB. Put large values in the image")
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
        documents = [each for each in yaml.compose_all(data, yaml.SafeLoader) if not is_null(each)]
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
        raise mistake(documents[1], "a second document starts here. Remove the --- above it")
    return documents[0] if documents else None


def _environment(node: yaml.Node) -> dict[str, str]:
    if isinstance(node, yaml.MappingNode):
        entries = [(key, name, "=", text(value)) for name, key, value in pairs(node)]
    elif isinstance(node, yaml.SequenceNode):
        entries = [(each, *text(each).partition("=")) for each in node.value]
    else:
        entries = [(node, "", "", "")]
    for place, name, sign, _ in entries:
        if not name or not sign or "=" in name:
            raise mistake(place, "write a variable under env as 'NAME: value' or '- NAME=value'")
    return {name: value for _, name, _, value in entries}


def _folder(node: yaml.Node) -> str:
    if not (path := text(node)).startswith("/"):
        raise mistake(node, "workdir must start with /")
    return path


def _data_folders(node: yaml.Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_data_folder, items(node, _MOST_FOLDERS))))


def _data_folder(node: yaml.Node) -> str:
    typed = text(node) if isinstance(node, yaml.ScalarNode) else ""
    path = PurePosixPath("/", typed.lstrip("/"))
    if not typed.startswith("/") or ":" in typed or ".." in path.parts:
        raise mistake(node, "name only the container's own folder, such as /var/lib/postgresql")
    if len(typed) > _LONGEST_FOLDER:
        raise mistake(node, f"a folder has more than {_LONGEST_FOLDER} characters. Shorten it")
    if not path.name or any(map(path.is_relative_to, _NO_DATA)):
        raise mistake(node, f"data cannot be all of /, or in {', '.join(_NO_DATA)}. Name a folder")
    return str(path)


def _user(node: yaml.Node) -> str:
    if not _USER.fullmatch(user := text(node)):
        raise mistake(node, "write user as NAME, UID, NAME:GROUP or UID:GID")
    return user


def _policy(node: yaml.Node) -> str:
    if (policy := text(node).lower().replace("_", "-")) not in _POLICIES:
        raise mistake(node, "restart must be never, on-failure or always")
    return _POLICIES[policy]


_READERS: dict[str, Reader] = {
    "env": _environment,
    "entrypoint": arguments,
    "command": arguments,
    "workdir": _folder,
    "user": _user,
    "restart": _policy,
    "volumes": _data_folders,
    "ports": published_ports.read,
    "extra_hosts": extra_hosts.read,
    "healthcheck": healthcheck.read,
}
KEYS = frozenset(_READERS)
