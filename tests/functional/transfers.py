"""Slowing, watching and diverting the transfers of test hosts."""

import contextlib
import re

from nova_nested.protocol.peers import TRANSFERS_PORT
from tests.functional.harness import until


def close_port(make, machine):
    """Refuse peers at a host's transfer port. With both hosts so, a move takes the gateway."""
    rules = f"""
        add table inet closed
        add chain inet closed input {{ type filter hook input priority 0; }}
        add rule inet closed input tcp dport {TRANSFERS_PORT} reject with tcp reset
    """
    make.cloud.on(machine, "nft", "-f", "-", feed=rules)
    make.cleanup.callback(make.cloud.on, machine, "nft", "delete", "table", "inet", "closed")


@contextlib.contextmanager
def slowed(cloud, machine, rate="40mbit"):
    """Limit what a host at a site sends."""
    htb = "root handle 1: htb default 1; tc class add dev home parent 1: classid 1:1 htb rate"
    cloud.on(machine, "sh", "-ec", f"tc qdisc add dev home {htb} {rate}")
    try:
        yield
    finally:
        cloud.on(machine, "tc", "qdisc", "del", "dev", "home", "root")


def wait_for_arrival(cloud, machine, count):
    """Wait until this many bytes of some file have arrived at a host."""
    folder = cloud.state(machine) / "incoming"
    until(lambda: any(each.stat().st_blocks * 512 >= count for each in folder.iterdir()))


def resumed_at(cloud, server):
    """The offsets at which the worker has resumed the server's transfers."""
    log = cloud.lab.log("nested-compute").read_text()
    return [int(each) for each in re.findall(rf"Resuming the .* of {server.id} at (\d+)", log)]
