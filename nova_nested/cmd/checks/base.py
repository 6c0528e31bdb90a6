"""What a check is."""

from collections.abc import Callable, Iterator

from oslo_config import cfg
from oslo_upgradecheck.upgradecheck import Code, Result

Findings = Iterator[Result]
Check = Callable[[cfg.ConfigOpts], Findings]


def failure(text: str) -> Result:
    return Result(Code.FAILURE, text)


def note(text: str) -> Result:
    """A success that would mislead without these words."""
    return Result(Code.SUCCESS, text)


def warning(text: str) -> Result:
    return Result(Code.WARNING, text)
