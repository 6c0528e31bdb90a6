"""What the cloud's half of an attachment does. Every method is safe to repeat."""

import functools
import uuid
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from oslo_config import cfg
from stevedore import extension

from nova_nested.cloud import neutron, rest
from nova_nested.common import names
from nova_nested.db import engine, port_bindings, records
from nova_nested.wiring.survey import Offer, Survey


class Wiring:
    """A plugin that does in Neutron what one attachment needs. By default that is nothing."""

    # Whether the host has to enforce security groups.
    filters_on_host = True
    # Whether `carry` may take a port from its server for a moment.
    borrows_ports = True
    # Whether two hosts can carry a port at once, as in a live migration. `plan` must then keep
    # nothing for the port that only the journal's own columns would hold.
    can_carry_twice = False
    # Whether a host gets it when its owner asks, even where `offer` makes none.
    serves_on_request = True
    # The services' options. Set once the plugin is made.
    conf: cfg.ConfigOpts

    def __init__(self, cloud: rest.Cloud, database: engine.Database) -> None:
        self.cloud = cloud
        self.database = database

    @classmethod
    def offer(cls, host: records.Host, zone: records.Zone, survey: Survey) -> Offer | None:
        """How well it would serve the host, if at all. The highest rank is chosen."""
        return None

    @classmethod
    def complete(
        cls, chosen: records.Networking, host: records.Host, zone: records.Zone, survey: Survey
    ) -> records.Networking:
        """Add the ways by which the host reaches networks with this attachment."""
        return chosen

    def plan(
        self,
        connection: sa.Connection,
        host: records.Host,
        network_id: str,
        draft: records.PortBinding,
    ) -> records.PortBinding:
        """Complete a binding for a network that the host reaches. The host's record is locked."""
        return draft

    def recover(self, host: records.Host, draft: records.PortBinding) -> records.PortBinding:
        """Recover a lost binding, by adding to the draft what `plan` must not choose anew."""
        return draft

    def carry(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """Have the cloud deliver the port's traffic to the host."""

    def release(self, binding: records.PortBinding) -> None:
        """Undo `carry`, however far it got."""

    def follow(self, binding: records.PortBinding) -> None:
        """Follow a live migration that has just switched to the host of this binding."""

    def show_status(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """Show a port's status in its binding profile, from which our ML2 driver reads it."""
        host, profile = names.service_name(binding.host_id), dict(port.profile or {})
        is_up = running and port.admin_state_up
        was_marked = profile.pop(names.UP_ON, None) is not None
        if port.host == host and (port.status == "ACTIVE") == is_up and (is_up or not was_marked):
            return
        # A DHCP agent makes a port ACTIVE without a mark, and only a change has it bound again.
        if is_up or (port.status == "ACTIVE" and not was_marked):
            profile[names.UP_ON] = f"{host if is_up else ''}/{uuid.uuid4().hex[:8]}"
        fields = {"binding:host_id": host, "binding:profile": profile}
        try:
            neutron.change_port(self.cloud, port.id, fields, port.revision_number)
        except rest.ChangedMeanwhile:
            fresh = neutron.port(self.cloud, port.id)
            if fresh and fresh.device_id == binding.server_id:
                self.show_status(binding, fresh, running)


@functools.cache
def plugins() -> Mapping[str, type[Wiring]]:
    found: extension.ExtensionManager[Any] = extension.ExtensionManager("nova_nested.wirings")
    return {each.name: each.entry_point.load() for each in found}


class Wirings:
    """All the installed wirings."""

    def __init__(self, cloud: rest.Cloud, database: engine.Database, conf: cfg.ConfigOpts) -> None:
        self._by_name = {name: plugin(cloud, database) for name, plugin in plugins().items()}
        for each in self._by_name.values():
            each.conf = conf
        self._database, self.conf = database, conf

    def of(self, binding: records.PortBinding) -> Wiring:
        return self._by_name[binding.port.attachment]

    def release_other(self, binding: records.PortBinding) -> None:
        """Release a live migration's other binding, and leave only this one."""
        if other := binding.other:
            own = tuple(each for each in other.carriers if each not in binding.carriers)
            self.of(other).release(replace(other, carriers=own))
            self._database.run(port_bindings.update, binding, other=None)

    def unplug(self, binding: records.PortBinding) -> None:
        self.release_other(binding)
        self.of(binding).release(binding)
        self._database.run(port_bindings.remove, binding)
