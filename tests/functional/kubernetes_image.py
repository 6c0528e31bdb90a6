"""A node's image, of Debian's and conda-forge's programs, with the images of its pods in it.

The lab reaches neither Kubernetes' packages nor a registry. So the programs and their units are
where those packages put them, and the pods' images have the names that kubeadm asks for.
"""

import functools
import re
import shutil
import subprocess
from pathlib import Path

from nova_nested.lab import cache

_FROM_CONDA = (*(f"kubernetes-{each}=1.34" for each in ("client", "node", "server")), "coredns")
_OF_NODE = (
    *("systemd-sysv", "dbus", "procps", "cloud-init", "ifupdown", "iproute2", "iptables"),
    *("net-tools", "e2fsprogs", "containerd", "crun", "containernetworking-plugins"),
)
# Debian 12's etcd and conda-forge's lack the health checks that kubeadm uses.
_OF_PODS = ("busybox-static", "catatonit", "etcd-server", "iptables")
_PLUGINS = ("host-local", "loopback", "portmap", "ptp")
BUSYBOX = "lab.invalid/busybox:1"
# conda-forge's CoreDNS is older than one of the options that kubeadm gives its cache.
_COREDNS = 'grep -v " disable " "$1" >/dev/shm/Corefile; exec coredns -conf /dev/shm/Corefile'
_ENTRYPOINTS = {"pause": ["catatonit", "-P"], "coredns": ["sh", "-ec", _COREDNS]}
_FILES = {
    "etc/machine-id": "",
    "etc/resolv.conf": "",
    # cloud-init is to try no metadata address.
    "etc/cloud/cloud.cfg.d/99-test.cfg": "datasource_list: [ConfigDrive]\nlocale: false\n"
    "ssh_genkeytypes: [ed25519]\napt: {preserve_sources_list: true}\n",
    "usr/lib/systemd/system/kubelet.service": """\
[Unit]
Wants=network-online.target
After=network-online.target
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
    --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
""",
}
# A node unpacks only the images that it runs.
_IMPORT = """
    containerd 2>/dev/null &
    ctr --connect-timeout 120s --namespace k8s.io images import --no-unpack -
    kill $!; wait; rm -rf /run/containerd
"""
_INSTALL_KERNEL = """
    mkdir -p /etc/initramfs-tools/conf.d; echo MODULES=list >/etc/initramfs-tools/conf.d/few
    printf '%s\\n' virtio_pci virtio_blk ext4 >/etc/initramfs-tools/modules
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \\
        -o Dpkg::Options::=--force-unsafe-io linux-image-cloud-amd64 udev
    apt-get clean; rm -r /var/lib/apt/lists/*; : >/etc/resolv.conf; : >/etc/machine-id
    echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
"""


def build(lab, outer_network="/proc/self/ns/net"):
    """A folder with the system container's `node.tar`, and `kubectl`."""
    make = functools.partial(_make, _outside(outer_network))
    return cache.folder_of(lab, "kubernetes-node", Path(__file__).read_bytes(), make)


def build_vm(lab, outer_network="/proc/self/ns/net"):
    """A folder with the same node as a VM's `disk`, `kernel` and `ramdisk`."""
    node = build(lab, outer_network)
    make = functools.partial(_make_vm, _outside(outer_network), node / "node.tar")
    return cache.folder_of(lab, "kubernetes-vm", node.name.encode(), make)


def cluster_configuration(folder):
    """What kubeadm has to be told of the image in that folder."""
    return {"etcd": {"local": {"imageTag": (folder / "etcd-version").read_text()}}}


def _outside(network):
    return "nsenter", f"--net={network}", "env", "-u", "no_proxy"


def _make(outside, lab, folder):
    work = folder / "work"
    root, programs = work / "root", work / "conda/bin"
    work.mkdir()
    _run(
        *(*outside, "micromamba", "create", "--quiet", "--yes", "--prefix", work / "conda"),
        *("--override-channels", "--channel", "conda-forge", *_FROM_CONDA),
    )
    # Debian 13's systemd does not start on the cgroups v1 that a test host may have.
    _bootstrap(outside, "bookworm", "apt", _OF_NODE, root)
    _bootstrap(outside, "trixie", "extract", _OF_PODS, work / "pod")
    (root / "opt/cni/bin").mkdir(parents=True)
    for name in _PLUGINS:
        shutil.move(root / "usr/lib/cni" / name, root / "opt/cni/bin")
    shutil.rmtree(root / "usr/lib/cni")
    for name in ("kubeadm", "kubectl", "kubelet"):
        shutil.copy(programs / name, root / "usr/bin")
    for path, text in _FILES.items():
        (root / path).write_text(text)
    _run("chroot", root, "systemctl", "mask", "apt-daily.timer", "apt-daily-upgrade.timer")

    for name in ("lib", "lib64"):
        (work / "pod" / name).symlink_to(f"usr/{name}")
    etcd = re.search(r"Version: (\S+)", _run("chroot", work / "pod", "etcd", "--version"))[1]
    shutil.move(work / "pod/usr/bin/etcd", programs)
    _make_pod_images(work, programs, etcd)
    _run("tar", "--create", "--file", work / "images.tar", "-C", work / "oci", ".")
    with (work / "images.tar").open("rb") as images:
        _run(*_within(root, "--net"), _IMPORT, stdin=images)

    unused = ("dev/*", "usr/bin/ctr", "usr/bin/containerd-shim", "usr/bin/containerd-shim-runc-v1")
    left_out = (f"--exclude=./{each}" for each in unused)
    _run("tar", "--create", "--file", folder / "node.tar", *left_out, "-C", root, ".")
    shutil.copy(programs / "kubectl", folder)
    (folder / "etcd-version").write_text(etcd)
    _run("rm", "-rf", "--one-file-system", work)


def _make_pod_images(work, programs, etcd):
    base, layout = work / "pod", work / "oci"
    (tools := base / "usr/local/bin").mkdir(parents=True)
    for name in _run(base / "usr/bin/busybox", "--list").split():
        (tools / name).symlink_to("/usr/bin/busybox")
    for family in ("iptables", "ip6tables"):
        for part in ("", "-restore", "-save"):
            (tools / f"{family}{part}").symlink_to("/usr/sbin/xtables-nft-multi")
    _run("umoci", "init", "--layout", layout)
    _run("umoci", "new", "--image", busybox := f"{layout}:{BUSYBOX}")
    _run("umoci", "insert", "--image", busybox, base, "/")
    _run("umoci", "config", "--image", busybox, "--config.env=PATH=/usr/local/bin:/usr/bin")

    version = _run(programs / "kubeadm", "version", "-o", "short").strip()
    listed = _run(programs / "kubeadm", "config", "images", "list", "--kubernetes-version", version)
    for image in listed.split():
        name = re.search(r"([^/]+):", image)[1]
        # kubeadm gives each version of etcd other options, so its image has the true version.
        image = f"{image.rpartition(':')[0]}:{etcd}" if name == "etcd" else image
        entrypoint = (f"--config.entrypoint={each}" for each in _ENTRYPOINTS.get(name, [name]))
        _run("umoci", "config", "--image", busybox, "--tag", image, *entrypoint)
        if name != "pause":
            program = (programs / name).resolve()
            _run(
                "umoci", "insert", "--image", f"{layout}:{image}", program, f"/usr/local/bin/{name}"
            )
    _run("umoci", "gc", "--layout", layout)


def _make_vm(outside, archive, lab, folder):
    (root := folder / "root").mkdir()
    _run("tar", "--extract", "--file", archive, "-C", root)
    shutil.copy("/etc/resolv.conf", root / "etc")
    _run("mknod", "--mode=666", root / "dev/null", "c", 1, 3)
    _run(*outside, "TMPDIR=/tmp", *_within(root), _INSTALL_KERNEL)
    for name, pattern in (("kernel", "vmlinuz-*"), ("ramdisk", "initrd.img-*")):
        shutil.copy(max((root / "boot").glob(pattern)), folder / name)
    _run("mkfs.ext4", "-q", "-d", root, folder / "raw", "4G")
    _run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", folder / "raw", folder / "disk")
    _run("rm", "-rf", "--one-file-system", root, folder / "raw")


def _bootstrap(outside, suite, variant, packages, root):
    _run(
        *(*outside, "mmdebstrap", "--quiet", f"--variant={variant}"),
        *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "locale", "man")),
        *(f"--include={','.join(packages)}", suite, root),
    )


def _within(root, *namespaces):
    """The command that runs a script in that root."""
    return "unshare", *namespaces, "--pid", "--fork", "--mount-proc", f"--root={root}", "sh", "-ec"


def _run(*words, **options):
    return subprocess.check_output([str(each) for each in words], text=True, **options)
