"""Passing the order to upgrade on to a host whose turn it is."""

import time

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.worker.host_service import HostService
from nova_nested.db import hosts, records
from nova_nested.protocol import messages

_BUSY_SECONDS = 5


class AgentUpgrade:
    """Sends each order once. The controller reads its outcome from the host's facts."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        self._sent: str | None = None

    def send_if_due(self, service: HostService) -> float:
        """Return how long nothing will be due."""
        upgrade = self._host.record.upgrade
        if not upgrade or upgrade.state is not records.UpgradeState.RUNNING:
            return float("inf")
        if upgrade.id != self._sent:
            # The agent's restart would cut a build or a move short.
            if not service.is_idle_since(time.monotonic()):
                return _BUSY_SECONDS
            try:
                self._host.link.tell(messages.Upgrade(upgrade.id, upgrade.package))
            except HostFailed as refusal:
                self._host.shared.database.run(self._note_refusal, upgrade, refusal.words)
                self._host.shared.wake_controller()
            self._sent = upgrade.id
        return float("inf")

    def _note_refusal(self, connection: sa.Connection, upgrade: records.Upgrade, why: str) -> None:
        present = hosts.get(connection, self._host.id, lock=True)
        if present and present.upgrade == upgrade:
            refused = replace(upgrade, reason=f"The host refused: {why}")
            hosts.update(connection, self._host.id, upgrade=refused)
