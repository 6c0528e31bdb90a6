"""Runs in Neutron: binds the ports of servers on delegated hosts."""

from typing import Any

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.plugins.ml2 import api
from oslo_config import cfg

from nova_nested import names

_GROUP = "ml2_nested"
_OPTIONS = [
    cfg.ListOpt(
        "physical_networks",
        default=[],
        help="Flat provider networks that delegated hosts are wired to and may bridge servers "
        "onto. The ports of other networks do not bind.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(_GROUP, list(_OPTIONS))]


class NestedMechanismDriver(api.MechanismDriver):
    def initialize(self) -> None:
        cfg.CONF.register_opts(_OPTIONS, _GROUP)

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def bind_port(self, context: Any) -> None:
        vnic_type = context.current.get(portbindings.VNIC_TYPE, portbindings.VNIC_NORMAL)
        if not names.host_id_of(context.host) or vnic_type != portbindings.VNIC_NORMAL:
            return
        for segment in context.segments_to_bind:
            if (
                segment[api.NETWORK_TYPE] == constants.TYPE_FLAT
                and segment[api.PHYSICAL_NETWORK] in cfg.CONF[_GROUP].physical_networks
            ):
                context.set_binding(
                    segment[api.ID],
                    portbindings.VIF_TYPE_OTHER,
                    {
                        portbindings.CAP_PORT_FILTER: False,
                        "nested_attachment": "bridge",
                        "nested_physical_network": segment[api.PHYSICAL_NETWORK],
                    },
                    status=constants.PORT_STATUS_ACTIVE,
                )
                return
