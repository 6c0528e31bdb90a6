"""The heartbeats of all a worker's hosts, in one call to nova-api.

A host that is left out of one, for whatever reason, soon sends its own through the conductor.
"""

import time
from collections.abc import Callable, Mapping

import nova.conf
from oslo_log import log

from nova_nested.cloud import rest, services
from nova_nested.compute.manager.service import HostService

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# Well within nova-api's limit on a request's body.
_HOSTS_A_CALL = 1000


def send(cloud: rest.Cloud, beating: Mapping[str, HostService]) -> None:
    """For these hosts, by their names in Nova."""
    hosts, began = list(beating), time.monotonic()
    for start in range(0, len(hosts), _HOSTS_A_CALL):
        for host in services.report_up(cloud, hosts[start : start + _HOSTS_A_CALL]):
            beating[host].note_heartbeat(began)


def send_forever(cloud: rest.Cloud, beating: Callable[[], Mapping[str, HostService]]) -> None:
    is_working = True
    while True:
        time.sleep(NOVA.report_interval or NOVA.service_down_time / 6)
        try:
            send(cloud, beating())
            is_working = True
        except Exception as error:
            if is_working:
                LOG.warning("Each host sends its own heartbeats, as nova-api took none: %s", error)
            is_working = False
