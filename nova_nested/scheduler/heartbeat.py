"""Showing the controller that this scheduler runs our filters."""

import functools
import time
from typing import Any

import nova.conf
from nova.scheduler.client import report

from nova_nested.common import filter_heartbeats, periodic

CONF = nova.conf.CONF


@functools.cache
def start() -> None:
    if "NestedZoneFilter" in CONF.filter_scheduler.enabled_filters:
        # A client of its own, made after the scheduler has forked, so that no worker inherits it.
        client = functools.cache(report.SchedulerReportClient)
        purpose, seconds = "show that nova-nested's filters are loaded", filter_heartbeats.INTERVAL
        periodic.Schedule(periodic.Task(purpose, seconds, lambda: beat(client()))).start()


def beat(placement: Any) -> None:
    trait = filter_heartbeats.trait(CONF.host, time.time())
    placement.put(f"/traits/{trait}", None, version="1.6").raise_for_status()
    own = f"/traits?name=startswith:{filter_heartbeats.prefix_of(CONF.host)}"
    for each in placement.get(own, version="1.6").json()["traits"]:
        if each < trait:
            placement.delete(f"/traits/{each}", version="1.6")
