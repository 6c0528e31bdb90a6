"""A site: test hosts on one LAN behind NAT, on a line with delay and loss.

The router is a process with a network of its own. It is the line too, for kernels without netem.
"""

import collections
import contextlib
import ctypes
import json
import os
import random
import select
import subprocess
import sys
import time
from collections.abc import Sequence

from nova_nested.common.process import Process
from nova_nested.lab import daemons, lan, layout, machines, programs
from nova_nested.lab.layout import Lab, LabError
from nova_nested.tunnel import tap

_NEW_NETWORK = 0x40000000
_MOST_QUEUED = 10_000
_MASQUERADE = """
    add table ip nat
    add chain ip nat out { type nat hook postrouting priority 100; }
    add rule ip nat out oifname line masquerade
"""


def move_behind(lab: Lab, hosts: Sequence[str], delay_ms: float, loss_percent: float) -> None:
    """Make a site of these hosts. The delay is of a round trip, and the loss of each direction."""
    holders = [machines.holder(lab, each) for each in hosts]
    move_back(lab, hosts)
    command = [sys.executable, "-m", __name__, _number(hosts[0])]
    command += [str(delay_ms / 2000), str(loss_percent / 100)]
    daemons.start(lab, daemons.Daemon(lan.Place(hosts[0], 0).router, command, "routing")).wait()
    for index, (host, holder) in enumerate(zip(hosts, holders, strict=True)):
        lan.join(lab, host, holder, lan.Place(hosts[0], index))


def move_back(lab: Lab, hosts: Sequence[str]) -> None:
    """Undo the whole site of each of these hosts."""
    for host in hosts:
        if place := lan.place_of(lab, host):
            for each in lan.hosts_at(lab, place.site):
                lan.leave(lab, each)
            daemons.stop(lab, place.router, kill=True)


def cut(lab: Lab, host: str, what: str) -> None:
    """Cut the line of a host's site, or the paths between its hosts on the LAN."""
    line, router = _site_of(lab, host)
    if what == "line":
        programs.run(lab, "ip", "link", "set", line, "down")
    else:
        lan.isolate(lab, router, True)


def restore(lab: Lab, host: str) -> None:
    line, router = _site_of(lab, host)
    programs.run(lab, "ip", "link", "set", line, "up")
    lan.isolate(lab, router, False)


def bytes_on_line(lab: Lab, host: str) -> int:
    """What the line of a host's site has carried, in both directions together."""
    shown = programs.run(lab, "ip", "-json", "-stats", "link", "show", _site_of(lab, host)[0])
    counters = json.loads(shown)[0]["stats64"]
    return int(counters["rx"]["bytes"] + counters["tx"]["bytes"])


def _site_of(lab: Lab, host: str) -> tuple[str, Process]:
    """The cloud's end of the site's line, and the site's router."""
    place = lan.place_of(lab, host)
    if not place or not (router := daemons.find(lab, place.router)):
        raise LabError(f"{host} is not behind NAT. Run 'nova-nested-lab nat {host}'.")
    return f"nat{_number(place.site)}", router


def _number(host: str) -> str:
    return host.removeprefix("host-")


def _route(number: int, delay: float, loss: float) -> None:
    def run(program: str, option: str, lines: str) -> None:
        subprocess.run([program, option, "-"], input=lines, text=True, check=True)

    def open_tap(name: str) -> int:
        tap.attach(descriptor := os.open(tap.DEVICE, os.O_RDWR | os.O_NONBLOCK), name)
        return descriptor

    outer = open_tap(f"nat{number}")
    run("ip", "-batch", f"link set nat{number} master uplink up\n")
    if ctypes.CDLL(None).unshare(_NEW_NETWORK):
        sys.exit("Cannot make a network namespace.")
    inner = open_tap("line")
    lines = f"""
        link set line address 02:00:00:00:02:{number:02x} up
        address add {layout.UPLINK_PREFIX}.{100 + number}/24 dev line
        link add {lan.BRIDGE} address 02:00:00:00:04:{number:02x} up type bridge
        address add {lan.PREFIX}.1/24 dev {lan.BRIDGE}
    """
    run("ip", "-batch", lines)
    run("nft", "-f", _MASQUERADE)
    # A switch tracks no connections.
    switching = (f"net.bridge.bridge-nf-call-{each}=0" for each in ("iptables", "ip6tables"))
    subprocess.run(["sysctl", "-qew", "net.ipv4.ip_forward=1", *switching], check=True)
    print("routing", flush=True)
    _be_the_line({outer: inner, inner: outer}, delay, loss)


def _be_the_line(sinks: dict[int, int], delay: float, loss: float) -> None:
    queue: collections.deque[tuple[float, int, bytes]] = collections.deque()
    chance = random.Random(0)
    while True:
        wait = max(queue[0][0] - time.monotonic(), 0) if queue else None
        for source in select.select(list(sinks), [], [], wait)[0]:
            frame = os.read(source, 2048)
            if chance.random() >= loss and len(queue) < _MOST_QUEUED:
                queue.append((time.monotonic() + delay, sinks[source], frame))
        while queue and queue[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):
                os.write(*queue.popleft()[1:])


if __name__ == "__main__":
    _route(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
