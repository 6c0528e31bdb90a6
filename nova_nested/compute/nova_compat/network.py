"""Nova's cache of a server's ports."""

import contextlib

from oslo_concurrency import lockutils


def cache_held(server_id: str) -> contextlib.AbstractContextManager[object]:
    """Keep Nova from refreshing its list of a server's ports, which would drop one in transit."""
    return lockutils.lock(f"refresh_cache-{server_id}")
