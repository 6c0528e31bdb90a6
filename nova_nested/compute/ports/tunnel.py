"""One host's tunnel to one service, as the host's worker sees it."""

import math
import time
from collections.abc import Collection

from oslo_log import log

from nova_nested.cloud import neutron
from nova_nested.common import join_tokens
from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.exceptions import HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.host.meetings import Meeting
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.wiring import tunnel_rpc

LOG = log.getLogger(__name__)

SERVICE_DOWN = "Its tunnel service is down."

_SLOW = "The tunnel is slow to open. Try again."
_REMINDER_SECONDS = 3
# What both ends need to dial again, once the host has its ticket.
_DIAL_SECONDS = 1.5
# By then a service that still has its lease has seen that a port has left, and Nova has deleted
# a port that it is going to delete.
_DEPARTURE_SECONDS = 20


class Tunnel:
    """Both ends dial their meeting by themselves. This only reminds them while it is not joined."""

    def __init__(self, host: HostContext, meeting: Meeting) -> None:
        self._host, self._shared, self.meeting = host, host.shared, meeting
        self.is_joined = False
        self.problem = _SLOW
        # The link on which the host has been reminded since the stream ended.
        self._channel: object = None
        self._first_reminded_at = self._reminded_at = math.inf
        # The ports that the service may give to the host, and since when each should be gone.
        self._given: dict[str, float | None] = {}

    @property
    def has_changed(self) -> bool:
        return self._shared.meetings.is_joined(self.meeting) != self.is_joined

    @property
    def is_lost(self) -> bool:
        """Whether the stream stays down although the host is there to dial."""
        is_reminded = self._channel is self._host.link.connection.channel is not None
        is_late = time.monotonic() - self._first_reminded_at > _DIAL_SECONDS
        return not self.is_joined and is_reminded and is_late

    @property
    def awaits_departure(self) -> bool:
        return any(since is not None for since in self._given.values())

    def look(self) -> None:
        was_joined, self.is_joined = self.is_joined, self._shared.meetings.is_joined(self.meeting)
        if self.is_joined != was_joined:
            state = "has a" if self.is_joined else "has lost its"
            LOG.info("%s %s tunnel to %s", self._host.name, state, self.meeting.service)
        if self.is_joined:
            self._channel, self.problem = None, _SLOW

    def remind(self, is_service_live: bool) -> None:
        """Send each end its ticket, if that is due. An end that has it already dials at once."""
        host, channel = self._host, self._host.link.connection.channel
        is_first = channel is not self._channel
        if channel is None:
            self.problem = "The host is not connected."
            return
        if not is_first and time.monotonic() - self._reminded_at < _REMINDER_SECONDS:
            return
        try:
            try:
                if is_service_live:
                    client = tunnel_rpc.client(self._shared.conf)
                    client.connect(self.meeting.service, self._order())
            finally:
                # The service's relay may be there without the service, or without the broker.
                host.link.tell_once(messages.ConnectTunnel(self._ticket(self.meeting.for_host)))
        except (CannotWire, HostError) as error:
            if str(error) != self.problem:
                service = self.meeting.service
                LOG.warning("Cannot open the tunnel of %s to %s: %s", host.name, service, error)
            self.problem = str(error)
        else:
            self.problem = _SLOW if is_service_live else SERVICE_DOWN
        self._channel, self._reminded_at = channel, time.monotonic()
        if is_first:
            self._first_reminded_at = self._reminded_at

    def leaks_port(self, own: Collection[records.PortBinding], is_service_live: bool) -> bool:
        """Whether the host can still use a port that it has lost, since the service is away.

        `own` are the host's bindings. A port that Neutron has deleted, or has bound to another
        machine, passes no frame there.
        """
        now, service = time.monotonic(), self.meeting.service
        for each in own:
            is_plugged = each.tap and each.tunnel_host == service
            if is_plugged or (each.port_id in self._given and not is_service_live):
                self._given[each.port_id] = None
            elif each.port_id in self._given:
                self._given[each.port_id] = self._given[each.port_id] or now
        for port_id in self._given.keys() - {each.port_id for each in own}:
            self._given[port_id] = self._given[port_id] or now
        due = [i for i, at in self._given.items() if at and now - at > _DEPARTURE_SECONDS]
        left = {} if is_service_live else neutron.among(self._shared.cloud, neutron.Port, due)
        # One that is bound elsewhere now may be unbound later, and then passes frames again.
        self._given = {i: at for i, at in self._given.items() if i not in due}
        self._given |= dict.fromkeys(left, now)
        return any(not port.host or port.host == service for port in left.values())

    def _ticket(self, secret: bytes) -> messages.Ticket:
        return messages.Ticket(self._shared.streams.worker_id, secret)

    def _order(self) -> tunnel_rpc.StreamOrder:
        shared, record = self._shared, self._host.record
        return tunnel_rpc.StreamOrder(
            host_id=record.id,
            key_fingerprint=self.meeting.key_fingerprint,
            epoch=record.epoch,
            ticket=self._ticket(self.meeting.for_service),
            gateway_url=join_tokens.gateway_url(shared.conf, record.project_id),
            address=shared.streams.private_address,
            authorities=shared.trust.certificates_pem,
        )
