"""How long a VM's TCP peer hears nothing in a live migration, beside a cold one."""

import contextlib
import statistics
import time

from benchmarks import bench, targets
from tests.functional import live, networks, volumes

_ROUNDS = 5


def main() -> None:
    with bench.lab("--hosts", 5, "--nested", "--volumes") as make:
        cloud, nets, vols = make.cloud, networks.Networks(make), volumes.Volumes(make)
        network, anyone = nets.network("10.1.0.0/24"), nets.open_group()
        nets.plugged("host-4", network, anyone)
        routed = {"peer": "host-4", **networks.on(network, anyone)}
        for attachment, fields in (("address-pair", routed), ("bridge", {})):
            with contextlib.ExitStack() as make.cleanup:
                zone = make.zone()
                for machine in ("host-1", "host-2") if fields else ("host-3", "host-5"):
                    nets.host(zone, machine, attachment, network, anyone)
                disks = [volumes.mapping(vols.new())]
                vm = live.Witness(make, zone, "/dev/vdc", block_device_mapping=disks, **fields)
                silences, times = [], []
                for _ in range(_ROUNDS):
                    started = time.monotonic()
                    live.migrate(cloud, vm.server)
                    times.append(time.monotonic() - started)
                    silences.append(vm.check())
                started = time.monotonic()
                live.migrate_cold(cloud, vm.server)
                cloud.console_with(vm.server, "wrote 1", 300)
                cold = [time.monotonic() - started]
                verdict = targets.at_most(1, statistics.median(silences), *silences)
                bench.report(f"{attachment}: silences of {sorted(silences)} s.{verdict}")
                bench.compare("The longest silence, against a cold move", silences, cold)
                bench.compare("The whole move, against a cold one", times, cold)


if __name__ == "__main__":
    main()
