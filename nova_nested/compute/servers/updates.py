"""A container's update: Nova's rebuild with preserve_ephemeral.

Nova's own steps are not used, since they wait in a thread, which no other worker could take over.
Here the host's session ends the update, under whichever worker has it by then.
"""

import base64
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import nova.conf
from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state, task_states, vm_states
from nova.compute import utils as compute_utils
from nova.image import glance
from oslo_log import log
from oslo_utils import timeutils

from nova_nested.common import names, update_order, workloads
from nova_nested.common.update_order import Order
from nova_nested.compute.exceptions import Explained, HostError, HostFailed, Refused
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.servers import guests, update_note
from nova_nested.compute.servers.arrivals import Arrivals
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.servers.update_note import Note
from nova_nested.protocol import messages
from nova_nested.protocol.updates import FollowUpdate, UpdateProgress, UpdateServer, UpdateState
from nova_nested.sandbox import image_access, text

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_TASK = task_states.REBUILD_SPAWNING
_CUT_SHORT = "It did not reach the host, and nothing was changed. Update again."


@dataclasses.dataclass(frozen=True)
class Rebuild:
    """The arguments of Nova's `rebuild_instance` that an update needs."""

    image_ref: str
    orig_image_ref: str | None
    orig_sys_metadata: dict[str, str]
    new_pass: str | None = dataclasses.field(repr=False)
    injected_files: Sequence[tuple[str, str]] | None
    request_spec: Any


class Updates:
    """Begins and ends the updates of one host's containers."""

    def __init__(self, host: ServedHost, steps: NovaSteps, arrivals: Arrivals) -> None:
        self._host, self._steps, self._arrivals = host, steps, arrivals
        # The servers whose update is on its way to the host.
        self._beginning: set[str] = set()
        # By server: why its update may not have begun.
        self._doubts: dict[str, str] = {}

    def begin(self, context: Any, server: Any, call: dict[str, Any]) -> None:
        asked = Rebuild(**{each.name: call[each.name] for each in dataclasses.fields(Rebuild)})
        order = Order.of_password(asked.new_pass)
        user_data = order.user_data if order and order.has_user_data else server.user_data
        keeps_disk = bool(order and order.keep_disk) or not server.image_ref
        note = Note(
            id=context.request_id,
            digest=update_note.digest(context.request_id, user_data),
            old_image=asked.orig_image_ref or "",
            old_hostname=order.old_hostname if order else server.hostname,
            new_image="" if keeps_disk else asked.image_ref,
        )
        context = context.elevated()
        self._beginning.add(server.uuid)
        try:
            with _unless_preempted():
                note.put_on(server, asked.orig_sys_metadata)
                _take_over(server)
                # The copy is never saved, so Nova has the old user data until the new ones work.
                (wanted := server.obj_clone()).user_data = user_data
                try:
                    self._send(context, wanted, note, order, asked)
                except Exception as error:
                    LOG.warning("Cannot begin the update: %r", error, instance=server)
                    is_ours = isinstance(error, Refused)
                    self._fail(
                        server.uuid, note, str(error) if is_ours else events.explanation(error)
                    )
        finally:
            self._beginning.discard(server.uuid)
            self._host.woken.set()

    def follow(self, servers: Sequence[Any]) -> bool:
        """End the updates that the host has ended. False if one needs looking at again."""
        is_settled = True
        for server in (each for each in servers if each.task_state == _TASK):
            try:
                is_settled &= server.uuid not in self._beginning and self._follow(server.uuid)
            except Exception as error:
                LOG.warning("Cannot learn how the update has ended: %s", error, instance=server)
                is_settled = False
        return is_settled

    def _send(
        self, context: Any, wanted: Any, note: Note, order: Order | None, asked: Rebuild
    ) -> None:
        """Raise if the update has certainly not begun."""
        host = self._host
        if order is None:
            raise Refused("Nova's API lacks this release of nova-nested. Tell the operator.")
        if not host.record.has(messages.Capability.LOCAL_DATA):
            raise Refused(update_order.AGENT_TOO_OLD)
        image = objects.ImageMeta.from_image_ref(context, glance.API(), asked.image_ref)
        if workloads.Workload.of_image(image).runtime != "container":
            raise Refused("The image is not a container's. Set hw_vm_mode=exe on it.")
        files = [(path, base64.b64decode(data)) for path, data in asked.injected_files or ()]

        def attempt() -> None:
            root = host.images.root(context, wanted, image, "container") if note.new_image else None
            with host.locks.hold(wanted.uuid):
                host.guests.restore_record(wanted)
                spec, drive = host.guests.version(wanted, image, root, files, order.password)
                grace = _grace(asked.orig_sys_metadata)
                self._tell(UpdateServer(note.id, spec, drive, wanted.user_data, not root, grace))

        with self._arrivals.admit(wanted, asked.request_spec, source=host.name):
            self._steps.announce_rebuild(context, wanted, asked.orig_sys_metadata)
            guests.twice_if_evicted(attempt)

    def _tell(self, request: UpdateServer) -> None:
        try:
            self._host.link.tell(request)
        except HostError as error:
            if isinstance(error, HostFailed) and error.cause is not messages.Cause.HOST:
                raise
            # An earlier try may have arrived. Only the host can tell.
            self._doubts[request.spec.id] = str(error)

    def _follow(self, server_id: str) -> bool:
        server = nova_records.server(nova_context.get_admin_context(), server_id)
        if server.task_state != _TASK or not (note := Note.of(server)):
            return True
        if server_id in self._beginning:
            return False
        progress = self._host.link.ask(FollowUpdate(server_id, note.id), UpdateProgress)
        if progress.state is UpdateState.RUNNING:
            return False
        self._host.link.refresh()
        doubt = self._doubts.pop(server_id, _CUT_SHORT)
        with _unless_preempted():
            if progress.state is UpdateState.FAILED:
                self._fail(server_id, note, text.clean(progress.failure, 230) or doubt)
            elif update_note.digest(note.id, progress.user_data) != note.digest:
                self._fail(server_id, note, "The host reports other settings than it was given.")
            else:
                self._succeed(server_id, note, progress.user_data)
        # The power state is compared at the next look.
        return False

    def _succeed(self, server_id: str, note: Note, user_data: str | None) -> None:
        server = nova_records.server(context := _context_of(note), server_id)
        with compute_utils.EventReporter(context, update_order.EVENT, server.host, server_id):
            LOG.info("The update has succeeded", instance=server)
        update_note.remove(server)
        server.user_data, server.launched_at = user_data, timeutils.utcnow()
        server.power_state = self._steps.power_state(server)
        if server.vm_state == vm_states.ERROR:
            is_running = server.power_state == power_state.RUNNING
            server.vm_state = vm_states.ACTIVE if is_running else vm_states.STOPPED
        if note.new_image:
            image_access.note_delivery(server, self._host.record.zone_id, [note.new_image])
        self._end(context, server, has_failed=False)

    def _fail(self, server_id: str, note: Note, reason: str) -> None:
        server = nova_records.server(context := _context_of(note), server_id)
        step = update_order.EVENT.removeprefix(names.EVENT_PREFIX)
        events.fail_step(context, server, step, f"The update failed. {reason}")
        note.restore(server)
        self._end(context, server, has_failed=True)

    def _end(self, context: Any, server: Any, has_failed: bool) -> None:
        """End the task after the event, so that whoever waits for the task finds the outcome."""
        server.task_state = None
        server.save(expected_task_state=[_TASK])
        try:
            if has_failed:
                # Nova wants one that has been raised. The reason may quote a setting.
                raise Explained(text="The update failed.")
        except Explained as error:
            self._steps.announce_end_of_rebuild(context, server, error)
        else:
            self._steps.announce_end_of_rebuild(context, server, None)


def is_under_way(server: Any) -> bool:
    return bool(server.task_state == _TASK and Note.of(server))


def abandon(server: Any) -> None:
    """Give a server that is evacuated in the middle of an update its old image again."""
    if note := Note.of(server):
        note.restore(server)
        server.save()


def _take_over(server: Any) -> None:
    server.task_state = _TASK
    try:
        server.save(expected_task_state=[task_states.REBUILDING])
    except exception.UnexpectedTaskStateError:
        # A service that started while the message waited has taken the rebuild for a lost one.
        server.vm_state = server.vm_state
        server.save(expected_task_state=[None], expected_vm_state=[vm_states.ERROR])


def _context_of(note: Note) -> Any:
    """A context whose events go to the rebuild's action."""
    context = nova_context.get_admin_context()
    context.request_id = note.id
    return context


def _grace(old_metadata: dict[str, str]) -> int:
    """The seconds that the old version has to shut down, as in Nova's stop."""
    own = str(old_metadata.get("image_os_shutdown_timeout"))
    return min(int(own), 2**31 - 1) if own.isdecimal() else int(NOVA.shutdown_timeout)


def _unless_preempted() -> contextlib.suppress:
    """A delete or an evacuation may take the server over at any time."""
    return contextlib.suppress(exception.InstanceNotFound, exception.UnexpectedTaskStateError)
