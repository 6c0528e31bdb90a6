"""How a lab was asked to be."""

import dataclasses
import json
import secrets
from typing import Self

from nova_nested.common import files
from nova_nested.lab import layout
from nova_nested.lab.layout import Lab, LabError

_SECRETS = ("admin", "owner", "other", "service", "broker", "vendordata")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `up`."""

    hosts: int
    # Adds Ironic, a bare-metal node and the VM image.
    nested: bool
    # Leaves nova-nested out, for trying the installation guide and for baselines.
    bare: bool = False
    # Runs two copies of each of our services, on MariaDB.
    redundant: bool = False
    # How many of the test hosts, from the last, are Debian with its own systemd.
    systemd: int = 0
    # TLS, quorum queues and memcached.
    hardened: bool = False
    # Cinder, on Ceph.
    volumes: bool = False
    # Tunnel services run.
    tunnels: bool = False
    # ML2/OVS with Neutron's agents, in place of OVN.
    ovs: bool = False
    # Horizon runs.
    dashboard: bool = False
    # Delegated hosts have a cell of their own, which is disabled.
    cells: bool = False
    # One more test host is a whole Debian 13 machine, under emulation.
    machine: bool = False

    @property
    def systemd_hosts(self) -> list[str]:
        return layout.host_names(self.hosts)[self.hosts - self.systemd :]

    @property
    def test_hosts(self) -> list[str]:
        return layout.host_names(self.hosts) + [layout.MACHINE] * self.machine

    @property
    def machines(self) -> list[str]:
        has_operator = self.bare and self.systemd > 0
        return self.test_hosts + [layout.OPERATOR] * has_operator

    def save(self, lab: Lab) -> None:
        files.write_atomically(lab.run / "settings.json", json.dumps(dataclasses.asdict(self)))

    @classmethod
    def load(cls, lab: Lab) -> Self:
        try:
            return cls(**json.loads((lab.run / "settings.json").read_text()))
        except FileNotFoundError:
            raise LabError("The lab is not up. Run 'nova-nested-lab up'.") from None


def passwords(lab: Lab) -> dict[str, str]:
    """Made once for a folder, since the cached databases hold them."""
    file = lab.cache / "passwords.json"
    if not file.exists():
        files.write_atomically(file, json.dumps({each: secrets.token_hex(12) for each in _SECRETS}))
    return dict(json.loads(file.read_text()))
