"""Taking the cloud's order to upgrade the agent, and telling how it ended."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable

from msgspec.structs import replace

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import upgrades
from nova_nested.agent.system import commands
from nova_nested.common.process import Process
from nova_nested.protocol import messages

_CUT_SHORT = "The upgrade was cut short on the machine, perhaps by a reboot. Upgrade again."


class CloudUpgrades:
    """Starts each order once, in a process that outlives this agent."""

    def __init__(self, config: Config, on_change: Callable[[], object]) -> None:
        self._config, self._on_change = config, on_change
        self._lock = threading.Lock()
        self._seen: object = None

    def start(self, request: messages.Upgrade) -> None:
        if not upgrades.are_allowed(self._config):
            raise AgentError(
                "The machine's owner does not allow upgrades from the cloud. The owner can "
                "upgrade the agent on the machine."
            )
        with self._lock:
            last = self._last_order()
            if last and last.id == request.id:
                return
            if last and not last.is_over:
                raise AgentError("An earlier upgrade is still under way. Upgrade again later.")
            upgrades.save(self._config, upgrades.Order(id=request.id, package=request.package))
            _start_upgrader().remember(upgrades.process_file(self._config))

    def outcome(self) -> messages.UpgradeOutcome | None:
        with self._lock:
            order = self._last_order()
        if order is None or not order.is_over:
            return None
        failure = order.failure and order.failure[: messages.MAX_TEXT]
        return messages.UpgradeOutcome(order.id, failure)

    def announce_news(self) -> None:
        """Notice what other processes write: an upgrade's end, and the owner's permission."""
        if self._seen != (seen := (self.outcome(), upgrades.are_allowed(self._config))):
            self._seen = seen
            self._on_change()

    def _last_order(self) -> upgrades.Order | None:
        # The process first, since it writes its outcome just before it ends.
        is_at_work = Process.recall(upgrades.process_file(self._config))
        # A damaged file must not cost the host its report.
        with contextlib.suppress(AgentError):
            order = upgrades.load(self._config)
            if order and not order.is_over and not is_at_work:
                return replace(order, is_over=True, failure=_CUT_SHORT)
            return order
        return None


def _start_upgrader() -> Process:
    # It keeps the agent's environment, which names the settings, and the agent's log.
    command = [sys.executable, "-P", "-m", "nova_nested.agent", "upgrade", "--ordered"]
    return commands.start(command, output=None, environment=os.environ)
