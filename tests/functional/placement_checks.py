"""Switching the scheduling checks off."""

import contextlib
import re
import time

from nova_nested.common import filter_heartbeats

NO_ADMISSION = "nova_nested.sandbox.admission:refusal=lambda *arguments: None"
# Nova's own default, so that these tests also show that it takes what our hosts report.
STOCK_FILTERS = "ComputeFilter,ImagePropertiesFilter"


@contextlib.contextmanager
def scheduler(cloud, request_filter, host_filter):
    # Without the checks, a host that an earlier test is still reclaiming would be chosen.
    cloud.contents()
    loader = "all_filters" if request_filter else "host_filters"
    enabled = STOCK_FILTERS + (",NestedZoneFilter" if host_filter else "")
    conf = (cloud.lab.etc / "nova.conf").read_text()
    conf = conf.replace("nova_nested.scheduler.all_filters", f"nova_nested.scheduler.{loader}")
    file = cloud.lab.etc / "checks.conf"
    file.write_text(re.sub(r"enabled_filters = .*", f"enabled_filters = {enabled}", conf))
    command = ["nova-scheduler", "--config-file", file]
    with _unnoticed(cloud), cloud.replaced("nova-scheduler", command, "Starting scheduler"):
        yield


@contextlib.contextmanager
def _unnoticed(cloud):
    """Or the controller would disable every host, which is a check of its own."""
    (service,) = cloud.admin.compute.services(binary="nova-scheduler")
    path = f"/traits/{filter_heartbeats.trait(service.host, time.time() + 3600)}"
    cloud.admin.placement.put(path, microversion="1.39", raise_exc=True)
    try:
        yield
    finally:
        cloud.admin.placement.delete(path, microversion="1.39", raise_exc=True)
