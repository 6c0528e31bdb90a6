"""Noticing a scheduler that has lost our filters, as when a deployment tool rewrites nova.conf."""

import time

from oslo_log import log

from nova_nested.cloud import rest, schedulers
from nova_nested.common import filter_heartbeats

LOG = log.getLogger(__name__)

# A scheduler that has just started, or found Placement down, is a beat behind.
_PATIENCE = 2 * filter_heartbeats.INTERVAL


class FilterWatcher:
    """Knows whether any scheduler would put strangers' servers on delegated hosts."""

    def __init__(self, cloud: rest.Cloud) -> None:
        self._cloud = cloud
        self._missing_since: float | None = None
        # None until it can tell.
        self.are_loaded: bool | None = None

    def refresh(self) -> None:
        found, now = schedulers.look(self._cloud), time.monotonic()
        if not found.unfiltered or not found.has_any_sign:
            self._missing_since = None
            self.are_loaded = True if found.up and found.has_any_sign else None
            return
        self._missing_since = self._missing_since or now
        if now - self._missing_since >= _PATIENCE:
            self.are_loaded = False
            LOG.error(
                "nova-scheduler on %s runs without nova-nested's filters, so every delegated host "
                "is disabled. Run 'nova-nested-manage cloud enable', and restart it.",
                ", ".join(found.unfiltered),
            )
