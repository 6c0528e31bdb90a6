"""What fake hosts cost the operator, beside a stock nova-compute and a bare cloud."""

import argparse
import signal
import time

from benchmarks import bench, fleet, meters
from nova_nested.common import names
from nova_nested.lab import layout
from tests.functional import harness

_OURS = ("nested-compute", "nested-gateway")
_SHARED = ("nova-conductor", "placement")
_OTHERS = ("nested-controller", "nova-api", "rabbitmq")
# Two of Nova's audits, and six of our heartbeats.
_IDLE_SECONDS = 120
_CREATES = 12


def stock_cost(cloud: harness.Cloud) -> tuple[float, float]:
    """MiB, and percent of a core with what it causes in the conductor and Placement."""
    cpu = sum(meters.idle(cloud, (layout.FAKE_COMPUTE, *_SHARED), _IDLE_SECONDS).values())
    memory = meters.mebibytes(cloud, [layout.FAKE_COMPUTE])
    # Frozen, since Nova's fake driver forgets its node and so cannot start a second time.
    pid = cloud.pid_of(layout.FAKE_COMPUTE)
    cloud.run("exec", "--", "sh", "-c", f"kill -STOP {pid}")
    without = sum(meters.idle(cloud, _SHARED, _IDLE_SECONDS / 3).values())
    cloud.run("exec", "--", "sh", "-c", f"kill -CONT {pid}")
    return memory, cpu - without


def creates_into(make: harness.Maker, zone: object) -> list[float]:
    """Each of the zone's hosts is sent the image first."""
    bench.time_create(make, zone, fleet.HOSTS_A_ZONE)
    return [bench.time_create(make, zone).whole for _ in range(_CREATES)]


def reconnect(cloud: harness.Cloud, hosts: fleet.Fleet) -> None:
    cloud.run("restart", "--kill", "nested-gateway")
    started = time.monotonic()
    harness.until(lambda: fleet.gauge("nested_compute_hosts_linked") == hosts.size, 900)
    linked = time.monotonic() - started
    closed = f"/resource_providers?required={names.CLOSED_TRAIT}"
    harness.until(lambda: not cloud.placement(closed)["resource_providers"], 900)
    hosts.wait_until_ready()
    bench.report(
        f"Gateway killed: all {hosts.size} hosts are in after {linked:.0f} s, "
        f"and READY after {time.monotonic() - started:.0f} s"
    )


def main(sizes: list[int], stay: bool) -> None:
    with bench.lab("--bare", "--hosts", 0, suffix="-bare") as bare, bench.lab("--hosts", 0) as make:
        cloud, watched = make.cloud, (*_OURS, *_SHARED, *_OTHERS)
        base_cpu = meters.idle(cloud, watched, _IDLE_SECONDS / 2)
        base_memory, alone, onboarding = meters.mebibytes(cloud, _OURS), None, 0.0
        bench.report(f"No hosts: {base_memory:.0f} MiB; {meters.words(base_cpu)}")
        # By now the first round of its periodic tasks, which is the dearest, is over.
        stock_memory, stock_cpu = stock_cost(bare.cloud)
        bench.report(f"A stock nova-compute: {stock_memory:.0f} MiB, {stock_cpu:.3f}% of a core")
        with fleet.launched(make) as hosts:
            for size in sizes:
                started = time.monotonic()
                hosts.grow_to(size)
                onboarding += time.monotonic() - started
                spent = meters.idle(cloud, watched, _IDLE_SECONDS)
                cpu = sum(spent[each] - base_cpu[each] for each in (*_OURS, *_SHARED)) / size
                memory = (meters.mebibytes(cloud, _OURS) - base_memory) / size
                bench.report(
                    f"{size} hosts: READY in {onboarding:.0f} s; each {memory:.2f} MiB "
                    f"(1/{stock_memory / memory:.0f}) and {cpu:.3f}% of a core "
                    f"(1/{stock_cpu / cpu:.1f}); {meters.words(spent)}"
                )
                alone = alone or creates_into(make, hosts.zones[0])
            bench.compare("A create into one zone", creates_into(make, hosts.zones[0]), alone or [])
            # In turns, so that both clouds suffer the same load on the machine.
            pairs = [
                [bench.time_create(each) for each in (bare, make)] for _ in range(_CREATES + 1)
            ]
            theirs, ours = zip(*pairs[1:], strict=True)
            for part in ("scheduling", "whole"):
                times = ([getattr(each, part) for each in side] for side in (ours, theirs))
                bench.compare(f"An ordinary server, {part}", *times)
            reconnect(cloud, hosts)
            if stay:
                signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument("--stay", action="store_true", help="Keep the lab up, for a profiler.")
    main(**vars(parser.parse_args()))
