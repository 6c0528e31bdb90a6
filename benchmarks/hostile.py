"""Create time on an honest host, alone and while ten hostile hosts stall and flood its worker."""

import contextlib
import subprocess
import sys

from benchmarks import attackers, bench, meters
from tests.functional import harness

_CREATES = 20
_OURS = ("nested-gateway", "nested-compute", "nested-controller")


def main() -> None:
    with bench.lab("--hosts", 1) as make:
        cloud = make.cloud
        zone = make.zone()
        make.host(zone, "host-1")
        bench.time_create(make, zone)
        calm = [bench.time_create(make, zone).whole for _ in range(_CREATES // 2)]

        with contextlib.ExitStack() as cleanup:
            evil = harness.Maker(cloud, cleanup)
            lairs = [evil.zone(who="other") for _ in attackers.KINDS]
            hosts = [evil.host(lair, who="other") for lair in lairs]
            command = [sys.executable, "-m", attackers.__name__, cloud.lab.data / "pki" / "ca.crt"]
            gang = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            if gang.stdin:
                gang.stdin.write("".join(f"{host.join_token}\n" for host in hosts).encode())
                gang.stdin.flush()
            for lair, host in zip(lairs[:2], hosts, strict=False):
                cloud.host_with(host, "READY")
                for _ in range(6):
                    evil.request_server(lair, who="other", networks="none")
            attacked = [bench.time_create(make, zone).whole for _ in range(_CREATES)]
            bench.report(
                f"Spent on the attack alone: {meters.words(meters.idle(cloud, _OURS, 10))}"
            )
            print("Attempts by the hostile hosts: ", end="", flush=True)
            gang.communicate()

        cloud.contents()
        calm += [bench.time_create(make, zone).whole for _ in range(_CREATES // 2)]
    bench.compare("A create under attack", attacked, calm, 1.2)


if __name__ == "__main__":
    main()
