"""Tunnelled children at one site: on one host beside podman, and on two beside wireguard-go."""

import contextlib
import dataclasses
import json
import re
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from benchmarks import bench, targets
from tests.functional import harness, networks

_ROUNDS, _SECONDS, _PINGS = 5, 2, 300
_WIREGUARD, _PORT = "198.18.1", 51820
# Prints each container's process and address, and removes both once its input ends.
_PODMAN = """
    mount -t tmpfs tmpfs /var/lib
    mkdir /var/lib/root && tar -C /var/lib/root -xf /run/host/busybox.tar.gz
    podman() {
        command podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none \\
            --runtime runc --network-config-dir /run/tmp/networks "$@"
    }
    trap 'podman rm --force --time 0 one other >/dev/null' EXIT
    for each in one other; do
        podman run --detach --name $each --network bridge --rootfs /var/lib/root sleep 9999 >&2
        podman inspect --format '{{.State.Pid}} {{.NetworkSettings.IPAddress}}' $each
    done
    cat
"""


@dataclasses.dataclass(frozen=True)
class _End:
    """A network namespace on a test host, by one of its processes, and its address."""

    machine: str
    pid: str
    address: str

    def words(self, *command: object) -> tuple[object, ...]:
        return ("on", self.machine, "--", "nsenter", "--net", "--target", self.pid, *command)


def main() -> None:
    with bench.any_lab("--hosts", 3, "--tunnels") as make:
        cloud, nets, zone = make.cloud, networks.Networks(make), make.zone()
        lan = nets.lan("host-1", "host-2", line=("--delay", 20))
        # Stateful rules that name a remote group, as a tenant's default group has.
        group = nets.group()
        nets.allow(group, remote_group_id=group.id)
        fields = networks.on(nets.network("10.7.0.0/24"), group)
        first = nets.tunnelled_host(zone, "host-1")
        client, neighbour = (_child(cloud, make.running(zone, **fields)) for _ in range(2))
        nets.tunnelled_host(zone, "host-2")
        remote = _child(cloud, make.running(zone, **fields))
        assert remote.machine == "host-2"
        harness.until(lambda: [each["path"] for each in cloud.host(first).peers] == ["direct"])
        before = lan.bytes_on_line()
        with _podman(cloud) as theirs:
            label = "On one host, against podman"
            sent = _compare(cloud, label, (client, neighbour), theirs, 0.8)
        before = _report_line(lan, before, sent)
        with _wireguard(cloud, lan) as theirs:
            label = "On two hosts, against wireguard-go"
            sent = _compare(cloud, label, (client, remote), theirs, 1)
        _report_line(lan, before, sent)


def _child(cloud: harness.Cloud, server: Any) -> _End:
    machine = cloud.machine_of(server)
    pid = cloud.on(machine, "cat", harness.process_file(server)).split()[0]
    return _End(machine, pid, networks.address(server))


def _report_line(lan: networks.Lan, before: int, sent: int) -> int:
    now: int = lan.bytes_on_line()
    share = (now - before) / sent
    verdict = targets.at_most(1, 100 * share)
    bench.report(f"The line carried {now - before} bytes for our {sent}, or {share:.6%}.{verdict}")
    return now


def _compare(
    cloud: harness.Cloud,
    label: str,
    ours: tuple[_End, _End],
    theirs: tuple[_End, _End],
    least_throughput: float,
) -> int:
    """Measure the two pairs in turns. Return how many bytes ours has sent."""
    with (
        _running(cloud, ours[1].words("iperf3", "--server")),
        _running(cloud, theirs[1].words("iperf3", "--server")),
    ):
        rounds = [[_measure(cloud, *pair) for pair in (ours, theirs)] for _ in range(_ROUNDS)]
    measures = (
        ("round trip", "ms", targets.at_most, 1.5),
        ("throughput", "Gbit/s", targets.at_least, least_throughput),
    )
    for index, (measure, unit, judge, target) in enumerate(measures):
        one, other = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
        ratios = sorted(each[0][index] / each[1][index] for each in rounds)
        bench.report(
            f"{label}, {measure}: {one:.3f} {unit} against {other:.3f}, "
            f"ratio {one / other:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})."
            + judge(target, one / other, *ratios)
        )
    return sum(each[0][2] for each in rounds)


def _measure(cloud: harness.Cloud, client: _End, server: _End) -> tuple[float, float, int]:
    """The mean milliseconds of a ping, and then one TCP stream's gigabits a second and bytes."""
    pinged = cloud.run(*client.words("ping", "-q", "-c", _PINGS, "-i", 0.002, server.address))
    iperf = ("iperf3", "--json", "--client", server.address, "--time", _SECONDS)
    received = json.loads(cloud.run(*client.words(*iperf)))["end"]["sum_received"]
    (mean,) = re.findall(r"= [\d.]+/([\d.]+)", pinged)
    return float(mean), received["bits_per_second"] / 10**9, received["bytes"]


@contextlib.contextmanager
def _running(cloud: harness.Cloud, words: tuple[object, ...]) -> Iterator[None]:
    command = harness.lab_command(cloud.lab.folder, *words)
    with subprocess.Popen(**command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def _podman(cloud: harness.Cloud) -> Iterator[tuple[_End, _End]]:
    """On a host of their own, since podman changes its host's firewall."""
    shutil.copy(cloud.lab.run / "busybox.tar.gz", cloud.lab.machine("host-3"))
    words = ("on", "host-3", "--", "unshare", "--mount", "sh", "-ec", _PODMAN)
    command = harness.lab_command(cloud.lab.folder, *words)
    try:
        with subprocess.Popen(
            **command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as podman:
            assert podman.stdout
            one, other = (_End("host-3", *podman.stdout.readline().split()) for _ in range(2))
            yield one, other
    finally:
        cloud.run("restart", "host-3")


@contextlib.contextmanager
def _wireguard(cloud: harness.Cloud, lan: networks.Lan) -> Iterator[tuple[_End, _End]]:
    """Between the hosts themselves, so that its packets pass no veth of a guest's."""
    keys = [subprocess.check_output(["wg", "genkey"], text=True) for _ in range(2)]
    known = [subprocess.check_output(["wg", "pubkey"], input=k, text=True).strip() for k in keys]
    ends = [_End(machine, "1", f"{_WIREGUARD}.{i}") for i, machine in enumerate(lan.machines, 1)]
    with contextlib.ExitStack() as running:
        for index, end in enumerate(ends):
            running.enter_context(_running(cloud, end.words("wireguard-go", "-f", "wg0")))
            far = lan.address(ends[1 - index].machine)
            script = f"""
                until wg show wg0 >/dev/null 2>&1; do sleep 0.1; done
                wg set wg0 private-key /dev/stdin listen-port {_PORT} peer {known[1 - index]} \\
                    allowed-ips {_WIREGUARD}.0/24 endpoint {far}:{_PORT}
                ip address add {end.address}/24 dev wg0; ip link set wg0 up
            """
            cloud.on(end.machine, "sh", "-ec", script, feed=keys[index])
        cloud.on(ends[0].machine, "ping", "-c", 1, "-w", 20, ends[1].address)
        yield ends[0], ends[1]


if __name__ == "__main__":
    main()
