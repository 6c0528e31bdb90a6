"""Making, starting, stopping and destroying one host's servers, together with their ports."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nova import exception
from oslo_log import log

from nova_nested import workloads
from nova_nested.compute import addressing, blueprint, images, lane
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
        parcel_id: str | None = None,
        as_rescue: bool = False,
    ) -> None:
        """`parcel_id` names a moved disk, to use in place of the image."""
        if instance.uuid not in self.admitted and not as_rescue:
            raise exception.BuildAbortException(
                instance_uuid=instance.uuid,
                reason="This way of bringing a server to a delegated host is not supported.",
            )
        runtime = workloads.Workload.of_image(image_meta).runtime
        self._ports.check_reach(() if as_rescue else vifs)

        def attempt() -> None:
            if parcel_id:
                provided = {"image": self._images.moved_root(instance, parcel_id, runtime)}
            else:
                provided = {"image": self._images.root(context, instance, image_meta, runtime)}
            if runtime == "vm":
                rescue_image_id = image_meta.id if as_rescue else None
                provided |= self._images.boot_files(context, instance, rescue_image_id)
            with self._ports.lock(instance.uuid):
                self._forgive(instance.uuid)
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
            self._link.tell(first, grace)
            self.start(instance, vifs)

    def set_aside(self, instance: Any) -> None:
        with self._ports.lock(instance.uuid):
            self.change(messages.SetAside(instance.uuid))
            self._ports.disconnect(instance.uuid)

    def bring_back(self, instance: Any, vifs: Any, start: bool) -> None:
        with self._ports.lock(instance.uuid):
            self._forgive(instance.uuid)
            self.change(messages.BringBack(instance.uuid))
            if start:
                self.start(instance, vifs)
            else:
                self._ports.connect(instance, vifs, running=False)

    def destroy(self, server_id: str) -> None:
        """An absent or unwilling host cannot keep a server in Nova and on its project's quota."""
        with self._ports.lock(server_id):
            with self._database.transaction() as connection:
                debts.add(connection, self._host_id, server_id)
            try:
                self._pay(server_id)
            except (links.HostUnreachable, links.HostFailed) as error:
                LOG.warning("Destroying %s when its host next connects: %s", server_id, error)
            self._ports.disconnect(server_id)

    def destroy_owed(self) -> None:
        for server_id in self._owed():
            with self._ports.lock(server_id):
                if server_id in self._owed():
                    self._pay(server_id)

    def change(self, request: messages.Request, extra_time: float = 0) -> None:
        self._link.tell(request, extra_time)
        self._link.refresh()

    def _owed(self) -> list[str]:
        with self._database.transaction() as connection:
            return debts.of_host(connection, self._host_id)

    def _pay(self, server_id: str) -> None:
        self.change(messages.DestroyServer(server_id))
        self._forgive(server_id)

    def _forgive(self, server_id: str) -> None:
        with self._database.transaction() as connection:
            debts.remove(connection, self._host_id, server_id)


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
