"""System images, which behave as under Incus."""

import base64
import contextlib
import json

import pytest

from nova_nested.lab import debian
from tests.functional import archives, guests
from tests.functional.harness import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

PACKAGES = (
    "systemd-sysv,dbus,procps,cloud-init,ifupdown,busybox-static,docker.io,iptables,"
    "fuse3,bindfs,uidmap,locales,openssh-server"
)
# With the locale of Debian's cloud images. cloud-init is to try no metadata address.
SETTINGS = """
    echo LANG=C.UTF-8 >"$1/etc/default/locale"
    echo "datasource_list: [ConfigDrive]" >"$1/etc/cloud/cloud.cfg.d/99.cfg"
"""
MEMORY = "free -m | awk '/^Mem/ { print $2 }'"
DOCKER = """
    docker info --format '{{.Driver}}'
    mkdir -p /tmp/image/bin /tmp/build; cp /bin/busybox /tmp/image/bin; cd /tmp/build
    tar -C /tmp/image -c . | docker import - base >/dev/null
    printf 'FROM base\\nRUN ["busybox", "sh", "-c", "echo built >/index.html"]\\n' >Dockerfile
    docker build --quiet --tag web . >/dev/null
    docker run --detach --publish 8080:80 --memory 32m web busybox httpd -f >/dev/null
    for _ in $(seq 50); do busybox wget -qO- localhost:8080 2>/dev/null && break; sleep 0.2; done
    ctr --namespace moby plugins ls | awk '/overlayfs/ { print "containerd", $NF }'
"""


@contextlib.contextmanager
def lxcfs(cloud):
    """Ends it as a crash would."""
    cloud.on("host-1", "sh", "-c", "lxcfs -f -p /run/lxcfs.pid /var/lib/lxcfs >/dev/null 2>&1 &")
    try:
        until(lambda: "uptime" in cloud.on("host-1", "ls", "/var/lib/lxcfs/proc", ok=None))
        yield
    finally:
        cloud.on("host-1", "sh", "-c", "kill -KILL $(cat /run/lxcfs.pid); umount -l /var/lib/lxcfs")


def booted(cloud, server):
    def state():
        said = cloud.exec(server, "systemctl is-system-running", ok=None).strip()
        return said if said in ("running", "degraded") else None

    assert until(state, 180) == "running", cloud.exec(server, "systemctl --failed")
    return server


@pytest.fixture(scope="module")
def stock_image(cloud, make_for_module):
    file = archives.debian(cloud, "stock", PACKAGES, SETTINGS)
    return make_for_module.image(file, hw_vm_mode="exe")


@pytest.fixture(scope="module")
def stock(cloud, make_for_module, zone, host, stock_image):
    flavor = make_for_module.flavor(ram=1024, disk=3)
    return booted(cloud, make_for_module.running(zone, image=stock_image, flavor=flavor))


def test_debian_reboots_from_inside_and_sees_its_own_size_while_lxcfs_runs(cloud, make, zone):
    image = make.image(debian.build(cloud.lab) / "image.tar", hw_vm_mode="exe")
    with lxcfs(cloud):
        server = booted(cloud, make.running(zone, image=image, flavor=make.flavor(ram=256)))
        said = cloud.exec(server, f"{MEMORY}; nproc; hostname; getent hosts localhost $(hostname)")
        assert said.split()[:3] == ["256", "1", server.name]
        uptimes = cloud.exec(server, "cat /proc/uptime"), cloud.on("host-1", "cat", "/proc/uptime")
        assert float(uptimes[0].split()[0]) + 30 < float(uptimes[1].split()[0])

    hosts = cloud.on("host-1", "sh", "-c", MEMORY)
    until(lambda: cloud.exec(server, MEMORY, ok=None) == hosts)
    with lxcfs(cloud):
        until(lambda: cloud.exec(server, MEMORY) == "256\n")

    cloud.exec(server, "touch /kept /run/lost; echo renamed >/etc/hostname; reboot", ok=None)
    until(lambda: cloud.exec(server, "[ -e /run/lost ] || ls /kept", ok=None) == "/kept\n")
    assert cloud.exec(booted(cloud, server), "hostname") == "renamed\n"
    assert [each.action for each in cloud.owner.compute.server_actions(server)] == ["create"]

    cloud.exec(server, "poweroff", ok=None)
    cloud.settled(server, "SHUTOFF")
    assert cloud.errors(server).strip() == ""


def test_cloud_init_sets_a_stock_debian_up_and_ifupdown_its_network(cloud, make, zone, stock_image):
    command = "echo configured $(hostname) $(cat /home/debian/.ssh/auth*) >/dev/console"
    pair = cloud.owner.compute.create_keypair(name="stock", public_key=guests.PUBLIC_KEY)
    make.cleanup.callback(cloud.owner.compute.delete_keypair, pair)

    server = make.running(
        zone,
        image=stock_image,
        flavor=make.flavor(ram=512, disk=3),
        key_name=pair.name,
        user_data=base64.b64encode(f"#cloud-config\nruncmd:\n- {command}\n".encode()).decode(),
    )

    log = cloud.console_with(server, "configured ", 120)
    assert f"configured {server.name} {guests.PUBLIC_KEY}" in log
    assert "eth0=eth0" in cloud.exec(booted(cloud, server), "ifquery --state")
    (port,) = cloud.owner.network.ports(device_id=server.id)
    cloud.run("exec", "--", "busybox", "ping", "-c1", "-W5", port.fixed_ips[0]["ip_address"])
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    assert "System Power Off" in cloud.console(server)


def test_docker_builds_and_runs_an_image_on_overlay2(cloud, stock):
    assert cloud.exec(stock, DOCKER).splitlines() == ["overlay2", "built", "containerd ok"]


def test_a_user_has_subordinate_ids_and_can_mount_proc_among_them(cloud, stock):
    inside = "touch /tmp/owned; chown 60000 /tmp/owned; echo $$"
    unshare = "unshare --map-auto --map-root-user --pid --fork --mount-proc"

    said = cloud.exec(
        stock, f"runuser -u debian -- {unshare} sh -ec '{inside}'; stat -c %u /tmp/owned"
    )

    assert said.split() == ["1", "159999"]


def test_it_has_fuse_and_tun_and_can_make_no_other_device(cloud, stock):
    script = """
        mkdir /tmp/view; bindfs /etc /tmp/view; cat /tmp/view/hostname; umount /tmp/view
        ip tuntap add vpn0 mode tun; ls /sys/class/net | grep vpn
    """

    assert cloud.exec(stock, script).split() == [stock.name, "vpn0"]
    assert "vpn0" not in cloud.on("host-1", "ip", "link")
    assert "not permitted" in cloud.exec(stock, "mknod /dev/loop0 b 7 0", ok=False)


def test_a_container_that_waits_for_its_own_fuse_filesystem_can_be_killed(
    cloud, make, zone, stock_image
):
    # It takes a request and never answers, while another of its threads waits for that answer.
    stuck = """
import ctypes, os, struct, threading
device = os.open("/dev/fuse", os.O_RDWR)
options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device
assert ctypes.CDLL(None).mount(b"x", b"/mnt", b"fuse", 0, options) == 0
unique = os.read(device, 2**20)[8:16]
os.write(device, struct.pack("Ii8sII16x", 40, 0, unique, 7, 19))
threading.Thread(target=os.stat, args=["/mnt/x"]).start()
os.read(device, 2**20)
print("stuck", flush=True)
"""
    config = f"command: [python3, -c, {json.dumps(stuck)}]"
    server = make.running(zone, image=stock_image, flavor=make.flavor(disk=3), config=config)
    cloud.console_with(server, "stuck")

    make.delete_server(server)

    assert not (cloud.state("host-1") / "servers" / server.id).exists()


def test_a_second_container_of_a_large_image_gets_a_disk_that_was_made_ready(
    cloud, make, zone, stock
):
    (spare,) = until(lambda: list(cloud.state("host-1").glob("images/*.3-gib-disk")), 120)
    made_ready = spare.stat().st_ino
    cloud.exec(stock, "touch /of-the-first")

    second = make.running(zone, image=stock.image.id, flavor=make.flavor(ram=512, disk=3))

    assert (cloud.state("host-1") / "servers" / second.id / "disk").stat().st_ino == made_ready
    assert "of-the-first" not in cloud.exec(booted(cloud, second), "ls /")
