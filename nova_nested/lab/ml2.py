"""A fake ML2 driver, for the ports of the lab's fake compute node. It wires nothing."""

from typing import Any

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.plugins.ml2 import api

from nova_nested.lab import layout


class FakeMechanismDriver(api.MechanismDriver):
    def initialize(self) -> None:
        """There is nothing to set up."""

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def bind_port(self, context: Any) -> None:
        if context.host == layout.FAKE_COMPUTE:
            segment = context.segments_to_bind[0][api.ID]
            context.set_binding(
                segment, portbindings.VIF_TYPE_OTHER, {}, constants.PORT_STATUS_ACTIVE
            )
