"""A worker with many fake hosts is killed, and another takes them over. Argument: how many."""

import sqlite3
import sys
import time

from benchmarks import bench, fleet

_SECOND_WORKER = 28793
_OLDEST_HEARTBEAT = """
    SELECT (julianday('now') - julianday(min(last_seen_up))) * 86400
    FROM services WHERE host LIKE 'nested-%' AND deleted = 0
"""


def main(size: int) -> None:
    with bench.lab("--redundant", "--hosts", 0) as make, fleet.launched(make) as hosts:
        cloud = make.cloud
        with cloud.stopped("nested-gateway-2"):
            hosts.grow_to(size)
        bench.time_create(make, hosts.zones[-1])
        cell = sqlite3.connect(cloud.lab.data / "nova-cell1.sqlite")

        cloud.run("stop", "--kill", "nested-compute-1")
        started, oldest = time.monotonic(), 0.0
        while fleet.gauge("nested_compute_hosts_listening", _SECOND_WORKER) < size:
            oldest = max(oldest, cell.execute(_OLDEST_HEARTBEAT).fetchone()[0])
            time.sleep(0.25)
        served = time.monotonic() - started
        hosts.wait_until_ready()
        ready = time.monotonic() - started
        create = bench.time_create(make, hosts.zones[-1]).whole
    bench.report(
        f"Worker killed: its {size} hosts are served again after {served:.0f} s, and READY after "
        f"{ready:.0f} s. The longest without a heartbeat: {oldest:.0f} s, of Nova's 60. "
        f"A create then took {create:.1f} s."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 250)
