"""One real host with real containers, beside a stock nova-compute with Nova's fake driver."""

import functools
import shutil
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks import bench, meters, targets
from nova_nested.common import names
from nova_nested.lab import layout
from tests.functional import harness

_MACHINE, _PEER = "host-1", "host-2"
_IDLE = 100
_SETTLING_SECONDS = 30
_PODMAN = f"""
    mount -t tmpfs tmpfs /var/lib
    mkdir /var/lib/root && tar -C /var/lib/root -xf /run/host/busybox.tar.gz
    for _ in $(seq {_IDLE}); do
        podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none \\
            --runtime runc --network-config-dir /run/tmp/networks \\
            run --detach --tty --network none --rootfs /var/lib/root sleep 9999 >/dev/null
    done
"""
_CREATES, _CROWD, _CROWDS, _LOSSES = 15, 50, 2, 5


def seconds_until(check: Callable[[], object]) -> float:
    started = time.monotonic()
    while not check():
        time.sleep(0.1)
    return time.monotonic() - started


def join(make: harness.Maker, zone: Any) -> Any:
    cloud, host = make.cloud, make.host(zone, cpu_ratio=_IDLE)
    started = time.monotonic()
    cloud.agent(_MACHINE, "join", host.join_token)
    seconds_until(lambda: cloud.host(host).status == "READY")
    taken = time.monotonic() - started
    bench.report(f"From 'agent join' to READY: {taken:.1f} s.{targets.at_most(5, taken)}")
    return host


def create(make: harness.Maker, zone: Any) -> None:
    placement = make.cloud.admin.placement
    (fake,) = placement.resource_providers(name=layout.FAKE_COMPUTE)
    path = f"/resource_providers/{fake.id}/inventories/VCPU"
    placement.put(path, json=placement.get(path).json() | {"allocation_ratio": _CROWD})
    for count, repeats, target in ((1, _CREATES + 1, 1.15), (_CROWD, _CROWDS, 1.25)):
        pairs = [
            [bench.time_create(make, each, count).whole for each in (zone, "nova")]
            for _ in range(repeats)
        ]
        # The very first sends the image.
        ours, baseline = zip(*pairs[count == 1 :], strict=True)
        bench.compare(f"Creating {count}", ours, baseline, target)


def weigh_agent(cloud: harness.Cloud) -> None:
    pid = cloud.agent_status(_MACHINE)["pid"]
    agent = meters.pss(cloud.on(_MACHINE, "cat", f"/proc/{pid}/smaps_rollup"))
    stock = meters.mebibytes(cloud, [layout.FAKE_COMPUTE])
    bench.report(
        f"Idle agent: {agent:.0f} MiB against {stock:.0f} MiB, {stock / agent:.1f} times less."
        + targets.at_least(6, stock / agent)
    )


def weigh_containers(make: harness.Maker, zone: Any) -> None:
    """What the host's own processes grow by, against podman's on the other host."""
    cloud, before = make.cloud, _outside_guests(make.cloud, _MACHINE)
    make.request_server(zone, networks="none", min_count=_IDLE, max_count=_IDLE)
    listed = functools.partial(cloud.owner.compute.servers, details=False, status="ACTIVE")
    harness.until(lambda: len(list(listed())) == _IDLE, 1800)
    time.sleep(_SETTLING_SECONDS)
    ours = (_outside_guests(cloud, _MACHINE) - before) / _IDLE
    before = _outside_guests(cloud, _PEER)
    shutil.copy(cloud.lab.run / "busybox.tar.gz", cloud.lab.machine(_PEER))
    cloud.on(_PEER, "unshare", "--mount", "sh", "-ec", _PODMAN)
    podmans = (_outside_guests(cloud, _PEER) - before) / _IDLE
    bench.report(
        f"The host's memory for each of {_IDLE} idle containers: {ours:.2f} MiB against podman's "
        f"{podmans:.2f} MiB, ratio {ours / podmans:.1f}.{targets.at_most(1, ours / podmans)}"
    )


def _outside_guests(cloud: harness.Cloud, machine: str) -> float:
    """MiB of PSS, of the processes in the host's own PID namespace."""
    script = """for each in /proc/[0-9]*; do
        [ "$(readlink $each/ns/pid)" != "$(readlink /proc/1/ns/pid)" ] || cat $each/smaps_rollup
    done 2>/dev/null; true"""
    rollups = cloud.on(machine, "sh", "-c", script).split("[rollup]")[1:]
    return sum(map(meters.pss, rollups))


def lose_link(cloud: harness.Cloud, host: Any) -> None:
    """The cable is pulled, so that nothing tells the gateway."""

    def is_closed() -> bool:
        traits = cloud.placement(f"/resource_providers/{host.id}/traits")["traits"]
        return names.CLOSED_TRAIT in traits

    taken = []
    for attempt in range(_LOSSES):
        # At a different moment between two pings each time.
        time.sleep(3 + attempt * 0.45)
        cloud.on(_MACHINE, "ip", "link", "set", "eth0", "down")
        taken.append(seconds_until(is_closed))
        cloud.on(_MACHINE, "ip", "link", "set", "eth0", "up")
        seconds_until(lambda: not is_closed())
    bench.report(
        f"From a lost link to a closed host: median {statistics.median(taken):.1f} s, "
        f"worst {max(taken):.1f} s of {len(taken)}.{targets.at_most(5, max(taken))}"
    )


def main() -> None:
    with bench.lab("--hosts", 2) as make:
        zone = make.zone()
        host = join(make, zone)
        weigh_agent(make.cloud)
        lose_link(make.cloud, host)
        create(make, zone)
        weigh_agent(make.cloud)
        weigh_containers(make, zone)


if __name__ == "__main__":
    main()
