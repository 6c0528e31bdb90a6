"""Every use of something private in Nova or oslo.messaging. A test fails when any of it changes.

Nova expects one compute service a process. This package lets many share one.
"""

import contextlib

from oslo_concurrency import lockutils

# Nova loads drivers only from nova.virt, so it is given the abstract one until ours replaces it.
PLACEHOLDER_DRIVER = "driver.ComputeDriver"


def network_cache_held(server_id: str) -> contextlib.AbstractContextManager[object]:
    """Keep Nova from refreshing its list of a server's ports, which would drop one in transit."""
    return lockutils.lock(f"refresh_cache-{server_id}")
