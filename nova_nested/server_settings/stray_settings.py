"""User data that looks like a container's settings, but is not #container-config.

No error quotes a value: it may be secret.
"""

import base64
import json
import re
import textwrap

from nova_nested.common.exceptions import Unusable
from nova_nested.server_settings import container_config

_COMPOSE_KEYS = {"services", "version", "image", "environment", "working_dir", "ports", "volumes"}
_CLOUD_CONFIG = re.compile(rb"\s*(?:---\s+|## *template:.*\s+)?# *cloud-config", re.IGNORECASE)
_KEY = re.compile(r"^([^\s#:-][^\s:]*) *:", re.MULTILINE)
_VARIABLE = re.compile(rb"(?:export +)?[A-Za-z_]\w*=")


def check_header(encoded: str | None) -> None:
    """Raise Unusable for user data that has only our keys, and so merely lacks its header."""
    lines = _lines(encoded)
    keys = _keys(lines)
    # cloud-init has that one key too.
    is_for_cloud_init = keys == {"user"} and _CLOUD_CONFIG.match(lines)
    if keys and keys <= container_config.KEYS and not is_for_cloud_init:
        raise Unusable(
            f"The user data sets {', '.join(sorted(keys))}, and would be ignored. "
            f"Make {container_config.HEADER} its first line."
        )


def are_in(encoded: str | None) -> bool:
    """Whether it is a #cloud-config, a list of variables, or mostly our keys and Compose's."""
    lines = _lines(encoded)
    content = [each for each in map(bytes.strip, lines.splitlines()) if each[:1] not in b"#"]
    if _CLOUD_CONFIG.match(lines) or (content and all(map(_VARIABLE.match, content))):
        return True
    keys = _keys(lines)
    return 2 * len(keys & (container_config.KEYS | _COMPOSE_KEYS)) > len(keys)


def _lines(encoded: str | None) -> bytes:
    """The user data's lines. Empty for a script, or for #container-config itself."""
    try:
        lines = container_config.outline(base64.b64decode(encoded or ""))
    except ValueError:
        return b""
    return b"" if lines.startswith(b"#!") or container_config.has_header(lines) else lines


def _keys(lines: bytes) -> set[str]:
    """The keys at the top of JSON or YAML, whatever mistakes that has further in."""
    text = textwrap.dedent(lines.decode("ascii", "replace"))
    try:
        keys = list(json.loads(text).keys())
    except (ValueError, AttributeError, RecursionError):
        keys = _KEY.findall(text)
    return {each.lower() for each in keys}
