"""Making a host's words safe for logs, faults, web pages and terminals."""

import re

_UNSAFE = re.compile(r"[^A-Za-z0-9 .,:;!?'()=+*/_@#-]")


def clean(text: object, limit: int = 200) -> str:
    """One line of plain ASCII, with no escape, markup or format directive."""
    line = " ".join(str(text)[: limit * 4].split())
    line = _UNSAFE.sub("?", line)
    return line if len(line) <= limit else line[: limit - 3] + "..."
