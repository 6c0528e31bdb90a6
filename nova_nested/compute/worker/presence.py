"""Writing down what a worker knows of a host, and above all whether it can be reached."""

import contextlib
import threading

from oslo_log import log

from nova_nested.cloud import placement, rest
from nova_nested.common import names
from nova_nested.compute.host.channel import Channel
from nova_nested.compute.host.connection import Event, State
from nova_nested.compute.host.context import HostContext
from nova_nested.db import leases

LOG = log.getLogger(__name__)


class Presence:
    """Copies a connection's state to the records and Placement.

    Any thread may call, since the host's session may be stalled on the lost link.
    """

    def __init__(self, host: HostContext, lease: leases.Lease) -> None:
        self._shared, self._connection, self._lease = host.shared, host.link.connection, lease
        self._lock = threading.Lock()
        # Spares a write for each loss that is already recorded, or that never was.
        self._has_written_connected = False

    def show(self, channel: Channel) -> None:
        """Open a host that is set up for servers, if it is still heard on this channel."""
        with self._lock:
            self._connection.fire(Event.SERVED, channel)
            if self._connection.state is State.CONNECTED and not self._has_written_connected:
                self.write(connected=True, problem=None)
                self._has_written_connected = True

    def check(self) -> None:
        """Close the host at once if its link is lost or quiet: the controller may be busy."""
        with self._lock:
            if not self._has_written_connected or self._connection.is_heard:
                return
            self.write(connected=False)
            self._has_written_connected = False
            with contextlib.suppress(rest.CloudError):
                placement.set_trait(
                    self._shared.cloud, self._lease.host_id, names.CLOSED_TRAIT, True
                )
        self._shared.wake_controller()

    def withdraw(self, **values: object) -> None:
        with self._lock:
            self._connection.fire(Event.WITHDRAWN, self._connection.channel)
            self._has_written_connected = False
            try:
                self.write(connected=False, **values)
            except Exception as error:
                LOG.warning("Cannot record that %s is not served: %s", self._lease.host_id, error)

    def write(self, **values: object) -> None:
        """Write to the host's record, unless the lease has gone to another worker."""
        self._shared.database.run(leases.write, self._lease, **values)
        self._shared.wake_controller()
