"""Runs in Neutron: binds children's ports, and takes them off our trunks when they leave.

Nova deletes and unbinds ports by itself while a host is down, so that cannot wait for a worker.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from neutron.api import extensions
from neutron_lib import constants, exceptions
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, priority_group, registry, resources
from neutron_lib.objects import registry as objects
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api
from neutron_lib.services.qos import base as qos
from neutron_lib.services.qos import constants as qos_constants

from nova_nested import neutron_extensions
from nova_nested.common import names
from nova_nested.neutron_extensions import nested_changes, nested_members

_GUARANTEES = (
    qos_constants.RULE_TYPE_MINIMUM_BANDWIDTH,
    qos_constants.RULE_TYPE_MINIMUM_PACKET_RATE,
)


class _OthersRuleTypes:
    """Our QoS driver's rule types, chosen so that Neutron lists the same as without it.

    Neutron iterates them for the union or the intersection of all drivers' types, and tests
    membership to name the drivers of one type.
    """

    def __init__(self, ours: qos.DriverBase) -> None:
        self._ours = ours

    def __iter__(self) -> Iterator[str]:
        drivers = directory.get_plugin(plugin_constants.QOS).driver_manager._drivers  # noqa: SLF001
        others = (each for each in drivers if each is not self._ours)
        return (rule_type for each in others for rule_type in each.supported_rules)

    def __contains__(self, rule_type: object) -> bool:
        return False


class _QosDriver(qos.DriverBase):
    """Neutron refuses a change to a policy unless some driver takes it for every port under it."""

    def __init__(self) -> None:
        vif_types, vnic_types = [portbindings.VIF_TYPE_OTHER], [portbindings.VNIC_NORMAL]
        super().__init__("nested", vif_types, vnic_types, _OthersRuleTypes(self))

    def is_rule_supported(self, rule: Any) -> bool:
        """Support limits and marks, but no rule that reserves some of the operator's wire."""
        return rule.rule_type not in _GUARANTEES

    def validate_rule_for_port(self, context: Any, rule: Any, port: Any) -> bool:
        return any(names.host_id_of(binding.host) for binding in port.bindings)

    def validate_rule_for_network(self, context: Any, rule: Any, network_id: str) -> bool:
        """Leave a network's rules for the cloud's own drivers to judge."""
        return False


class NestedMechanismDriver(api.MechanismDriver):
    """Binds children's ports. That grants nothing: the worker decides what a host gets."""

    def initialize(self) -> None:
        self._qos_driver = _QosDriver()
        extensions.append_api_extensions_path(neutron_extensions.__path__)
        for alias in (nested_changes.ALIAS, nested_members.ALIAS):
            extensions.register_custom_supported_check(alias, lambda: True, True)
        # Ahead of the trunk plugin, which would refuse the deletion.
        first = priority_group.PRIORITY_DEFAULT - 1
        registry.subscribe(self._before_delete, resources.PORT, events.BEFORE_DELETE, first)
        registry.subscribe(self._before_update, resources.PORT, events.BEFORE_UPDATE)

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def check_vlan_transparency(self, context: Any) -> bool | None:
        return self._agree(lambda driver: driver.check_vlan_transparency(context))

    def check_vlan_qinq(self, context: Any) -> bool | None:
        return self._agree(lambda driver: driver.check_vlan_qinq(context))

    def filter_hosts_with_segment_access(
        self, context: Any, segments: Any, candidate_hosts: Any, agent_getter: Any
    ) -> set[str]:
        """Name no host, as none has an agent. Neutron filters only if every driver has this."""
        return set()

    def _agree(self, supports: Callable[[Any], bool | None]) -> bool | None:
        """Leave a vote to the other drivers.

        Neutron 28 needs a yes from every driver, and Neutron 29 one yes and no veto. So neither a
        constant yes nor abstaining is neutral in both.
        """
        drivers = directory.get_plugin().mechanism_manager.ordered_mech_drivers
        others = [each.obj for each in drivers if each.obj is not self]
        return True if not others or any(map(supports, others)) else None

    def bind_port(self, context: Any) -> None:
        port = context.current
        vnic_type = port.get(portbindings.VNIC_TYPE, portbindings.VNIC_NORMAL)
        if not names.host_id_of(context.host) or vnic_type != portbindings.VNIC_NORMAL:
            return
        _forget_stale_levels(context.plugin_context, port["id"], context.host)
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
        _refuse_if_carrying(payload.context, payload.metadata["port"])
        _take_off_our_trunks(payload.context, payload.resource_id)

    def _before_update(self, resource: str, event: str, trigger: Any, payload: Any) -> None:
        port, changes = payload.states
        if changes.get("device_id", port["device_id"]) != port["device_id"]:
            _refuse_if_carrying(payload.context, port)


class CarriesServers(exceptions.InUse):
    """A parent's port is in use by its children."""

    message = (
        "Port %(port_id)s carries the servers of a delegated host, server %(server_id)s among "
        "them. Drain that host, or delete them first."
    )


def _refuse_if_carrying(context: Any, port: dict[str, Any]) -> None:
    """Refuse for a port that carries children, but not to an administrator, as Nova is."""
    if not context.is_admin and (children := _carried_by(context.elevated(), port)):
        raise CarriesServers(port_id=port["id"], server_id=children[0]["device_id"])


def _carried_by(admin: Any, port: dict[str, Any]) -> list[dict[str, Any]]:
    """The ports of children. A port that is no trunk and has no address pairs costs no query."""
    core = directory.get_plugin()
    found: list[dict[str, Any]] = []
    if details := port.get("trunk_details"):
        trunk = directory.get_plugin("trunk").get_trunk(admin, details["trunk_id"])
        if names.host_id_of(trunk["name"]):
            # A child's port is a subport while it runs, and is bound to its host while it does not.
            subports = [each["port_id"] for each in trunk["sub_ports"]]
            found += core.get_ports(admin, {"id": subports}) if subports else []
            found += core.get_ports(admin, {portbindings.HOST_ID: [trunk["name"]]})
    if paired := [each["ip_address"] for each in port.get("allowed_address_pairs", ())]:
        wanted = {"network_id": [port["network_id"]], "fixed_ips": {"ip_address": paired}}
        routed = core.get_ports(admin, wanted)
        found += [each for each in routed if _is_child(admin, each)]
    return [each for each in found if each["device_id"] and each["id"] != port["id"]]


def _is_child(admin: Any, port: dict[str, Any]) -> bool:
    """OVN wipes the binding of a port whose address is another's pair, but not its levels."""
    levels = objects.load_class("PortBindingLevel").get_objects(admin, port_id=port["id"])
    host = port[portbindings.HOST_ID]
    is_servers = port["device_owner"].startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX)
    return is_servers and any(map(names.host_id_of, [host] if host else (e.host for e in levels)))


def _forget_stale_levels(context: Any, port_id: str, host: str) -> None:
    """Drop old binding levels before a live migration back to a host that routed for the port.

    OVN wipes a virtual port's bindings but not their levels, on which Neutron then trips.
    """
    admin, which = context.elevated(), {"port_id": port_id, "host": host}
    if not objects.load_class("PortBinding").objects_exist(admin, **which):
        objects.load_class("PortBindingLevel").delete_objects(admin, **which)


def _take_off_our_trunks(context: Any, port_id: str) -> None:
    """Take a port off our trunks. A parent's port loses its trunk, and so those networks."""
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
