"""The LAN of a site: plugging a test host into the bridge of the site's router."""

import contextlib
import dataclasses
import json
from pathlib import Path

from nova_nested.common.process import Process
from nova_nested.lab import daemons, ovn, programs
from nova_nested.lab.layout import Lab, LabError

PREFIX = "192.168.77"
BRIDGE = "lan"


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a test host is. It is kept in a file, so that the host returns there after a reboot."""

    # The site's first host, after which the site is named.
    site: str
    # Among the site's hosts.
    index: int

    @property
    def router(self) -> str:
        return f"nat-{self.site}"

    @property
    def address(self) -> str:
        """Every site has the same addresses, as home networks do."""
        return f"{PREFIX}.{2 + self.index}"


def place_of(lab: Lab, host: str) -> Place | None:
    file = _file(lab, host)
    return Place(**json.loads(file.read_text())) if file.exists() else None


def hosts_at(lab: Lab, site: str) -> list[str]:
    names = sorted(each.name for each in (lab.run / "sites").glob("*"))
    return [name for name in names if (place := place_of(lab, name)) and place.site == site]


def join(lab: Lab, host: str, holder: Process, place: Place) -> None:
    """Move a host to a site, and away from every wire of the cloud."""
    _file(lab, host).parent.mkdir(exist_ok=True)
    _file(lab, host).write_text(json.dumps(dataclasses.asdict(place)))
    rejoin(lab, host, holder)


def rejoin(lab: Lab, host: str, holder: Process) -> None:
    """Plug a host that is booting into its site, if it has one."""
    place = place_of(lab, host)
    if not place or not (router := daemons.find(lab, place.router)):
        return
    cable, mac = f"lan{place.index}", f"02:00:00:00:03:{place.index:02x}"
    # After a reboot the old namespace lasts as long as its sockets, and would answer for the host.
    with contextlib.suppress(LabError):
        ip(lab, router, f"link delete {cable}")
    ip(
        lab,
        router,
        f"link add {cable} type veth peer home address {mac} netns {holder.pid}",
        f"link set {cable} master {BRIDGE} up",
    )
    ip(
        lab,
        holder,
        "link set eth0 down",
        *(f"link set br-{each} down name off-{each}" for each in ovn.WIRES),
        f"address add {place.address}/24 dev home",
        "link set home up",
        f"route add default via {PREFIX}.1",
    )


def leave(lab: Lab, host: str) -> None:
    """Bring a host back to the cloud's wires."""
    _file(lab, host).unlink()
    if holder := daemons.find(lab, host):
        wires = (f"link set off-{each} name br-{each} up" for each in ovn.WIRES)
        # The cable is gone already if the router has died.
        lines = "\n".join(["link delete home", *wires, "link set eth0 up"])
        enter = ("nsenter", "--net", "--target", holder.pid)
        programs.run(lab, *enter, "sh", "-c", "ip -force -batch - || true", feed=f"{lines}\n")


def isolate(lab: Lab, router: Process, is_on: bool) -> None:
    """Let the hosts reach only the router, as a guest network does, or each other again."""
    cables = json.loads(ip(lab, router, f"link show master {BRIDGE}"))
    setting = f"type bridge_slave isolated {'on' if is_on else 'off'}"
    ip(lab, router, *(f"link set {each['ifname']} {setting}" for each in cables))


def ip(lab: Lab, where: Process, *lines: str) -> str:
    """Run a batch of `ip` commands in the network of a process."""
    enter = ("nsenter", "--net", "--target", where.pid)
    return programs.run(lab, *enter, "ip", "-json", "-batch", "-", feed="\n".join(lines) + "\n")


def _file(lab: Lab, host: str) -> Path:
    return lab.run / "sites" / host
