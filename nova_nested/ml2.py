"""Runs in Neutron: binds children's ports, and takes them off our trunks when they leave.

Nova deletes and unbinds ports by itself while a host is down, so that cannot wait for a worker.
"""

import contextlib
from typing import Any

from neutron_lib import constants, exceptions
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, priority_group, registry, resources
from neutron_lib.objects import registry as objects
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api

from nova_nested import names


class NestedMechanismDriver(api.MechanismDriver):
    """Binding grants nothing: the worker decides which networks a host gets."""

    def initialize(self) -> None:
        # Ahead of the trunk plugin, which would refuse the deletion.
        first = priority_group.PRIORITY_DEFAULT - 1
        registry.subscribe(self._before_delete, resources.PORT, events.BEFORE_DELETE, first)

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def bind_port(self, context: Any) -> None:
        port = context.current
        vnic_type = port.get(portbindings.VNIC_TYPE, portbindings.VNIC_NORMAL)
        if not names.host_id_of(context.host) or vnic_type != portbindings.VNIC_NORMAL:
            return
        mark = str((port.get(portbindings.PROFILE) or {}).get(names.UP_ON))
        is_up = mark.startswith(f"{context.host}/")
        context.set_binding(
            context.segments_to_bind[0][api.ID],
            portbindings.VIF_TYPE_OTHER,
            {portbindings.CAP_PORT_FILTER: True},
            status=constants.PORT_STATUS_ACTIVE if is_up else constants.PORT_STATUS_DOWN,
        )

    def update_port_postcommit(self, context: Any) -> None:
        before, now = context.original, context.current
        has_left_server = before["device_id"] and now["device_id"] != before["device_id"]
        has_moved = names.host_id_of(context.host) and context.host != context.original_host
        if has_left_server or has_moved:
            _take_off_our_trunks(context.plugin_context, now["id"])

    def _before_delete(self, resource: str, event: str, trigger: Any, payload: Any) -> None:
        _take_off_our_trunks(payload.context, payload.resource_id)


def _take_off_our_trunks(context: Any, port_id: str) -> None:
    """A parent's port loses its trunk, and with it its way onto the children's networks."""
    plugin = directory.get_plugin("trunk")
    if plugin is None:
        return
    admin = context.elevated()
    subport = objects.load_class("SubPort").get_object(admin, port_id=port_id)
    query = {"id": [subport.trunk_id]} if subport else {"port_id": [port_id]}
    for trunk in plugin.get_trunks(admin, filters=query):
        if not names.host_id_of(trunk["name"]):
            continue
        with contextlib.suppress(exceptions.NotFound):
            if subport:
                plugin.remove_subports(admin, trunk["id"], {"sub_ports": [{"port_id": port_id}]})
            else:
                plugin.delete_trunk(admin, trunk["id"])
