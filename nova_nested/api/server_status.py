"""The status that the API gives a server on a delegated host."""

from nova_nested.api.call import Call
from nova_nested.cloud import servers

_SINCE = (1, 6)
# Only the host can tell whether these still hold.
_ALIVE = ("ACTIVE", "PAUSED", "SUSPENDED", "RESCUE")


def shown(call: Call, server: servers.Server, is_connected: bool) -> str:
    """Nova's, unless that is the last word of a host that is no longer connected."""
    is_unknown = not is_connected and server.status in _ALIVE
    return "UNKNOWN" if is_unknown and call.microversion >= _SINCE else server.status
