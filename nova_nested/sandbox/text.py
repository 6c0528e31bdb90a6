"""Making a host's words safe for logs, faults, web pages and terminals."""

import re

_UNSAFE = re.compile(r"[^A-Za-z0-9 .,:;!?'()=+*/_@#-]")


def clean(text: object, limit: int = 200) -> str:
    """Reduce text to one line of plain ASCII, with no escape, markup or format directive."""
    line = " ".join(shortened(str(text), limit * 4).split())
    return shortened(_UNSAFE.sub("?", line), limit)


def shortened(text: str, limit: int) -> str:
    """Cut out the middle, since an error starts with the cause and ends with the remedy."""
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[: limit - 3 - half]}...{text[-half:]}"
