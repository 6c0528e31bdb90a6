"""What Nova does on slow timers, done as soon as a host's news calls for it."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import tenacity
from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, vm_states
from oslo_log import log

from nova_nested.compute.host import events
from nova_nested.compute.nova_compat.steps import NovaSteps, is_server_locked
from nova_nested.compute.servers import guests, missing
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.db import events as history
from nova_nested.protocol import messages
from nova_nested.protocol.health import Health

LOG = log.getLogger(__name__)

_EXPECTED_POWER = {vm_states.ACTIVE: power_state.RUNNING, vm_states.STOPPED: power_state.SHUTDOWN}
_UNHEALTHY = "The container is unhealthy. 'openstack nested server logs' says why."
_DISCONNECTED = (
    "The delegated host is not connected, so the server may not be running. Its disk is kept. "
    "The zone's owner can start the machine and its agent, or evacuate the host if it is lost."
)


class ServerSync:
    """Brings Nova's records of one host's servers into line with what the host reports."""

    def __init__(self, host: ServedHost, steps: NovaSteps) -> None:
        self._host, self._steps = host, steps
        self._restarts: dict[str, int] = {}
        # The servers whose last event of health says that they are unhealthy.
        self._unhealthy: set[str] = set()
        self._missing = missing.MissingServers(self._host)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(exception.ResourceProviderSyncFailed),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    )
    def publish_resources(self) -> None:
        """Publish the inventory, again after the 500 that a write by the controller causes."""
        self._steps.publish_resources(nova_context.get_admin_context())

    def placed(self) -> Sequence[Any]:
        """The servers that Nova places on the host."""
        context = nova_context.get_admin_context()
        return list(objects.InstanceList.get_by_host(context, self._host.name, expected_attrs=[]))

    def restore_records(self, servers: Sequence[Any], may_work: Callable[[], bool]) -> bool:
        """Give the host the records that it has lost. False if one needs looking at again."""
        host, settled = self._host, True
        for server in (each for each in servers if host.link.report.has_lost_record(each.uuid)):
            with host.locks.hold(server.uuid, wait=False) as is_held:
                if not is_held or server.task_state or not may_work():
                    settled = False
                    continue
                with _logged("restore its record", server):
                    host.guests.restore_record(server)
                    if server.vm_state in (vm_states.ACTIVE, vm_states.RESIZED) and (
                        server.power_state != power_state.SHUTDOWN
                    ):
                        host.guests.start(server, server.get_network_info())
        return settled

    def sync_ports(self) -> float:
        """Return how long they need no looking at."""
        sync, context = self._host.port_sync, nova_context.get_admin_context()
        while sync.readdressed:
            server_id = sync.readdressed.pop()
            with _logged("refresh its addresses", None), contextlib.suppress(exception.NotFound):
                server = objects.Instance.get_by_uuid(context, server_id)
                self._steps.neutron.get_instance_nw_info(context, server, force_refresh=True)

        def present(server_ids: Collection[str]) -> list[Any]:
            report = self._host.link.report
            wanted = {"host": self._host.name, "uuid": list(server_ids), "deleted": False}
            found = objects.InstanceList.get_by_filters(
                context, wanted, expected_attrs=["info_cache"]
            )
            return [
                each
                for each in found
                if report.has(each.uuid) and not report.has_lost_record(each.uuid)
            ]

        return sync.run(present)

    def sync_power_states(self, servers: Sequence[Any], may_work: Callable[[], bool]) -> bool:
        """Bring power states into agreement. False if a busy server needs looking at again.

        Nova stops a stopped server again whenever its host says that it runs.
        """
        context = nova_context.get_admin_context()
        report, settled = self._host.link.report, self._missing.sync(servers, may_work)
        for server in servers:
            if report.has_lost_record(server.uuid):
                continue
            reported = report.power_of(server.uuid)
            power = guests.POWER_STATES[reported] if reported else power_state.NOSTATE
            expected = _EXPECTED_POWER.get(server.vm_state, power)
            if power == server.power_state and power in (expected, power_state.NOSTATE):
                continue
            is_defiant = expected == power_state.SHUTDOWN and power != expected
            is_idle = server.task_state is None and not is_server_locked(server.uuid)
            if is_idle and (not is_defiant or may_work()):
                with _logged("sync its power state", server):
                    has_ended = (expected, power) == (power_state.RUNNING, power_state.SHUTDOWN)
                    # No more often than the action by which Nova then stops it.
                    if has_ended and (last := report.exit_of(server.uuid)):
                        events.add_action(server, "exited", _told(last) if last.status else None)
                    self._steps.sync_power_state(context, server)
            else:
                settled = False
        return settled

    def show_health(self, servers: Sequence[Any]) -> None:
        """Show that a container is unhealthy, and then that it is healthy again."""
        report = self._host.link.report
        checked = [(each, health) for each in servers if (health := report.health_of(each.uuid))]
        self._unhealthy &= {server.uuid for server, _ in checked}
        for server, health in checked:
            # A restart may be over before the host is next asked.
            has_failed = health is Health.UNHEALTHY or self._has_new_unhealthy_exit(server)
            with _logged("show its health", server):
                is_news = has_failed and server.uuid not in self._unhealthy
                if is_news and self._host.incidents.show(server, "unhealthy", _UNHEALTHY):
                    self._unhealthy.add(server.uuid)
                    self._note(server, "server.unhealthy", "is unhealthy.")
                if health is Health.HEALTHY and server.uuid in self._unhealthy:
                    self._unhealthy.remove(server.uuid)
                    events.add_action(server, "healthy", None)
                    self._note(server, "server.healthy", "is healthy again.")

    def _has_new_unhealthy_exit(self, server: Any) -> bool:
        last = self._host.link.report.exit_of(server.uuid)
        return bool(last and last.unhealthy and last.restarts != self._restarts.get(server.uuid, 0))

    def show_restarts(self, servers: Sequence[Any]) -> None:
        earlier, self._restarts = self._restarts, {}
        for server in servers:
            if (last := self._host.link.report.exit_of(server.uuid)) and last.restarts:
                self._restarts[server.uuid] = last.restarts
                is_news = last.restarts != earlier.get(server.uuid)
                # A stopped server keeps its last count, which a new worker has not seen yet.
                if is_news and server.vm_state != vm_states.STOPPED:
                    with _logged("show that it was restarted", server):
                        if self._host.incidents.show(server, "restarted", _told(last)):
                            self._note(server, "server.restart", f"was restarted. {_told(last)}")

    def _note(self, server: Any, kind: str, what: str) -> None:
        told = f"Server {server.display_name} ({server.uuid}) {what}"
        self._host.shared.database.run(history.add, self._host.record, kind, told)

    def show_disconnection(self) -> None:
        """Show a lost link on the servers, since a zone's members cannot see its hosts."""
        for server in self.placed():
            is_up = server.power_state in (power_state.RUNNING, power_state.PAUSED)
            if is_up and server.task_state is None:
                with _logged("show that its host is gone", server):
                    server.power_state = power_state.NOSTATE
                    server.save(expected_task_state=[None])
                    self._host.incidents.show(server, "host-disconnected", _DISCONNECTED)


def _told(last: messages.Exit) -> str:
    count = f" Restarts so far: {last.restarts}." if last.restarts else ""
    remedy = "Use a flavor with more memory." if last.out_of_memory else "See its console log."
    return f"{last}{count} {remedy}"


@contextlib.contextmanager
def _logged(purpose: str, server: Any) -> Iterator[None]:
    """Log a failure and go on, so that one server's trouble does not stop the host's others."""
    try:
        yield
    except Exception as error:
        LOG.warning("Cannot %s: %s", purpose, error, instance=server)
