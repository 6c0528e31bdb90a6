"""Giving one host its table of direct paths, and asking it which peers it reaches."""

from concurrent import futures

from oslo_log import log

from nova_nested.compute.exceptions import ChannelClosed, Explained, HostError
from nova_nested.compute.host.channel import Channel
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol import messages
from nova_nested.protocol.requests import Request
from nova_nested.sandbox.conversation import Result

LOG = log.getLogger(__name__)


class DirectTable:
    """Never waits for the host, and has one request under way at most. For one thread."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        # What the host has confirmed, and on which connection: a new agent may have lost it.
        self._told: tuple[Channel, messages.SetDirectPaths] | None = None
        self._asked: tuple[Channel, Request, futures.Future[Result]] | None = None
        self._connected: tuple[str, ...] = ()
        self._failure = ""

    def ask(self, table: messages.SetDirectPaths) -> futures.Future[Result] | None:
        """Send the table unless the host has it, and otherwise ask about its peers."""
        self.collect()
        if self._asked or not (channel := self._host.link.connection.channel):
            return None
        is_told = self._told == (channel, table)
        if is_told and not table.peers:
            return None
        request = messages.DescribePeers() if is_told else table
        self._asked = channel, request, channel.call(request)
        return self._asked[2]

    def collect(self) -> None:
        """Take the host's answer, if that has come."""
        if not self._asked or not self._asked[2].done():
            return
        (channel, request, answer), self._asked = self._asked, None
        try:
            if isinstance(request, messages.SetDirectPaths):
                self._told = None
                self._host.link.collect(answer, messages.Done)
                self._told, self._failure = (channel, request), ""
            else:
                self._connected = self._host.link.collect(answer, messages.PeersConnected).host_ids
        except (ChannelClosed, Explained, HostError) as error:
            self._connected = ()
            if self._failure != (failure := str(error)):
                LOG.warning("Cannot update the direct paths of %s: %s", self._host.name, error)
            self._failure = failure

    def peers(self, table: messages.SetDirectPaths) -> dict[str, bool] | None:
        """What the host's record is to say. Its word counts only for the peers in its table."""
        if not table.networks and self._told and not self._told[1].networks and not self._asked:
            return None
        return {each.host_id: each.host_id in self._connected for each in table.peers}
