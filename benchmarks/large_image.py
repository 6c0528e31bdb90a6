"""Creating a container from a large Debian image that its host has, beside Nova's fake driver."""

import os
import time
from pathlib import Path

from benchmarks import bench
from tests.functional import archives, harness, test_systems

_CREATES = 15
_QUIET_SECONDS = 2


def main() -> None:
    with Path("/proc/self/ns/net").open() as outside, bench.lab("--hosts", 1) as make:
        make.cloud.outer_network = Path(f"/proc/{os.getpid()}/fd/{outside.fileno()}")
        zone = make.zone()
        make.host(zone, "host-1")
        file = archives.debian(make.cloud, "stock", test_systems.PACKAGES, test_systems.SETTINGS)
        bench.report(f"The image has {file.stat().st_size / 10**6:.0f} MB")
        image, flavor = make.image(file, hw_vm_mode="exe"), make.flavor(ram=512, disk=3)

        def timed(where: object) -> float:
            taken = bench.time_create(make, where, image=image, flavor=flavor).whole
            if where is zone:
                harness.until(spares, 300)
            time.sleep(_QUIET_SECONDS)
            return taken

        def spares() -> list[Path]:
            return list(make.cloud.state("host-1").glob("images/*-gib-disk"))

        bench.report(f"The first create, which sends it: {timed(zone):.1f} s")
        timed("nova")
        ours, baseline, copied = [], [], []
        for turn in range(_CREATES):
            ours.append(timed(zone))
            baseline.append(timed("nova"))
            if turn % 3 == 0:
                spares()[0].unlink()
                copied.append(timed(zone))
        bench.compare("Creating with a spare disk", ours, baseline, 1.15)
        bench.compare("Creating with none", copied, baseline, 1.15)


if __name__ == "__main__":
    main()
