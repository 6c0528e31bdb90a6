"""The time from `tofu apply` to a ready cluster, and an idle worker's memory as container and VM.

The pool's parents are servers of the fake compute node, which boot at once, and the pods' images
are in the nodes' image. A real cloud adds a boot and the downloads.
"""

import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import bench
from nova_nested.lab import layout
from tests.functional import harness, kubernetes, kubernetes_image

_REST_SECONDS = 60


def on_host(cloud: harness.Cloud) -> dict[str, int]:
    """MiB by the servers' names, as `openstack nested server list` shows it."""
    servers = cloud.owner.nested_compute.servers()
    return {each.name: each.usage["memory_mb"] for each in servers if each.usage}


def in_node(cluster: kubernetes.Cluster, node: str) -> int:
    """MiB of the node's working set, which has neither a VM's kernel nor its QEMU."""
    summary = cluster.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/stats/summary")
    return int(json.loads(summary)["node"]["memory"]["workingSetBytes"]) // 2**20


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
        # The workers are alike once the VM has unpacked and started kube-proxy too.
        wait = ("wait", "--for=condition=Ready", f"--timeout={kubernetes.SECONDS}s")
        cluster.kubectl(*wait, "--namespace=kube-system", "--selector=k8s-app=kube-proxy", "pods")
        time.sleep(_REST_SECONDS)
        for measure, used in (
            ("on its host", on_host(make.cloud)),
            ("as kubelet counts it", {each: in_node(cluster, each) for each in cluster.servers()}),
        ):
            container = statistics.mean(used[f"{cluster.name}-worker-{each}"] for each in (1, 2))
            bench.report(
                f"An idle worker's memory {measure}: {container:.0f} MiB as a container against "
                f"{used[vm.name]} MiB as a VM, ratio {container / used[vm.name]:.2f}"
            )


if __name__ == "__main__":
    main()
