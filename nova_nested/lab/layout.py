"""Where everything in a lab is: its files, addresses and ports."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Self

FOLDER_VARIABLE = "NOVA_NESTED_LAB"
DEFAULT_FOLDER = "/var/lib/nova-nested-lab"
PROGRAMS = Path(sys.executable).parent
GUEST_FILES = Path(__file__).parent / "guest"

PORTS = {
    "identity": 5000,
    "placement": 8778,
    "image": 9292,
    "network": 9696,
    "compute": 8774,
    "baremetal": 6385,
    "block-storage": 8776,
    "nested-compute": 8790,
}
TLS_OFFSET = 1000
BROKER_PORT = 5672
DASHBOARD_PORT = 8080
# Nova's default for its serial proxy.
CONSOLE_PORT = 6083
MONITOR_PORTS = {"controller": 8792, "compute": 8793, "gateway": 8794}
PEER_PORT, TUNNEL_MONITOR_PORT = 8795, 8796
REGION = "RegionOne"
PROJECTS = ("owner", "other", "admin")

# These networks are from the ranges for documentation, and exist only in the lab's namespaces.
UPLINK_PREFIX = "192.0.2"
DATA_PREFIX = "198.51.100"
GATEWAY_ADDRESS, GATEWAY_PORT = f"{UPLINK_PREFIX}.1", 8791
SERVED_PACKAGES = "/run/packages"
PUBLIC_PREFIX = "203.0.113"
# For subnets that name none. Nothing answers there.
NAME_SERVER = f"{PUBLIC_PREFIX}.1"
DNS_DOMAIN = "lab.test"
# Test hosts are wired to the first two, and only the first is open to every zone.
PHYSICAL_NETWORK, RACK_NETWORK, PUBLIC_NETWORK = "provider", "rack", "public"
MOST_HOSTS = 50

# A machine on the cloud's own network, for following the installation guide.
OPERATOR = "operator"
# The test host that has a kernel of its own.
MACHINE = "machine"
FAKE_COMPUTE = "fake-compute"
METAL_COMPUTE = "ironic-compute"


class LabError(Exception):
    """A failure of the lab. The text says what failed, why, and what to do."""


def url(service_type: str, with_tls: bool = False) -> str:
    if with_tls:
        return f"https://127.0.0.1:{PORTS[service_type] + TLS_OFFSET}"
    return f"http://127.0.0.1:{PORTS[service_type]}"


def host_names(count: int) -> list[str]:
    return [f"host-{number}" for number in range(1, count + 1)]


@dataclasses.dataclass(frozen=True)
class Lab:
    """The paths under a lab's folder."""

    folder: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER).resolve())

    @property
    def cache(self) -> Path:
        """Kept from one run to the next."""
        return self.folder / "cache"

    @property
    def packages(self) -> Path:
        """The agent's packages, which the gateway serves."""
        return self.run / "packages"

    @property
    def logs(self) -> Path:
        """Kept until the next `up`."""
        return self.folder / "logs"

    @property
    def run(self) -> Path:
        """Removed by `down`."""
        return self.folder / "run"

    @property
    def etc(self) -> Path:
        return self.run / "etc"

    @property
    def data(self) -> Path:
        return self.run / "data"

    @property
    def pids(self) -> Path:
        return self.run / "pids"

    def machine(self, name: str) -> Path:
        return self.run / "hosts" / name

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def environment(self) -> dict[str, str]:
        """The environment of the lab's processes: none of the caller's clouds, proxies or home."""
        return {
            "PATH": f"{PROGRAMS}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.run),
            "XDG_CACHE_HOME": str(self.cache),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
        }

    def outer_environment(self) -> dict[str, str]:
        """The environment for fetching packages, which may need the caller's proxy."""
        return {**os.environ, "PATH": self.environment()["PATH"]}
