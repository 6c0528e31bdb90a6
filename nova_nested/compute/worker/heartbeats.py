"""The heartbeats of all a worker's hosts, in one call to nova-api.

A host that is left out of one, for whatever reason, soon sends its own through the conductor.
"""

import time
from collections.abc import Mapping

from nova_nested.cloud import rest, services
from nova_nested.compute.worker.host_service import HostService

# Well within nova-api's limit on a request's body.
_HOSTS_A_CALL = 1000


def send(cloud: rest.Cloud, beating: Mapping[str, HostService]) -> None:
    """Send one heartbeat for these hosts, which are given by their names in Nova."""
    hosts, began = list(beating), time.monotonic()
    for start in range(0, len(hosts), _HOSTS_A_CALL):
        for host in services.report_up(cloud, hosts[start : start + _HOSTS_A_CALL]):
            beating[host].note_heartbeat(began)
