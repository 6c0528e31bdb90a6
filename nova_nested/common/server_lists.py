"""Naming the list of servers that a user has confirmed, which may be too long for a request."""

import hashlib
from collections.abc import Iterable


def digest(server_ids: Iterable[str]) -> str:
    """The SHA-256 of the sorted IDs, joined by commas."""
    return hashlib.sha256(",".join(sorted(set(server_ids))).encode()).hexdigest()
