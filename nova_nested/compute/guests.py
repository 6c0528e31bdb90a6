"""Making, starting, stopping and destroying one host's servers, together with their ports."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nova import exception, objects
from nova.compute import task_states, vm_states
from oslo_log import log

from nova_nested import workloads
from nova_nested.compute import addressing, blueprint, disks, images, lane
from nova_nested.compute import link as links
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.ports import HostPorts
from nova_nested.compute.shared import Shared
from nova_nested.db import debts
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)


class Guests:
    def __init__(
        self,
        shared: Shared,
        link: links.Link,
        ports: HostPorts,
        delegation: Callable[[], Delegation],
    ) -> None:
        self.admitted: set[str] = set()
        self.builds = lane.Lane(shared.conf.compute.builds_per_host)
        # A destroy has been left for later since the cleaner last looked.
        self.has_debts = False
        self._database = shared.database
        self._link = link
        self._ports = ports
        self._delegation = delegation
        self._host_id = delegation().host.id
        self._images = images.ImageSender(shared, link, delegation().host.project_id)
        self._long_time: int = shared.conf.compute.build_timeout

    @contextlib.contextmanager
    def admitting(self, instance: Any) -> Iterator[None]:
        """Creating works only inside this, so a path that skips admission is closed."""
        self.admitted.add(instance.uuid)
        try:
            yield
        finally:
            self.admitted.discard(instance.uuid)

    def create(
        self,
        context: Any,
        instance: Any,
        image_meta: Any,
        vifs: Any,
        *,
        start: bool = True,
        files: Any = (),
        password: str | None = None,
        moved: disks.MovedDisk | None = None,
        as_rescue: bool = False,
    ) -> None:
        """A `moved` disk is used in place of the image."""
        if instance.uuid not in self.admitted and not as_rescue:
            raise exception.BuildAbortException(
                instance_uuid=instance.uuid,
                reason="This way of bringing a server to a delegated host is not supported.",
            )
        runtime = workloads.Workload.of_image(image_meta).runtime
        self._ports.check_reach(() if as_rescue else vifs)

        def attempt() -> None:
            if moved:
                provided = {"image": self._images.moved_root(instance, moved, runtime)}
            else:
                provided = {"image": self._images.root(context, instance, image_meta, runtime)}
            if runtime == "vm":
                rescue_image_id = image_meta.id if as_rescue else None
                provided |= self._images.boot_files(context, instance, rescue_image_id)
            with self._ports.lock(instance.uuid):
                # Nova has a delete wait for a build, but for no other arrival.
                if instance.vm_state != vm_states.BUILDING and is_deleted(context, instance.uuid):
                    self._images.abort(provided["image"])
                    raise exception.InstanceNotFound(instance_id=instance.uuid)
                self.forgive(instance.uuid)
                told = self._ports.connect(instance, vifs, start)
                spec = blueprint.server_spec(instance, image_meta, runtime, provided, told)
                static = addressing.for_config_drive(vifs, told)
                is_trusted = self._delegation().is_trusted
                drive = blueprint.config_drive(instance, static, files, password, is_trusted)
                if as_rescue:
                    self.change(messages.RescueServer(spec, drive), self._long_time)
                else:
                    self.change(messages.CreateServer(spec, drive, start), self._long_time)
                self._ports.settle_soon(instance.uuid, self.builds)

        try:
            _twice_if_evicted(attempt, image_meta)
        except Exception:
            if not as_rescue:
                self.destroy(instance.uuid)
            raise
        instance.config_drive = True

    def start(self, instance: Any, vifs: Any) -> None:
        with self._ports.lock(instance.uuid):
            self.restore_record(instance)
            told = self._ports.connect(instance, vifs, running=True)
            self.change(messages.StartServer(instance.uuid, told), self._long_time)
            self._ports.settle(instance.uuid)

    def stop(self, instance: Any, grace: int) -> None:
        self.rest(instance, messages.StopServer(instance.uuid, grace), grace)

    def rest(self, instance: Any, request: messages.Request, extra_time: float = 0) -> None:
        with self._ports.lock(instance.uuid):
            self.change(request, extra_time or self._long_time)
            self._ports.settle(instance.uuid)

    def restart(self, instance: Any, vifs: Any, first: messages.Request, grace: int = 0) -> None:
        """Without taking its ports down in between."""
        with self._ports.lock(instance.uuid):
            self.restore_record(instance)
            self._link.tell(first, grace)
            self.start(instance, vifs)

    def set_aside(self, instance: Any) -> None:
        with self._ports.lock(instance.uuid):
            self.change(messages.SetAside(instance.uuid))
            self._ports.disconnect(instance.uuid)

    def bring_back(self, instance: Any, vifs: Any, start: bool) -> None:
        with self._ports.lock(instance.uuid):
            # If the server never left, what is aside is from an earlier move, and out of date.
            self._link.refresh()
            if not self.has(instance.uuid):
                self.change(messages.BringBack(instance.uuid))
            self.forgive(instance.uuid)
            if start:
                self.start(instance, vifs)
            else:
                self._ports.connect(instance, vifs, running=False)

    def restore_record(self, instance: Any) -> None:
        """Tell the host again what the server is, if it has the disk but not the record."""
        report = self._link.report
        if not report or instance.uuid not in report.damaged:
            return
        runtime = workloads.Workload.of_image(instance.image_meta).runtime
        unnamed = {"image": messages.Image("restored", "rootfs", keep=False)}
        spec = blueprint.server_spec(instance, instance.image_meta, runtime, unnamed, ())
        self.change(messages.RestoreRecord(spec))
        self._ports.doubt([instance.uuid])
        text = "The host lost its record of the server. The disk was kept, and the record restored."
        self._ports.incidents.show(instance, "record-restored", text)

    def has(self, server_id: str) -> bool:
        """Whether the host last had the server, and has not been asked to destroy it since."""
        report = self._link.report
        return bool(report and server_id in report.servers) and server_id not in self.owed()

    def destroy(self, server_id: str) -> bool:
        """An absent or unwilling host cannot keep a server in Nova and on its project's quota.

        False if it is left for later.
        """
        with self._ports.lock(server_id):
            with self._database.transaction() as connection:
                debts.add(connection, self._host_id, server_id)
            try:
                self.change(messages.DestroyServer(server_id))
            except (links.HostUnreachable, links.HostFailed) as error:
                LOG.warning("Server %s is to be destroyed later: %s", server_id, error)
                self.has_debts, is_gone = True, False
            else:
                self.forgive(server_id)
                is_gone = True
            self._ports.disconnect(server_id)
        return is_gone

    def change(self, request: messages.Request, extra_time: float = 0) -> None:
        try:
            self._link.tell(request, extra_time)
        except links.HostFailed:
            # It may have got half way, and Nova goes by the power state to judge the failure.
            self._link.refresh()
            raise
        self._link.refresh()

    def owed(self) -> list[str]:
        with self._database.transaction() as connection:
            return debts.of_host(connection, self._host_id)

    def forgive(self, server_id: str) -> None:
        with self._database.transaction() as connection:
            debts.remove(connection, self._host_id, server_id)


def is_deleted(context: Any, server_id: str) -> bool:
    """Or on its way there."""
    try:
        server = objects.Instance.get_by_uuid(context, server_id, expected_attrs=[])
    except exception.InstanceNotFound:
        return True
    return bool(server.deleted or server.task_state == task_states.DELETING)


def _twice_if_evicted(attempt: Callable[[], None], image_meta: Any) -> None:
    """The host may evict an image between saying that it has it and using it."""
    for is_last_try in (False, True):
        try:
            return attempt()
        except links.HostFailed as error:
            if error.cause is messages.Cause.IMAGE_UNUSABLE:
                image_id = image_meta.id if "id" in image_meta else "of the disk"
                raise exception.ImageUnacceptable(image_id=image_id, reason=error.words) from None
            if error.cause is not messages.Cause.IMAGE_MISSING or is_last_try:
                raise
    return None
