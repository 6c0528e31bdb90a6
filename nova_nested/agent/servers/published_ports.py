"""Which ports of the host's own addresses are taken, by its servers or by its own programs."""

from collections.abc import Iterable, Iterator

from nova_nested.agent.errors import AgentError
from nova_nested.agent.network import listeners
from nova_nested.agent.servers import update_journal
from nova_nested.agent.state.registry import Registry
from nova_nested.common import host_ports
from nova_nested.protocol import published_ports as protocol
from nova_nested.protocol.messages import ServerSpec


def _held_by(specs: Iterable[ServerSpec]) -> set[tuple[str, str]]:
    """Each published port, with the ID of its server."""
    return {(host_ports.name_of(port), each.id) for each in specs for port in each.config.ports}


class PublishedPorts:
    """A server keeps its ports while it is stopped, and until its move away is confirmed."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # Those of the host's own programs, as last probed.
        self.busy: protocol.BusyPorts = ()

    def check(self, request: protocol.CheckPorts) -> None:
        wanted = {host_ports.name_of(each): each for each in request.ports}
        holders = _held_by(self._specs()) | _held_by(self._rollbacks())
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
        before, in_use = _held_by(self._specs()), listeners.in_use()
        ours = {*host_ports.RESERVED, *(port for port, _ in before | _held_by(self._specs()))}
        busy = tuple(sorted(e for e in in_use if f"{e[0]}/{e[1]}" not in ours))[: protocol.MAX_BUSY]
        if busy != self.busy:
            self.busy = busy
            self._registry.on_change()

    def publishers(self) -> protocol.Publishers:
        projects = {each.project_id for each in self._specs() if each.project_id}
        return tuple(sorted(projects))[: protocol.MAX_PUBLISHERS]

    def _specs(self) -> list[ServerSpec]:
        records = (*list(self._registry.records.values()), *list(self._registry.aside.values()))
        return [each.spec for each in records if each]

    def _rollbacks(self) -> Iterator[ServerSpec]:
        """The versions that return if an update fails, and need their ports then."""
        for server_id in list(self._registry.records):
            journal = update_journal.read(self._registry.places(server_id))
            if journal and journal.old and not journal.is_over:
                yield journal.old
