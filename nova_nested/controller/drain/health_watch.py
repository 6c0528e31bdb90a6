"""What a drain learns of its servers' health, from the workers of their hosts."""

from collections.abc import Sequence

from nova_nested.cloud import rest, servers
from nova_nested.common import names, worker_rpc
from nova_nested.controller import state
from nova_nested.controller.drain import drain_plan
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.health import Health


class HealthWatch:
    """Reads the health of the servers that are still to move, and of the one that moved last."""

    def __init__(self, cloud: rest.Cloud, measure: worker_rpc.Measure) -> None:
        self._cloud, self._measure = cloud, measure

    def look(
        self,
        host: records.Host,
        watched: str | None,
        children: Sequence[servers.Server],
        wanted: state.Wanted,
    ) -> drain_plan.Health:
        has_left = watched and all(each.id != watched for each in children)
        if watched and has_left and (holding := self.of_moved(watched, wanted)):
            return holding
        running = [each.id for each in children if each.status == "ACTIVE" and not each.task]
        if not running or not host.has(messages.Capability.HEALTH):
            return drain_plan.Health(watched=watched)
        readings = self._read(host, running, wanted)
        if not readings:
            fact = "The host's worker has not said which servers have a health check."
            return drain_plan.Health(watched=watched, fact=fact)
        return drain_plan.Health([key for key, each in readings.items() if each.health], watched)

    def of_moved(self, server_id: str, wanted: state.Wanted) -> drain_plan.Health | None:
        """Why a server that has moved holds up the next move, if it does."""
        server = servers.get(self._cloud, server_id)
        host = wanted.hosts.get(names.host_id_of(server.host) or "") if server else None
        if not server or not host or not host.has(messages.Capability.HEALTH):
            return None

        def holding(fact: str, is_hopeful: bool) -> drain_plan.Health:
            return drain_plan.Health((), server_id, f"{server.name} {fact}.", is_hopeful)

        if server.task or server.status == "VERIFY_RESIZE":
            return holding("is arriving on its new host", True)
        if server.status != "ACTIVE":
            return holding(f"is {server.status} after its move", False)
        if not wanted.is_connected(host):
            return holding("has moved to a host that is no longer connected", False)
        reading = self._read(host, [server_id], wanted).get(server_id)
        if reading is None or reading.health is Health.STARTING:
            return holding("has moved, and is not healthy yet", True)
        if reading.health is Health.UNHEALTHY:
            return holding("is unhealthy after its move", False)
        has_ended = reading.health is None and reading.exit is not None
        return holding("has ended after its move", False) if has_ended else None

    def _read(
        self, host: records.Host, server_ids: Sequence[str], wanted: state.Wanted
    ) -> dict[str, worker_rpc.Reading]:
        if not host.worker_id or not wanted.is_connected(host):
            return {}
        return self._measure(host.worker_id, {host.id: server_ids})
