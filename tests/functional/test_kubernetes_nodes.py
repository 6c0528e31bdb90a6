"""A node in a container on cgroups v2, which only the lab's whole machine has."""

import json
import shlex

import pytest

from nova_nested.client import bootstrap
from nova_nested.lab import layout
from nova_nested.lab.settings import Settings
from tests.functional import kubernetes, kubernetes_image
from tests.functional.machine import SECONDS, Machine

pytestmark = pytest.mark.slow

KUBECTL = "kubectl --kubeconfig /etc/kubernetes/admin.conf"
# Under emulation the API server misses its liveness checks and is restarted, so each step repeats.
LOOK_UP = f"""
    again() {{ until {KUBECTL} "$@"; do sleep 15; done; }}
    again run probe --image {kubernetes_image.BUSYBOX} --dry-run=client --output=yaml \\
        --overrides '{{"spec": {{"tolerations": [{{"operator": "Exists"}}]}}}}' -- sleep 9999 >/pod
    again apply --validate=false --filename /pod
    again wait --for condition=Ready --timeout 10m pod/probe
    again exec probe -- nslookup -type=a kubernetes.default.svc.cluster.local
    again get nodes -o 'jsonpath={{..allocatable.memory}}'
"""


def test_stock_kubeadm_makes_a_node_of_a_container_on_cgroups_v2(cloud, make):
    if not Settings.load(cloud.lab).machine:
        pytest.skip("It needs a lab with --machine: run 'tox -e machine'.")
    machine, zone = Machine(cloud), make.zone()
    images = kubernetes_image.build(cloud.lab, cloud.outer_network)
    host = make.host(zone)
    make.cleanup.callback(machine.leave)
    cloud.on(layout.MACHINE, "sh", feed=bootstrap.script(host))
    cloud.host_with(host, "READY", seconds=SECONDS)
    node = machine.start(
        make,
        zone,
        image=make.image(images / "node.tar", hw_vm_mode="exe"),
        flavor=make.flavor(vcpus=2, ram=2048, disk=4),
        user_data=kubernetes.user_data(),
    )
    settings = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration"}
    settings |= kubernetes_image.cluster_configuration(images)
    as_yaml = "\n".join(f"{key}: {json.dumps(value)}" for key, value in settings.items())

    script = ("env", f"SETTINGS={as_yaml}", kubernetes.EXAMPLE / "cluster.sh")
    cloud.run("exec", "--as", "owner", "--", *script, "init", node.id)

    assert cloud.exec(node, "stat -f -c %T /sys/fs/cgroup") == "cgroup2fs\n"
    *printed, offered = cloud.exec(node, f"timeout 1800 sh -c {shlex.quote(LOOK_UP)}").split("\n")
    assert "Address: 10.96.0.1" in printed
    assert offered in ("1948Mi", f"{1948 * 1024}Ki")
