"""Failures that Nova would not show, put into the server's own list of events."""

import contextlib
import time
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import utils as compute_utils
from oslo_log import log

from nova_nested.common import names
from nova_nested.compute.exceptions import Explained
from nova_nested.sandbox.text import shortened

LOG = log.getLogger(__name__)

FAULT_CHARACTERS = 255
# A host can cause these at will, and each is a row in Nova's database.
_REPEAT_SECONDS = 3600


def explanation(error: Exception) -> str:
    is_for_user = isinstance(error, exception.NovaException)
    return str(error) if is_for_user else f"{type(error).__name__}. The operator's log has more."


def fail_step(context: Any, server: Any, step: str, text: str) -> None:
    """Show a failure as a fault, and as an event of the context's or the latest action."""
    failure = Explained(text=shortened(text, FAULT_CHARACTERS))
    try:
        with (
            contextlib.suppress(Explained),
            compute_utils.EventReporter(
                context, names.EVENT_PREFIX + step, server.host, server.uuid
            ),
        ):
            compute_utils.add_instance_fault_from_exc(context, server, failure)
            raise failure
    except Exception as error:
        LOG.warning("Cannot record the failed step %s: %s", step, error, instance=server)


def add_action(server: Any, action: str, failure: str | None) -> None:
    """Add an action to a server's history, for something that no request has led to."""
    context = nova_context.get_admin_context()
    with contextlib.suppress(exception.InstanceNotFound):
        objects.InstanceAction.action_start(context, server.uuid, action, want_result=False)
        if failure:
            fail_step(context, server, action.replace("-", "_"), failure)


class Incidents:
    """What befalls one host's servers unasked. Each shows as an action of its own."""

    def __init__(self) -> None:
        self._shown_at: dict[tuple[str, str], float] = {}

    def show(self, server: Any, action: str, text: str) -> bool:
        """Show an incident on a server. Return False if the same has been shown lately."""
        now = time.monotonic()
        recent = {k: at for k, at in self._shown_at.items() if now - at < _REPEAT_SECONDS}
        self._shown_at = {(server.uuid, action): now} | recent
        if (server.uuid, action) not in recent:
            LOG.warning("%s", text, instance=server)
            add_action(server, action, text)
        return (server.uuid, action) not in recent
