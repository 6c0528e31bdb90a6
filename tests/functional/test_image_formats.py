"""Container images as users have them, and real work inside children."""

import base64
import subprocess
from concurrent import futures

import pytest

from tests.functional import archives, guests

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

ROOT_FILESYSTEMS = {
    "plain": "tar -cf image -C root bin sbin etc tmp",
    "dot-xz": "tar -cJf image -C root .",
    "zstd": "tar --zstd -cf image -C root .",
    "squashfs": "mksquashfs root image -quiet",
}
# Two layers, of which the second deletes a file of the first.
LAYERS = """
    umoci init --layout oci; umoci new --image oci:it
    touch root/etc/deleted; echo worker:x:1234:567::/:/bin/sh >>root/etc/passwd
    umoci insert --image oci:it root /
    umoci insert --image oci:it --whiteout /etc/deleted
    umoci config --image oci:it --config.user worker --config.workingdir /tmp \\
        --config.env GREETING='two words' --config.entrypoint sh --config.entrypoint -c \\
        --config.cmd 'echo "$GREETING as $(id -u):$(id -g) in $PWD"; ls /etc; echo end; sleep 999'
"""
OCI_INSIDE = """
    mkdir -p /b/rootfs/bin; cp /bin/busybox /b/rootfs/bin; cd /b; crun spec
    sed -i 's/"terminal": true/"terminal": false/' config.json
    sed -i 's/"sh"/"busybox", "sh", "-c", "echo inner PID $$ on $(busybox hostname)"/' config.json
    sed -i '/"rlimits"/,/]/d' config.json
    crun run inner; echo "finished $?"
"""


@pytest.fixture
def build(cloud, tmp_path):
    def built(script):
        unpack = f"mkdir root; tar -xf {cloud.lab.run}/busybox.tar.gz -C root"
        subprocess.run(["sh", "-ec", f"{unpack}\n{script}"], cwd=tmp_path, check=True)
        return tmp_path / "image"

    return built


@pytest.mark.parametrize("name", ROOT_FILESYSTEMS)
def test_a_root_filesystem_is_known_by_its_content(cloud, make, zone, build, name):
    image = make.image(build(ROOT_FILESYSTEMS[name]), hw_vm_mode="exe")

    assert "is up as PID 1" in cloud.console_with(make.running(zone, image=image), "is up")


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_an_archive_of_layers_runs_as_its_configuration_says(cloud, make, zone, build, kind):
    file = build(f"{LAYERS}\nskopeo --insecure-policy copy -q oci:oci:it {kind}:image")

    log = cloud.console_with(make.running(zone, image=make.image(file, hw_vm_mode="exe")), "end")

    assert "two words as 1234:567 in /tmp" in log
    assert "passwd" in log
    assert "deleted" not in log


def test_an_archive_with_the_root_one_folder_down_says_what_was_found(make, zone, build):
    image = make.image(build("tar -cf image root"), hw_vm_mode="exe")

    assert "At its top it has: root" in make.server(zone, image=image).fault["message"]


@pytest.mark.in_ci
def test_concurrent_creates_fetch_an_image_once(cloud, make, zone, build):
    image = make.image(build(ROOT_FILESYSTEMS["plain"]), hw_vm_mode="exe")
    cached = cloud.lab.machine("host-1") / "state" / "images"
    before, commits = set(cached.iterdir()), cloud.calls_to_hosts("ReceiveImage")

    with futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: make.running(zone, image=image, networks="none"), range(3)))

    assert len(set(cached.iterdir()) - before) == 1
    assert cloud.calls_to_hosts("ReceiveImage") == commits + 1


def test_an_oci_container_runs_in_a_container(cloud, make, zone, tmp_path):
    file = archives.busybox_with(cloud, tmp_path / "image", *archives.program("/usr/bin/crun"))
    server = make.running(zone, image=make.image(file, hw_vm_mode="exe"), script=OCI_INSIDE)

    assert "inner PID 1 on crun" in cloud.console_with(server, "finished")


def test_an_oci_container_runs_in_a_vm(cloud, make, zone):
    log = cloud.console_with(guests.VM.start(make, zone, OCI_INSIDE), "finished")

    assert "inner PID 1 on crun" in log


def test_a_stock_system_container_is_configured_by_cloud_init(cloud, make, zone, debian_system):
    command = "echo configured $(hostname) $(cat /home/debian/.ssh/auth*) >/dev/console"
    config = f"#cloud-config\nruncmd:\n- {command}\n"
    pair = cloud.owner.compute.create_keypair(name="stock", public_key=guests.PUBLIC_KEY)
    make.cleanup.callback(cloud.owner.compute.delete_keypair, pair)

    server = make.running(
        zone,
        image=make.image(debian_system, hw_vm_mode="exe"),
        flavor=make.flavor(ram=512, disk=2),
        key_name=pair.name,
        user_data=base64.b64encode(config.encode()).decode(),
    )

    assert f"configured {server.name} {guests.PUBLIC_KEY}" in cloud.console_with(
        server, "configured ", 120
    )
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")
    assert "System Power Off" in cloud.console(server)


@pytest.fixture
def debian_system(cloud):
    """Debian as it comes, except that cloud-init is to try no metadata address."""
    file = cloud.lab.cache / "debian-system.tar"
    if not file.exists():
        only_drive = 'echo "datasource_list: [ConfigDrive]" >"$1/etc/cloud/cloud.cfg.d/99.cfg"'
        subprocess.run(
            [
                *("nsenter", f"--net={cloud.outer_network}", "env", "-u", "no_proxy"),
                *("mmdebstrap", "--quiet", "--variant=apt", f"--customize-hook={only_drive}"),
                *("--include=systemd-sysv,cloud-init", "bookworm", file),
            ],
            check=True,
        )
    return file
