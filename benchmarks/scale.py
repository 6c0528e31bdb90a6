"""What fake hosts cost the operator, beside a stock nova-compute and a bare cloud."""

import argparse
import contextlib
import functools
import signal
import statistics
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from benchmarks import bench, copies, fleet, meters, targets
from nova_nested.common import names
from nova_nested.lab import cells, layout
from tests.functional import harness

_OURS = ("nested-compute", "nested-gateway")
_SHARED = ("nova-conductor", "placement")
_OTHERS = ("nested-controller", "nova-api", "neutron", "rabbitmq")
# Two of Nova's audits.
_IDLE_SECONDS, _SETTLING_SECONDS = 120, 45
_CREATES = 12
_GATEWAY = layout.MONITOR_PORTS["gateway"]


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
    started = time.monotonic()
    cloud.run("restart", "--kill", "nested-gateway")
    # The worker may count the old links for a moment more.
    harness.until(lambda: fleet.gauge("nested_gateway_links", _GATEWAY) == hosts.size, 900)
    harness.until(lambda: fleet.gauge("nested_compute_hosts_linked") == hosts.size, 900)
    linked = time.monotonic() - started
    closed = f"/resource_providers?required={names.CLOSED_TRAIT}"
    harness.until(lambda: not cloud.placement(closed)["resource_providers"], 900)
    hosts.wait_until_ready()
    ready = time.monotonic() - started
    bench.report(
        f"Gateway killed: all {hosts.size} hosts are in after {linked:.0f} s, "
        f"and READY after {ready:.0f} s.{targets.at_most(60, ready)}"
    )


def grow(make: harness.Maker, hosts: fleet.Fleet, size: int) -> list[float]:
    """Return how long creates into the first zone took while it was alone."""
    hosts.grow_to(fleet.HOSTS_A_ZONE)
    alone, seconds = creates_into(make, hosts.zones[0]), []
    while hosts.size < size:
        started, before = time.monotonic(), hosts.size
        hosts.grow_to(min(before // 100 * 100 + 100, size))
        seconds.append((time.monotonic() - started) / (hosts.size - before))
    bench.report(
        f"Seconds to add a host, in each hundred: {', '.join(f'{e:.2f}' for e in seconds)}. To the "
        f"first: {statistics.mean(seconds) / seconds[0]:.2f} on the way to {size}, and "
        f"{seconds[-1] / seconds[0]:.2f} in the last hundred."
        + targets.at_most(1.1, seconds[-1] / seconds[0])
    )
    return alone


def ordinary_servers(bare: harness.Maker, make: harness.Maker, size: int) -> None:
    """In turns, so that all suffer the same load on the machine."""
    with (
        copies.idle_services(bare.cloud, size) as show_services,
        copies.idle_providers(bare.cloud, make.cloud) as show_providers,
    ):

        def in_bare(zone: str | None, shown: object = None) -> bench.Create:
            for each in (show_services, show_providers):
                each(each is shown)
            return bench.time_create(bare, zone)

        creates: dict[str, Callable[[str | None], bench.Create]] = {
            "ours": functools.partial(bench.time_create, make),
            f"without us, {size} service records": functools.partial(in_bare, shown=show_services),
            f"without us, {size} providers": functools.partial(in_bare, shown=show_providers),
        }
        for zone in (None, "nova"):
            turns = (in_bare, *creates.values())
            rounds = [[create(zone) for create in turns] for _ in range(_CREATES + 1)]
            baseline, *others = zip(*rounds[1:], strict=True)
            for part in ("whole",) if zone else ("scheduling", "whole"):
                for label, timed in zip(creates, others, strict=True):
                    bench.compare(
                        f"An ordinary server in {zone or 'no zone'}, {part}, {label}",
                        [getattr(each, part) for each in timed],
                        [getattr(each, part) for each in baseline],
                        1.05 if (label, zone) == ("ours", None) else None,
                    )


def change_rule(cloud: harness.Cloud, group: Any, servers: int) -> None:
    bench.enter(cloud.lab)
    told = functools.partial(fleet.gauge, 'nested_compute_calls_total{request="SetPorts"}')
    before, started = told(), time.monotonic()
    rule = {"direction": "ingress", "protocol": "tcp"}
    cloud.other.network.create_security_group_rule(security_group_id=group.id, **rule)
    harness.until(lambda: told() >= before + servers, 600)
    bench.report(
        f"A new rule reaches its {servers} servers after {time.monotonic() - started:.1f} s"
    )


def main(size: int, servers: int, one_cell: bool, stay: bool) -> None:
    with (
        bench.lab("--bare", "--hosts", 0, suffix="-bare") as bare,
        bench.lab("--hosts", 0, *["--cells"] * (not one_cell)) as make,
        futures.ThreadPoolExecutor(1) as pool,
    ):
        cloud, counted = make.cloud, (*_OURS, *_SHARED, *[cells.CONDUCTOR] * (not one_cell))
        watched = (*counted, *_OTHERS)
        # The first round of a stock service's periodic tasks is the dearest, and is left out.
        time.sleep(_SETTLING_SECONDS)
        base = pool.submit(meters.idle, cloud, watched, _IDLE_SECONDS)
        stock_memory, stock_cpu = stock_cost(bare.cloud)
        base_cpu, base_memory = base.result(), meters.mebibytes(cloud, _OURS)
        bench.report(f"No hosts: {base_memory:.0f} MiB; {meters.words(base_cpu)}")
        bench.report(f"A stock nova-compute: {stock_memory:.0f} MiB, {stock_cpu:.3f}% of a core")
        with fleet.launched(make) as hosts, contextlib.ExitStack() as last:
            if stay:
                last.callback(signal.pause)
            alone = grow(make, hosts, size)
            groups = copies.fill(make, hosts, servers)
            time.sleep(_SETTLING_SECONDS)
            spent = meters.idle(cloud, watched, _IDLE_SECONDS)
            cpu = sum(spent[each] - base_cpu[each] for each in counted) / size
            memory = (meters.mebibytes(cloud, _OURS) - base_memory) / size
            bench.report(f"{size} hosts with {size * servers} servers: {meters.words(spent)}")
            for cost, less, target in (
                (f"{memory:.2f} MiB", stock_memory / memory, 400),
                (f"{cpu:.3f}% of a core", stock_cpu / cpu, 15),
            ):
                verdict = targets.at_least(target, less)
                bench.report(f"Each host takes {cost}, {less:.1f} times less.{verdict}")
            bench.compare("A create into one zone", creates_into(make, hosts.zones[0]), alone, 1.3)
            ordinary_servers(bare, make, size)
            change_rule(cloud, groups[0], servers * fleet.HOSTS_A_ZONE)
            reconnect(cloud, hosts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, nargs="?", default=1000, help="How many hosts.")
    parser.add_argument("--servers", type=int, default=5, help="How many on each host.")
    parser.add_argument("--one-cell", action="store_true", help="With the cloud's own hosts.")
    parser.add_argument("--stay", action="store_true", help="Keep the lab up, for a profiler.")
    main(**vars(parser.parse_args()))
