"""Telling the records and Placement whether a host can be reached."""

import contextlib
import threading

from oslo_log import log

from nova_nested import names
from nova_nested.cloud import placement, rest
from nova_nested.compute import channel as channels
from nova_nested.compute import link as links
from nova_nested.compute.shared import Shared
from nova_nested.db import leases

LOG = log.getLogger(__name__)


class Presence:
    """Any thread may call, since the host's steward may be stalled on the lost link."""

    def __init__(self, shared: Shared, lease: leases.Lease, link: links.Link) -> None:
        self._shared, self._lease, self._link = shared, lease, link
        self._lock = threading.Lock()
        self._shown: channels.Channel | None = None

    @property
    def is_shown(self) -> bool:
        return self._shown is not None

    @property
    def is_linked(self) -> bool:
        """Shown, and not by a link whose loss is still to be recorded."""
        shown = self._shown
        return shown is not None and shown.is_open

    def show(self, channel: channels.Channel) -> None:
        with self._lock:
            if channel is not self._shown and channel.is_open and not channel.is_quiet:
                self._write(connected=True, problem=None)
                self._shown = channel

    def check(self) -> None:
        """If the link is lost or quiet, close the host at once: the controller may be busy."""
        with self._lock:
            channel = self._link.channel
            if self._shown is None or (channel and not channel.is_quiet):
                return
            self._write(connected=False)
            self._shown = None
            with contextlib.suppress(rest.CloudError):
                placement.set_trait(
                    self._shared.cloud, self._lease.host_id, names.CLOSED_TRAIT, True
                )
        self._shared.wake_controller()

    def withdraw(self, **values: object) -> None:
        with self._lock:
            self._shown = None
            try:
                self._write(connected=False, **values)
            except Exception as error:
                LOG.warning("Cannot record that %s is not served: %s", self._lease.host_id, error)

    def _write(self, **values: object) -> None:
        with self._shared.database.transaction() as connection:
            leases.write(connection, self._lease, **values)
        self._shared.wake_controller()
