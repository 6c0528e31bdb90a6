"""The plan of examples/kubernetes in the lab, and the cluster that it makes."""

import base64
import contextlib
import json
import shlex
import shutil
import subprocess
from concurrent import futures

import yaml

from nova_nested.lab import layout
from tests.functional import harness, kubernetes_image, opentofu
from tests.functional.harness import until
from tests.functional.manual.reader import Reader, as_user

ROOT = harness.HERE.parents[1]
EXAMPLE = ROOT / "examples/kubernetes"
_NODES = ("control", "worker-1", "worker-2", "worker-3")
MACHINES = ("host-1", "host-2", "host-3")
# This only keeps a broken run from hanging.
SECONDS = 900


def user_data(*commands):
    """The example's two cloud-init files as one, with more commands at its end."""
    parts = [yaml.safe_load((EXAMPLE / f"{e}.yaml").read_text()) for e in ("node", "pod-network")]
    merged = {key: [each for part in parts for each in part[key]] for key in parts[0]}
    merged["runcmd"] += commands
    return base64.b64encode(f"#cloud-config\n{yaml.safe_dump(merged)}".encode()).decode()


class Cluster:
    """Made by the manual's commands. Test hosts play the pool's parents."""

    def __init__(self, make, folder):
        self.cloud, self.name = make.cloud, harness.unique("k8s")
        self.images = kubernetes_image.build(self.cloud.lab, self.cloud.outer_network)
        for part in ("examples", "terraform"):
            shutil.copytree(ROOT / part, folder / part)
        self._folder = folder / "examples/kubernetes"
        self.kubeconfig = self._folder / "kubeconfig"
        self.tofu = opentofu.in_lab(self.cloud, self._folder)
        self._worker_flavor = make.flavor(vcpus=1, ram=768, disk=4)
        values = {
            "debian-13": "busybox",
            "m1.xlarge": make.flavor(vcpus=2, ram=2700, disk=30),
            "debian-12-container": make.image(self.images / "node.tar", hw_vm_mode="exe"),
            "m1.medium": make.flavor(vcpus=2, ram=1280, disk=4),
            "m1.small": self._worker_flavor,
            "198.51.100.7/32": f"{layout.PUBLIC_PREFIX}.0/24",
            **{f"kubernetes-{each}": f"{self.name}-{each}" for each in _NODES},
        }
        settings = kubernetes_image.cluster_configuration(self.images)
        (self._folder / "lab.auto.tfvars.json").write_text(
            json.dumps({"name": self.name, "cluster_configuration": settings})
        )
        environment = self.tofu.terminal()
        environment["PATH"] += f":{self.images}"
        names = ("PATH", "HOME", "TF_CLI_CONFIG_FILE", "TF_CLI_ARGS")
        exports = shlex.join(["export", *(f"{each}={environment[each]}" for each in names)])
        terminals = {"$": as_user(self.cloud.lab, "owner")}
        self.reader = Reader("tenants/kubernetes", self._folder, terminals, values, exports)
        self._played = set()
        self._parents = make.cleanup.enter_context(contextlib.ExitStack())
        make.cleanup.callback(self.destroy)

    def create(self):
        with futures.ThreadPoolExecutor(1) as thread:
            applied = thread.submit(self.reader.follow, "Create the cluster")
            for machine in MACHINES:
                until(lambda: applied.done() or self._new_parents(), SECONDS)
                for parent in self._new_parents()[:1]:
                    self._play(machine, parent)
            applied.result()

    def destroy(self):
        if self.tofu("show", "-json").count('"values"'):
            self.tofu("destroy", "-auto-approve")

    def add_vm(self, make):
        """Join a VM of a worker's size by hand, and return it once its node is ready."""
        files = kubernetes_image.build_vm(self.cloud.lab, self.cloud.outer_network)
        kernel, ramdisk = (
            self.cloud.admin.image.find_image(make.image(files / part, kind)).id
            for part, kind in (("kernel", "aki"), ("ramdisk", "ari"))
        )
        boot = {"kernel_id": kernel, "ramdisk_id": ramdisk, "os_command_line": "rw quiet"}
        control, name = self.servers()[f"{self.name}-control"], f"{self.name}-vm"
        join = self.cloud.exec(control, "kubeadm token create --ttl 1h --print-join-command")
        server = make.request_server(
            control.availability_zone,
            name=name,
            image=make.image(files / "disk", "qcow2", **boot),
            flavor=self._worker_flavor,
            networks=[{"uuid": self.cloud.owner.network.find_network(self.name).id}],
            security_groups=[{"name": self.name}],
            user_data=user_data(join.splitlines()[-1]),
        )
        make.cleanup.callback(self.kubectl, "delete", "node", "--ignore-not-found", name)
        for state in ("create", "condition=Ready"):
            self.kubectl("wait", f"--for={state}", f"--timeout={SECONDS}s", f"node/{name}")
        return self.cloud.server(server)

    def kubectl(self, *words, feed="", ok=True):
        """Return what it printed, which after a failure that is allowed is nothing."""
        command = [self.images / "kubectl", f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self._folder}/.kube", *words]
        done = subprocess.run(command, input=feed, capture_output=True, text=True)
        assert done.returncode == 0 or not ok, done.stdout + done.stderr
        return "" if done.returncode else done.stdout

    def ready(self, kind, *options):
        """The nodes or the pods that are ready, by their names."""
        listed = json.loads(self.kubectl("get", kind, *options, "--output=json"))["items"]
        return {
            each["metadata"]["name"]: each
            for each in listed
            if "deletionTimestamp" not in each["metadata"]
            for condition in each["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Ready", "True")
        }

    def servers(self):
        """The nodes' servers by their names, as an admin sees them."""
        found = self.cloud.admin.compute.servers(all_projects=True, name=f"{self.name}-")
        return {each.name: each for each in found if not each.tags}

    def _new_parents(self):
        found = self.cloud.admin.compute.servers(all_projects=True, name=f"{self.name}-host")
        return [each for each in found if each.status == "ACTIVE" and each.id not in self._played]

    def _play(self, machine, parent):
        self._played.add(parent.id)
        (port,) = self.cloud.admin.network.ports(device_id=parent.id)
        self.cloud.run("plug", machine, port.id, "--vlans")
        self._parents.callback(self.cloud.run, "unplug", machine, port.id)
        self._parents.callback(self.cloud.agent, machine, "leave", "--force", ok=None)
        self.cloud.on(machine, "sh", feed=base64.b64decode(parent.user_data).decode())
