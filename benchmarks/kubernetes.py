"""The time from `tofu apply` to a ready cluster, and an idle worker's memory as container and VM.

The pool's parents are servers of the fake compute node, which boot at once, and the pods' images
are in the nodes' image. A real cloud adds a boot and the downloads.
"""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import bench
from nova_nested.lab import layout
from tests.functional import harness, kubernetes, kubernetes_image

_REST_SECONDS = 60


def memory_mb(cloud: harness.Cloud) -> dict[str, int]:
    """By name, as `openstack nested server list` shows it."""
    servers = cloud.owner.nested_compute.servers()
    return {each.name: each.usage["memory_mb"] for each in servers if each.usage}


def main() -> None:
    # This needs the network, which the lab does not have.
    (lab := layout.Lab.from_environment()).cache.mkdir(parents=True, exist_ok=True)
    kubernetes_image.build_vm(lab)
    with (
        bench.any_lab("--hosts", len(kubernetes.MACHINES)) as in_lab,
        tempfile.TemporaryDirectory() as folder,
        contextlib.ExitStack() as cleanup,
    ):
        make = harness.Maker(in_lab.cloud, cleanup)
        cluster = kubernetes.Cluster(make, Path(folder))
        started = time.monotonic()
        cluster.create()
        bench.report(f"From apply to three ready nodes: {time.monotonic() - started:.0f} s")

        vm = cluster.add_vm(make)
        time.sleep(_REST_SECONDS)
        used = memory_mb(make.cloud)
        container = statistics.mean(used[f"{cluster.name}-worker-{each}"] for each in (1, 2))
        bench.report(
            f"An idle worker's memory: {container:.0f} MiB as a container against "
            f"{used[vm.name]} MiB as a VM, ratio {container / used[vm.name]:.2f}"
        )


if __name__ == "__main__":
    main()
