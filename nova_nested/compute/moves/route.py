"""The way of a move's bytes: straight from host to host if they connect, or else by the gateway."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from oslo_log import log

from nova_nested.common import names
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host import resuming
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.moves import peer_rpc
from nova_nested.db import hosts, records
from nova_nested.protocol import messages
from nova_nested.sandbox import peers
from nova_nested.sandbox.tickets import Terms

LOG = log.getLogger(__name__)

Tickets = tuple[messages.Ticket, messages.Ticket]


class Route:
    """The streams of one move, between a host of this worker's and another."""

    def __init__(self, host: HostContext, context: Any, other: records.Host) -> None:
        self._host, self._context, self._other = host, context, other
        self._streams = host.shared.streams
        # Once it is false, the rest of the move goes through the gateway.
        self.is_direct = peers.may_transfer(host.record, other)

    @contextlib.contextmanager
    def stream(self, ours: Terms, theirs: Terms) -> Iterator[Tickets]:
        """A ticket for each host, which it uses alike on either path. Leaving ends the stream."""
        if self.is_direct:
            with (
                self._streams.to_host(_control(ours, theirs)) as (our_ticket, _),
                self._streams.to_host(_control(theirs, ours)) as (their_ticket, _),
            ):
                self.is_direct = self._meet((our_ticket, their_ticket), ours)
                if self.is_direct:
                    yield our_ticket, their_ticket
                    return
        with self._streams.between(ours, theirs) as tickets:
            yield tickets

    def _meet(self, tickets: Tickets, terms: Terms) -> bool:
        """Have the other host dial this one, or else this one dial the other."""
        host, name = self._host, names.service_name(self._other.id)
        idle_seconds = terms.limits(host.shared.conf.compute.call_timeout).idle_seconds
        ours, theirs = (
            messages.MeetPeer(ticket, peer, idle_seconds)
            for ticket, peer in zip(
                tickets, peers.for_stream(host.record, self._other), strict=True
            )
        )
        try:
            host.link.tell_once(ours)
            answer = peer_rpc.ask_host(self._context, name, replace(theirs, dial=True))
            if isinstance(answer, messages.PeerUnreachable):
                answer = host.link.ask_once(replace(ours, dial=True), *peer_rpc.ANSWERS)
        except (HostError, Explained) as error:
            # The gateway would do no better, and the next try may be direct again.
            if resuming.is_cut(error):
                raise
            LOG.warning("%s and %s did not try a direct path: %s", host.name, name, error)
            return False
        is_met = isinstance(answer, messages.Done)
        way = "directly" if is_met else "through the gateway, as neither host reaches the other"
        LOG.info("The %s of server %s goes %s", terms.purpose, terms.server_id, way)
        return is_met


def cut_refused(shared: Shared) -> None:
    """End the moves' streams of hosts that are refused, which only their own workers notice."""
    for host_id, key in {(e.host_id, e.key_fingerprint) for e in shared.streams.of_moves()}:
        with shared.database.transaction() as connection:
            host = hosts.get(connection, host_id)
        if host is None or host.key_fingerprint != key or not peers.is_in_good_standing(host):
            shared.streams.cut(host_id)


def _control(own: Terms, other: Terms) -> Terms:
    return dataclasses.replace(own, direct_to=other.host_id)
