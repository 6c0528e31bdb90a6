"""Every way by which Nova brings a server to a host, each made to go through `_admit`."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from nova import exception
from nova.compute import manager, task_states
from oslo_log import log

from nova_nested.compute.exceptions import Refused
from nova_nested.compute.nova_compat import events, multi_host
from nova_nested.compute.virt import guests
from nova_nested.sandbox import text

LOG = log.getLogger(__name__)


@contextlib.contextmanager
def _reason_first() -> Iterator[None]:
    """Nova's preamble repeats the server's ID, and pushes the remedy out of the fault."""
    try:
        yield
    except (exception.BuildAbortException, exception.RescheduledException) as error:
        reason = str(error.kwargs.get("reason", error))
        error.args = (text.shortened(reason, events.FAULT_CHARACTERS),)
        raise


class AdmittingManager(multi_host.MultiHostManager):
    """A manager that takes no server until `_admit` has let it in."""

    def _admit(
        self,
        instance: Any,
        request_spec: Any,
        image: Any,
        source: str | None = None,
        mappings: Any = None,
    ) -> contextlib.AbstractContextManager[None]:
        """Raise Refused, or return what to hold while the server arrives.

        `source` is the host that it is on, for a server that has one. `mappings` are its block
        devices, if they are at hand.
        """
        raise NotImplementedError

    def build_and_run_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """With no other host to try, fail here: the conductor's fault would not say why."""
        if not call.get("host_list"):
            call["filter_properties"].pop("retry", None)
        super().build_and_run_instance(context, instance, **call)

    def _build_and_run_instance(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._build_and_run_instance
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        with _reason_first():
            try:
                _refuse_tagged_ports(call["requested_networks"])
                spec, mappings = call.get("request_spec"), call["block_device_mapping"]
                ticket = self._admit(instance, spec, call["image"], mappings=mappings)
            except Refused as refusal:
                # Nova keeps the allocation of a build that fails by policy and is not tried again.
                self.reportclient.delete_allocation_for_instance(
                    call["context"], instance.uuid, force=True
                )
                raise exception.RescheduledByPolicyException(
                    instance_uuid=instance.uuid, reason=str(refusal)
                ) from None
            with ticket:
                return inherited(*args, **kwargs)

    def _unshelve_instance(
        self,
        context: Any,
        instance: Any,
        image: Any,
        filter_properties: Any,
        node: str,
        request_spec: Any,
        accel_uuids: Any,
    ) -> None:
        try:
            ticket = self._admit(instance, request_spec, image)
        except Refused as refusal:
            self.reportclient.delete_allocation_for_instance(context, instance.uuid, force=True)
            events.fail_step(context, instance, "admit", str(refusal))
            raise _unacceptable(instance, str(refusal)) from None
        with ticket:
            super()._unshelve_instance(
                context, instance, image, filter_properties, node, request_spec, accel_uuids
            )

    def rebuild_instance(self, context: Any, instance: Any, **call: Any) -> None:
        """Judged out here, since a rebuild that fails further in leaves its server in ERROR."""
        ticket: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if not call["recreate"]:
            try:
                ticket = self._admit(instance, call["request_spec"], None, self.host)
            except Refused as refusal:
                events.fail_step(context, instance, "admit", str(refusal))
                self._fail_action(context, instance, str(refusal))
        with ticket:
            super().rebuild_instance(context, instance, **call)

    def _do_rebuild_instance_with_claim(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._do_rebuild_instance_with_claim
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        if not call["evacuate"]:
            return inherited(*args, **kwargs)
        try:
            ticket = self._admit(instance, call["request_spec"], None, instance.host)
        except Refused as refusal:
            # Nova takes this error as a cue to leave the server as it was.
            raise exception.ComputeResourcesUnavailable(reason=str(refusal)) from None
        with ticket:
            return inherited(*args, **kwargs)

    def _prep_resize(self, *args: Any, **kwargs: Any) -> Any:
        inherited = super()._prep_resize
        call = inspect.signature(inherited).bind(*args, **kwargs).arguments
        instance = call["instance"]
        try:
            self._admit(instance, call["request_spec"], None, instance.host)
        except Refused as refusal:
            raise exception.InstanceFaultRollback(_unacceptable(instance, str(refusal))) from None
        return inherited(*args, **kwargs)

    def _finish_resize(
        self,
        context: Any,
        instance: Any,
        migration: Any,
        disk_info: Any,
        image_meta: Any,
        bdms: Any,
        request_spec: Any,
    ) -> Any:
        """Nova would strand a server that fails to arrive. Mark it for going back instead."""
        try:
            with self._admit(instance, request_spec, None, migration.source_compute):
                return super()._finish_resize(
                    context, instance, migration, disk_info, image_meta, bdms, request_spec
                )
        except Exception as error:
            if guests.is_deleted(context, instance.uuid):
                self.driver.destroy(context, instance)
                raise exception.InstanceNotFound(instance_id=instance.uuid) from error
            if isinstance(error, exception.UnexpectedDeletingTaskStateError):
                raise
            LOG.exception("The server did not arrive, and is going back", instance=instance)
            words = f"The server did not arrive, and goes back. {events.explanation(error)}"
            events.fail_step(context, instance, "arrive", words)
        mark_reverting(instance, migration)
        return instance.get_network_info()

    @manager.wrap_exception()
    @manager.reverts_task_state
    @manager.wrap_instance_fault
    def _fail_action(self, context: Any, instance: Any, reason: str) -> None:
        raise _unacceptable(instance, reason)


def _refuse_tagged_ports(requested: Any) -> None:
    """Nova has one capability for the tags of disks and of ports."""
    if any("tag" in each and each.tag is not None for each in requested or ()):
        raise Refused("On a delegated host only disks can have tags. Leave out the port's tag.")


def mark_reverting(instance: Any, migration: Any) -> None:
    migration.status = "reverting"
    migration.save()
    instance.task_state = task_states.RESIZE_REVERTING
    instance.save()


def _unacceptable(instance: Any, reason: str) -> Exception:
    error: Exception = exception.InstanceUnacceptable(instance_id=instance.uuid, reason=reason)
    return error
