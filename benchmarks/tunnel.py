"""TCP through a tunnel beside wireguard-go, and how long a lost tunnel service stops traffic."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator

from benchmarks import bench, targets
from nova_nested.lab import layout
from tests.functional import harness, networks, test_tunnels

_ROUNDS, _FAILOVERS = 5, 2
# WireGuard's packets pass no Open vSwitch. This joins the one port to the lab's bridge without it.
_LEAVE_SWITCH = """
    own=$(ovs-vsctl list-ports br-int | sed -n s/^nto/ntt/p)
    ip link add past0 up type veth peer past1; ip link set past1 master data up
    for pair in "$own past0" "past0 $own"; do
        set -- $pair
        tc qdisc replace dev $1 clsact; tc filter delete dev $1 ingress
        tc filter add dev $1 ingress protocol all u32 match u32 0 0 \\
            action mirred egress redirect dev $2
    done
    tc filter add dev nto${own#ntt} ingress priority 1 protocol all \\
        bpf direct-action bytecode '1,6 0 0 2'
"""
_WIREGUARD, _PORT = "198.18.1", 51820


def main() -> None:
    parts = {
        "near": lambda nets: _throughput(nets, ()),
        "lossy": lambda nets: _throughput(nets, ("--delay", 20, "--loss", 0.5)),
        "failover": _failover,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="run only this one")
    only = parser.parse_args().part
    with bench.any_lab("--hosts", 4, "--tunnels") as make:
        for name in [only] if only else parts:
            with contextlib.ExitStack() as make.cleanup:
                (nets := networks.Networks(make)).tunnels()
                parts[name](nets)


def _throughput(nets: networks.Networks, line: tuple[object, ...]) -> None:
    """Between a container and the lab's own namespace, which is on the container's network."""
    cloud, make = nets.cloud, nets.make
    if line:
        cloud.run("nat", "host-1", *line)
        make.cleanup.callback(cloud.run, "nat", "host-1", "--off")
    make.host(zone := make.zone(), "host-1", wanted_attachment="tunnel")
    child = nets.web(zone, cloud.network, nets.open_group())
    server = ("iperf3", "--server", "--forceflush")
    with cloud.running("iperf", server, "listening"), _wireguard(cloud, child):
        label = " ".join(map(str, line)) or "No delay"
        seconds, least = (6, {"from": 0.7}) if line else (3, {})
        _compare(cloud, child, f"{label}, ours through the userspace switch", seconds, least)
        if not line:
            cloud.run("exec", "--", "sh", "-ec", _LEAVE_SWITCH)
            make.cleanup.callback(cloud.run, "exec", "--", "ip", "link", "delete", "past0")
            _compare(cloud, child, f"{label}, neither through a switch", 3, {"from": 1, "to": 1})


def _compare(
    cloud: harness.Cloud, child: object, label: str, seconds: int, least: dict[str, float]
) -> None:
    """`least` has the target of each direction that has one."""
    for way, flags in (("from", ""), ("to", "--reverse")):
        ours, theirs = [], []
        for _ in range(_ROUNDS):
            ours.append(_measure(cloud, child, f"{layout.DATA_PREFIX}.1", flags, seconds))
            theirs.append(_measure(cloud, child, f"{_WIREGUARD}.1", flags, seconds))
        (one, our_ping), (other, their_ping) = (
            map(statistics.median, zip(*each, strict=True)) for each in (ours, theirs)
        )
        ratios = sorted(a[0] / b[0] for a, b in zip(ours, theirs, strict=True))
        bench.report(
            f"{label}, {way} the child: {one:.1f} Mbit/s against {other:.1f}, ratio "
            f"{one / other:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})."
            + (targets.at_least(least[way], one / other, *ratios) if way in least else "")
            + f" A ping meanwhile: {our_ping:.0f} ms against {their_ping:.0f}"
        )


def _measure(
    cloud: harness.Cloud, child: object, target: str, flags: str, seconds: int
) -> tuple[float, float]:
    """Megabits a second as received, and the milliseconds of a ping beside them."""
    ping = f"(sleep 1; ping -q -i 0.2 -w {seconds - 1} {target} | tail -n 2 >/run/tmp/ping) &"
    script = f"{ping} iperf3 --json --client {target} --time {seconds} {flags}; wait"
    received = json.loads(cloud.inside(child, script))["end"]["sum_received"]
    pinged = re.search(r"= [\d.]+/([\d.]+)", cloud.on("host-1", "cat", "/run/tmp/ping"))
    return received["bits_per_second"] / 10**6, float(pinged[1]) if pinged else float("inf")


@contextlib.contextmanager
def _wireguard(cloud: harness.Cloud, child: object) -> Iterator[None]:
    """On the same line. The host's device goes into the container, and its socket stays."""
    keys = [subprocess.check_output(["wg", "genkey"], text=True) for _ in range(2)]
    known = [subprocess.check_output(["wg", "pubkey"], input=k, text=True).strip() for k in keys]
    places = (("exec",), ("on", "host-1"))
    settings = (f"listen-port {_PORT}", "")
    peers = ("", f"endpoint {layout.GATEWAY_ADDRESS}:{_PORT}")
    with contextlib.ExitStack() as running:
        for end, place in enumerate(places):
            command = harness.lab_command(
                cloud.lab.folder, *place, "--", "wireguard-go", "-f", "wg0"
            )
            process = running.enter_context(subprocess.Popen(**command, stdout=subprocess.DEVNULL))
            running.callback(process.terminate)
            script = f"""
                until wg show wg0 >/dev/null 2>&1; do sleep 0.1; done
                wg set wg0 private-key /dev/stdin {settings[end]} \\
                    peer {known[1 - end]} allowed-ips {_WIREGUARD}.0/24 {peers[end]}
            """
            cloud.run(*place, "--", "sh", "-ec", script, feed=keys[end])
        up = "ip address add {}/24 dev wg0; ip link set wg0 up"
        cloud.run("exec", "--", "sh", "-ec", up.format(f"{_WIREGUARD}.1"))
        pid = f"$(cut -d ' ' -f 1 {harness.process_file(child)})"
        move = f"ip link set wg0 up; sleep 1; ip link set wg0 netns {pid}"
        cloud.on("host-1", "sh", "-ec", move)
        cloud.inside(child, up.format(f"{_WIREGUARD}.2"))
        yield


def _failover(nets: networks.Networks) -> None:
    cloud, site = nets.cloud, networks.Site(nets)
    host = nets.remote_host(zone := nets.make.zone(), "host-1")
    children = [nets.web(zone, site.network, site.anyone) for _ in range(5)]
    targets = " ".join(map(networks.address, children))
    all_answer = f"for each in {targets}; do until ping -c 1 -W 0.2 $each; do :; done; done"
    for fault in ("killed", "frozen"):
        silences = []
        for _ in range(_FAILOVERS):
            service = test_tunnels.SERVICES[nets.port_of(children[0]).binding_host_id]
            with test_tunnels.machine_lost(cloud, service, host, fault):
                began = time.monotonic()
                cloud.on("host-4", "timeout", 120, "sh", "-c", all_answer)
                silences.append(round(time.monotonic() - began, 1))
            time.sleep(3)
        bench.report(
            f"A service and its relay {fault}: {len(children)} children answer in "
            f"{sorted(silences)} s.{targets.at_most(15, max(silences))}"
        )


if __name__ == "__main__":
    main()
