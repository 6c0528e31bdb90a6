"""Showing the controller that this scheduler runs our filters."""

import functools
import threading
import time
from typing import Any

import nova.conf
from nova.scheduler.client import report
from oslo_log import log

from nova_nested.common import filter_heartbeats

LOG = log.getLogger(__name__)
CONF = nova.conf.CONF


@functools.cache
def start() -> None:
    if "NestedZoneFilter" in CONF.filter_scheduler.enabled_filters:
        threading.Thread(target=_beat_forever, name="nova-nested", daemon=True).start()


def beat(placement: Any) -> None:
    trait = filter_heartbeats.trait(CONF.host, time.time())
    placement.put(f"/traits/{trait}", None, version="1.6").raise_for_status()
    own = f"/traits?name=startswith:{filter_heartbeats.prefix_of(CONF.host)}"
    for each in placement.get(own, version="1.6").json()["traits"]:
        if each < trait:
            placement.delete(f"/traits/{each}", version="1.6")


def _beat_forever() -> None:
    # A client of its own, so that the scheduler's workers inherit no connection that is in use.
    client = functools.cache(report.SchedulerReportClient)
    while True:
        # First, so that no lock is held while the scheduler forks them.
        time.sleep(filter_heartbeats.INTERVAL)
        try:
            beat(client())
        except Exception as error:
            LOG.warning("Cannot show that nova-nested's filters are loaded: %s", error)
