"""Shutting all servers down, while the link stays up for their volumes and tunnels."""

import asyncio

from msgspec.structs import replace

from nova_nested.agent.config import Config
from nova_nested.agent.daemon.connection import Connection
from nova_nested.agent.daemon.host import Host
from nova_nested.agent.link import identity
from nova_nested.agent.volumes import sockets
from nova_nested.protocol import frames, messages
from nova_nested.protocol.requests import Request

# These keep servers running, or only read.
_STILL_SERVED = (
    *(messages.AwaitVolumes, messages.ConnectVolume, messages.ConnectTunnel),
    *(messages.SetDirectPaths, messages.DescribePeers),
    *(messages.ReadConsole, messages.DescribePorts, messages.MeasureAll, messages.Credentials),
)


class StoppingHost(Host):
    """A host that is going down. It takes no change, and its report stays as it was.

    Nova would keep a server stopped for good if it heard that the server had stopped.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.servers.take_up_running()
        self._states = self.registry.states() | {
            server_id: messages.Power.RUNNING
            for server_id, record in self.registry.records.items()
            if record and record.start_on_boot and not record.migration
        }

    def answer(self, request: Request, asked_as: identity.Identity) -> frames.Result:
        if isinstance(request, messages.Describe):
            return replace(self._report(), servers=self._states)
        if isinstance(request, _STILL_SERVED):
            return super().answer(request, asked_as)
        # The worker sends each server's ports anew on a new link.
        if isinstance(request, messages.SetPorts):
            record = self.registry.records.get(request.server_id)
            if record and record.spec.ports == request.ports:
                return messages.Done()
        return messages.Failure(messages.Cause.HOST, "The host is shutting down. Try again later.")

    @property
    def needs_link(self) -> bool:
        records = self.registry.records.items()
        specs = (r.spec for server_id, r in records if r and self.registry.running(server_id))
        return any(s.volumes or any(p.attachment == "tunnel" for p in s.ports) for s in specs)


async def shut_down(config: Config) -> None:
    host = StoppingHost(config)
    link = asyncio.create_task(Connection(config, host).keep()) if host.needs_link else None
    await asyncio.to_thread(host.servers.shut_down_all, config.shutdown_timeout)
    host.registry.on_change = lambda: None
    if link:
        link.cancel()
    # Python waits at its exit for the thread that answers AwaitVolumes.
    sockets.of(config).stop_waiting()
