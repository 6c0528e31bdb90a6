"""Counting a host's breaches of the protocol, until they put it in quarantine."""

import prometheus_client
from oslo_log import log

from nova_nested.common import notify
from nova_nested.compute.host.shared import Shared
from nova_nested.db import offences

LOG = log.getLogger(__name__)

_OFFENCES = prometheus_client.Counter("nested_compute_offences", "Breaches of the protocol")


def record_offence(shared: Shared, host_id: str, offence: str) -> None:
    LOG.warning("Host %s broke the protocol: %s", host_id, offence)
    _OFFENCES.inc()
    options = shared.conf.compute
    quarantined = shared.database.run(
        offences.record, host_id, offence, options.quarantine_offences, options.quarantine_window
    )
    if quarantined:
        LOG.warning("Host %s is in quarantine", host_id)
        shared.notify("host.quarantine", notify.payload(quarantined))
        shared.wake_controller()
