"""The key `healthcheck`, with Compose's fields."""

import dataclasses
import re

import yaml

from nova_nested.server_settings.nodes import Reader, arguments, fields, mistake, text

_UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(us|ms|s|m|h)")
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 24 * 3600
_MOST_RETRIES = 1000
_DISABLED = ("NONE",)


@dataclasses.dataclass(frozen=True)
class Healthcheck:
    """What a user has set, in seconds. An empty test or a zero leaves the image's value."""

    test: tuple[str, ...] = ()
    interval: float = 0
    timeout: float = 0
    retries: int = 0
    start_period: float = 0
    start_interval: float = 0


def read(node: yaml.Node) -> Healthcheck:
    given = fields(node, _READERS)
    return Healthcheck(_DISABLED) if given.pop("disable", False) else Healthcheck(**given)


def _test(node: yaml.Node) -> tuple[str, ...]:
    words = arguments(node) if isinstance(node, yaml.SequenceNode) else ("CMD-SHELL", text(node))
    if words != _DISABLED and not (any(words[1:2]) and words[0] in ("CMD", "CMD-SHELL")):
        raise mistake(node, "write test as [CMD, PROGRAM, ...], as a shell's command, or as [NONE]")
    return words


def _seconds(node: yaml.Node) -> float:
    if not (typed := text(node)) or (typed != "0" and _PART.sub("", typed)):
        raise mistake(node, "write a time with its unit, such as 10s, 500ms or 1m30s")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(typed))
    if seconds and not _SHORTEST_SECONDS <= round(seconds, 6) <= _LONGEST_SECONDS:
        raise mistake(node, "a time must be from 100ms to 24h")
    return round(seconds, 6)


def _retries(node: yaml.Node) -> int:
    if not re.fullmatch("[0-9]{1,9}", typed := text(node)) or int(typed) > _MOST_RETRIES:
        raise mistake(node, f"retries must be a whole number up to {_MOST_RETRIES}")
    return int(typed)


def _is_true(node: yaml.Node) -> bool:
    if (value := yaml.SafeLoader.bool_values.get(text(node).lower())) is None:
        raise mistake(node, "disable must be true or false")
    return bool(value)


_READERS: dict[str, Reader] = {
    "test": _test,
    **dict.fromkeys(("interval", "timeout", "start_period", "start_interval"), _seconds),
    "retries": _retries,
    "disable": _is_true,
}
