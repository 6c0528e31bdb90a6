"""Nova's cache of a server's ports, and its bindings of them."""

import contextlib
from collections.abc import Callable
from typing import Any

from nova.compute import task_states, vm_states
from nova.network import neutron
from oslo_concurrency import lockutils

from nova_nested.compute.host.locks import ServerLocks

_BUILD_SECONDS = 1


def cache_held(server_id: str) -> contextlib.AbstractContextManager[object]:
    """Keep Nova from refreshing its list of a server's ports, which would drop one in transit."""
    return lockutils.lock(f"refresh_cache-{server_id}")


class NetworkApi(neutron.API):
    """Nova's client of Neutron. It leaves the tunnels of a VM that migrates live bound.

    That VM's taps stay, and the destination binds any other port when it shows its status.
    """

    def __init__(self, has_tunnel: Callable[[str], object], locks: ServerLocks) -> None:
        super().__init__()
        self._has_tunnel, self._locks = has_tunnel, locks

    def get_instance_nw_info(self, context: Any, instance: Any, **options: Any) -> Any:
        """Neutron announces each new port, and the refresh would compete with the build for it."""
        if options.get("refresh_vif_id") and instance.vm_state == vm_states.BUILDING:
            self._locks.give_way(instance.uuid, _BUILD_SECONDS)
        return super().get_instance_nw_info(context, instance, **options)

    def setup_networks_on_host(
        self, context: Any, instance: Any, host: str | None = None, teardown: bool = False
    ) -> None:
        if not self._stays_bound(instance):
            super().setup_networks_on_host(context, instance, host, teardown)
        elif teardown and host and host != instance.host:
            self._drop_bindings(context, instance, host)

    def migrate_instance_start(self, context: Any, instance: Any, migration: Any) -> None:
        if self._stays_bound(instance):
            self._drop_bindings(context, instance, migration.dest_compute)
        else:
            super().migrate_instance_start(context, instance, migration)

    def migrate_instance_finish(
        self, context: Any, instance: Any, migration: Any, provider_mappings: Any
    ) -> None:
        if not self._stays_bound(instance):
            super().migrate_instance_finish(context, instance, migration, provider_mappings)

    def _stays_bound(self, instance: Any) -> bool:
        return instance.task_state == task_states.MIGRATING and bool(
            self._has_tunnel(instance.uuid)
        )

    def _drop_bindings(self, context: Any, instance: Any, host: str) -> None:
        """Drop the bindings that the conductor has made for the destination."""
        for vif in instance.get_network_info():
            self.delete_port_binding(context, vif["id"], host)
