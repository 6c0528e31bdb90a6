"""Which ports of the host's own addresses are taken, by its servers or by its own programs."""

from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import listeners
from nova_nested.agent.state.registry import Registry
from nova_nested.common import host_ports
from nova_nested.protocol.published_ports import MAX_BUSY, BusyPorts, CheckPorts


class PublishedPorts:
    """A server keeps its ports while it is stopped, and until its move away is confirmed."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # Those of the host's own programs, as last probed.
        self.busy: BusyPorts = ()

    def check(self, request: CheckPorts) -> None:
        wanted = {host_ports.name_of(each): each for each in request.ports}
        holders = self._holders()
        if taken := {port for port, by in holders if port in wanted and by != request.server_id}:
            raise AgentError(
                f"Another server has port {host_ports.listed(taken)}. Publish another port."
            )
        own = {port for port, _ in holders}
        with listeners.opened(port for name, port in wanted.items() if name not in own):
            pass

    def probe(self) -> None:
        """Tell the cloud if the host's own programs listen on other ports than before."""
        # A server may come or go while the ports are read.
        before, in_use = self._holders(), listeners.in_use()
        ours = {*host_ports.RESERVED, *(port for port, _ in before | self._holders())}
        busy = tuple(sorted(e for e in in_use if f"{e[0]}/{e[1]}" not in ours))[:MAX_BUSY]
        if busy != self.busy:
            self.busy = busy
            self._registry.on_change()

    def _holders(self) -> set[tuple[str, str]]:
        """Each published port, with the ID of its server."""
        records = (*list(self._registry.records.values()), *list(self._registry.aside.values()))
        specs = (each.spec for each in records if each)
        return {(host_ports.name_of(port), each.id) for each in specs for port in each.config.ports}
