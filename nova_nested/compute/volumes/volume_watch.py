"""Comparing Nova, Cinder and a host about volumes, and repairing what a failure has left."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import nova.conf
from nova import context as nova_context
from nova import exception, objects
from nova.compute import vm_states
from oslo_log import log

from nova_nested.cloud import cinder
from nova_nested.compute.exceptions import HostError
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.nova_compat import steps
from nova_nested.compute.volumes import (
    attachment_plan,
    block_devices,
    host_volumes,
    volume_remedies,
)
from nova_nested.compute.volumes.attachment_plan import Mapping, Remedy, VolumeState
from nova_nested.compute.volumes.nova_attachments import NovaAttachments

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# Each look that finds something doubles the pause, since a host can disagree for ever.
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 600
_BUSY_PAUSE = 10
# Finds a detach whose message was lost.
_AUDIT_SECONDS = 600
# Those in which Nova lets a server on a host gain or lose a volume.
_STEADY = (
    *(vm_states.ACTIVE, vm_states.PAUSED, vm_states.STOPPED, vm_states.RESIZED),
    *(vm_states.SOFT_DELETED, vm_states.SHELVED),
)


@dataclasses.dataclass
class _Check:
    """The check of a server whose volumes have not been seen to agree."""

    # Nova's state and task. When they change, the server is looked at at once.
    standing: object = None
    # False saves reading them, for a server of which the host names no volume either.
    has_mappings: bool = True
    due_at: float = 0
    tries: int = 0
    first_seen: dict[tuple[str, VolumeState], float] = dataclasses.field(default_factory=dict)
    is_settled: bool = False


class VolumeWatch:
    """Looks after the volumes of the servers that Nova places on one host.

    A host may take long over a volume, so the work is not done in the session's thread.
    """

    def __init__(self, attachments: NovaAttachments) -> None:
        self._attachments = attachments
        self._host, self._volumes = attachments.host, attachments.volumes
        self._checks: dict[str, _Check] = {}
        self._looking: set[str] = set()
        self._audit_at = 0.0

    def audit_soon(self) -> None:
        self._audit_at = 0

    def run(self, servers: Sequence[Any]) -> float:
        """Set going what is due. Return how long nothing more will be."""
        if not self._volumes.may_be_attached:
            self._volumes.to_check.clear()
            return float("inf")
        now, placed = time.monotonic(), {each.uuid: each for each in servers}
        if now >= self._audit_at:
            self._audit(list(placed))
        while self._volumes.to_check:
            self._checks[self._volumes.to_check.pop()] = _Check()
        self._checks = {
            key: each for key, each in self._checks.items() if key in placed and not each.is_settled
        }
        for server_id in self._checks.keys() - self._looking:
            check, server = self._checks[server_id], placed[server_id]
            former, check.standing = check.standing, (server.vm_state, server.task_state)
            if not _is_steady(server):
                check.due_at = now + (_BUSY_PAUSE if server.task_state else _LONGEST_PAUSE)
            elif now >= check.due_at or former != check.standing:
                check.due_at = now + _BUSY_PAUSE
                self._looking.add(server_id)
                self._volumes.repairs.submit(self._look, server_id, check)
        due = (each.due_at for each in self._checks.values() if not each.is_settled)
        return max(min([self._audit_at, *due]) - now, _BUSY_PAUSE if self._looking else 0)

    def _audit(self, server_ids: list[str]) -> None:
        """Check every server that has volumes."""
        context = nova_context.get_admin_context()
        mappings = objects.BlockDeviceMappingList.get_by_instance_uuids(context, server_ids)
        found = {each.instance_uuid for each in mappings if each.is_volume}
        # After a new connection the host may also have volumes that Nova has forgotten.
        for server_id in found if self._audit_at else server_ids:
            former = self._checks.get(server_id)
            if former is None or former.is_settled:
                self._checks[server_id] = _Check(has_mappings=server_id in found)
            elif not self._audit_at:
                former.due_at = 0
        self._audit_at = time.monotonic() + (_AUDIT_SECONDS if found else float("inf"))

    def _look(self, server_id: str, check: _Check) -> None:
        try:
            with steps.server_lock_if_free(server_id) as is_free:
                if is_free:
                    with self._host.locks.hold(server_id, wait=False) as is_held:
                        check.is_settled = is_held and self._repair(server_id, check)
        except exception.InstanceNotFound:
            check.is_settled = True
        except Exception as error:
            LOG.warning("Cannot compare the volumes of server %s: %s", server_id, error)
        finally:
            check.due_at = time.monotonic() + self._pause(check)
            self._looking.discard(server_id)
            self._host.woken.set()

    def _pause(self, check: _Check) -> float:
        check.tries = min(check.tries + 1, _LONGEST_PAUSE.bit_length())
        waits = (_wait_left(state, since) for (_, state), since in check.first_seen.items())
        usual = min(_FIRST_PAUSE * 2 ** (check.tries - 1), _LONGEST_PAUSE)
        return float(min([usual, *(each for each in waits if each > 0)]))

    def _repair(self, server_id: str, check: _Check) -> bool:
        """Return whether the three agreed."""
        context = nova_context.get_admin_context()
        on_host = self._ask_host(context, server_id)
        if not on_host and not check.has_mappings:
            return True
        mappings = {m.volume_id: m for m in host_volumes.mappings_of(server_id) if m.volume_id}
        states = dict(self._observe(server_id, mappings, on_host))
        # Read last. A move sets its task before it changes an attachment.
        server = nova_records.server(context, server_id)
        if not _is_steady(server) or server.host != self._host.name:
            return False
        needed = {
            key: remedy for key, each in states.items() if (remedy := attachment_plan.remedy(each))
        }
        seen, now = [(key, states[key]) for key in needed], time.monotonic()
        check.first_seen = {each: check.first_seen.get(each, now) for each in seen}
        for (volume_id, state), since in check.first_seen.items():
            if _wait_left(state, since) <= 0:
                self._apply(context, server, volume_id, mappings.get(volume_id), state)
        self._audit_at = min(self._audit_at, now + _AUDIT_SECONDS)
        return not needed

    def _ask_host(self, context: Any, server_id: str) -> set[str] | None:
        try:
            is_there = self._host.link.report.has(server_id)
            return self._volumes.on_host(server_id) if is_there else None
        except HostError:
            # A host cannot hold back the volumes of a server that Nova has stopped.
            if nova_records.server(context, server_id).vm_state != vm_states.STOPPED:
                raise
            return None

    def _observe(
        self, server_id: str, mappings: dict[str, Any], on_host: set[str] | None
    ) -> Iterator[tuple[str, VolumeState]]:
        """Each volume's state. Cinder is asked only about the server's own, not the host's."""
        cloud = self._host.shared.cloud
        attachments = cinder.attachments(cloud, server_id)
        for volume_id in {*mappings, *(on_host or ()), *(each.volume_id for each in attachments)}:
            mapping = mappings.get(volume_id)
            others = {each.id: each.status for each in attachments if each.volume_id == volume_id}
            own = mapping.attachment_id if mapping else None
            status = others.pop(own, None) if own else None
            if own and status is None and cinder.is_detached(cloud, own):
                status = "detached"
            is_attached = status == "attached"
            yield (
                volume_id,
                VolumeState(
                    mapping=_progress(mapping),
                    attachment=status,
                    is_on_host=None if on_host is None else volume_id in on_host,
                    is_detaching=is_attached
                    and cinder.volume(cloud, volume_id).status == "detaching",
                    has_other_attachment=bool(others),
                    is_root=bool(mapping and mapping.is_root),
                ),
            )

    def _apply(
        self, context: Any, server: Any, volume_id: str, mapping: Any, state: VolumeState
    ) -> None:
        remedy = attachment_plan.remedy(state)
        assert remedy
        LOG.warning(
            "Volume %s is in the state %s, so the worker is %s",
            volume_id,
            state,
            remedy.value,
            instance=server,
        )
        if remedy is Remedy.SHOW:
            text = host_volumes.freed(volume_id, state.is_root)
            self._host.incidents.show(server, "volume-missing", text)
            return
        try:
            volume_remedies.apply(self._attachments, context, server, volume_id, mapping, state)
        except Exception as error:
            LOG.warning(
                "Cannot repair a volume. The worker failed at %s: %r",
                remedy.value,
                error,
                instance=server,
            )
            text = f"Volume {volume_id}: the cloud failed at {remedy.value}."
            self._host.incidents.show(server, "mend-volume", f"{text} {events.explanation(error)}")
        else:
            if remedy is Remedy.REATTACH:
                text = (
                    f"The host had lost volume {volume_id}, and has it again. "
                    "Restart what was using it."
                )
                self._host.incidents.show(server, "volume-restored", text)


def _is_steady(server: Any) -> bool:
    return server.task_state is None and server.vm_state in _STEADY


def _progress(mapping: Any) -> Mapping:
    if mapping is None:
        return Mapping.ABSENT
    if block_devices.is_connected(mapping):
        return Mapping.CONNECTED
    return Mapping.RESERVED if mapping.attachment_id else Mapping.REQUESTED


def _wait_left(state: VolumeState, since: float) -> float:
    return float(since + state.awaited_calls * NOVA.rpc_response_timeout - time.monotonic())
