"""Putting a test host behind NAT, on a line with delay and loss, and away from every wire.

The router is a process with a network of its own. It is the line too, for kernels without netem.
"""

import collections
import contextlib
import ctypes
import os
import random
import select
import subprocess
import sys
import time

from nova_nested.lab import daemons, layout, machines, ovn
from nova_nested.lab.layout import Lab, LabError
from nova_nested.tunnel import tap

_NEW_NETWORK = 0x40000000
_HOME = "192.168.77"
_MOST_QUEUED = 10_000
_MOVE_AWAY = f"""
    ip link set eth0 down
    for each in {" ".join(ovn.WIRES)}; do ip link set br-$each down name off-$each; done
    ip address add {_HOME}.2/24 dev home
    ip link set home up
    ip route add default via {_HOME}.1
"""
_COME_BACK = f"""
    ip link delete home
    for each in {" ".join(ovn.WIRES)}; do ip link set off-$each name br-$each up; done
    ip link set eth0 up
"""
_MASQUERADE = """
    add table ip nat
    add chain ip nat out { type nat hook postrouting priority 100; }
    add rule ip nat out oifname line masquerade
"""


def router_name(host: str) -> str:
    return f"nat-{host}"


def move_behind(lab: Lab, host: str, delay_ms: float, loss_percent: float) -> None:
    """Put a host behind NAT. The delay is of a round trip, and the loss of each direction."""
    move_back(lab, host)
    place = (host.removeprefix("host-"), machines.holder(lab, host).pid)
    command = [sys.executable, "-m", __name__, *place, delay_ms / 2000, loss_percent / 100]
    daemons.start(lab, daemons.Daemon(router_name(host), command, "routing")).wait()
    if machines.run_on(lab, host, ["sh", "-ec", _MOVE_AWAY]):
        raise LabError(f"Cannot put {host} behind NAT.")


def move_back(lab: Lab, host: str) -> None:
    if daemons.find(lab, router_name(host)):
        machines.run_on(lab, host, ["sh", "-c", _COME_BACK])
        daemons.stop(lab, router_name(host), kill=True)


def _route(number: int, host_pid: int, delay: float, loss: float) -> None:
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
        link add lan up type veth peer home netns {host_pid}
        address add {_HOME}.1/24 dev lan
    """
    run("ip", "-batch", lines)
    run("nft", "-f", _MASQUERADE)
    subprocess.run(["sysctl", "-qw", "net.ipv4.ip_forward=1"], check=True)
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
    _route(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
