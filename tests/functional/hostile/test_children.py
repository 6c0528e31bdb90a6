import re
import subprocess
import tarfile

import pytest

from nova_nested.protocol import messages
from tests.functional import archives

pytestmark = pytest.mark.usefixtures("host")


@pytest.mark.guard("agent", "nova_nested.agent.system.mounts:_DISK_OPTIONS='dev'")
def test_a_device_node_in_an_image_does_not_open(cloud, make, zone, tmp_path):
    # The host's /dev/zero stands for any of its devices.
    node = archives.member("root/device", tarfile.CHRTYPE, devmajor=1, devminor=5)
    image = make.image(archives.busybox_with(cloud, tmp_path / "image", node), hw_vm_mode="exe")
    script = """
        mount -o remount,bind,dev /
        head -c 4 /root/device | wc -c | sed 's/^/read /'
        mknod /root/made c 1 5
        echo finished
    """

    log = cloud.console_with(make.running(zone, image=image, script=script), "finished")

    assert "read 0" in log
    assert "mknod: /root/made: Operation not permitted" in log


@pytest.mark.guard("compute", "nova_nested.sandbox.images:check=lambda *_: None")
@pytest.mark.parametrize(
    ("options", "check"),
    [("backing_file={},backing_fmt=raw", "backing_file"), ("data_file={}", "data_file")],
)
def test_a_disk_that_names_another_file_never_reaches_the_host(
    make, rogue, tmp_path, options, check
):
    (tmp_path / "other").write_bytes(bytes(1024 * 1024))
    create = ["qemu-img", "create", "-q", "-f", "qcow2", "-o", options.format(tmp_path / "other")]
    subprocess.run([*create, tmp_path / "disk", "1M"], check=True)

    # Glance would refuse it too, but inspects only bare images.
    image = make.image(tmp_path / "disk", "qcow2", container_format="ovf")

    server = make.server(rogue.zone, image=image)

    assert rogue.asked(messages.ReceiveImage) == []
    assert f"it fails the checks {check}" in server.fault["message"]


@pytest.mark.guard("compute", "nova_nested.sandbox.images:check=lambda *_: None")
@pytest.mark.slow
def test_a_filesystem_is_not_taken_as_an_image(make, rogue, tmp_path):
    subprocess.run(["mkfs.ext4", "-q", tmp_path / "ext4", "2M"], check=True)

    server = make.server(rogue.zone, image=make.image(tmp_path / "ext4", hw_vm_mode="exe"))

    assert rogue.asked(messages.ReceiveImage) == []
    assert "it is not a tar archive" in server.fault["message"]


@pytest.mark.guard("agent", "nova_nested.agent.container.oci:_TASKS_PER_VCPU=4000")
@pytest.mark.slow
def test_a_fork_bomb_stops_at_the_limit(cloud, make, zone):
    script = """
        (for i in $(seq 2200); do sleep 60 & done; echo all started)
        echo finished
    """
    server = make.running(zone, flavor=make.flavor(ram=2048), script=script)

    log = cloud.console_with(server, "finished")

    assert "can't fork" in log
    assert "all started" not in log


@pytest.mark.guard(
    "agent",
    "nova_nested.agent.container.rootfs:copy_image="
    "lambda image, disk, size, *more, real=copy_image: real(image, disk, size + 2**30, *more)",
)
@pytest.mark.slow
def test_a_container_fills_no_more_disk_than_its_flavors(cloud, make, zone):
    script = "dd if=/dev/zero of=/root/fill bs=1M count=1100; echo finished"

    log = cloud.console_with(make.running(zone, flavor="tiny", script=script), "finished", 90)

    assert "No space left on device" in log
    assert 900 < int(re.search(r"(\d+)\+\d records out", log)[1]) <= 1024


@pytest.mark.guard(
    "agent",
    "nova_nested.agent.runtime.console:MAX_CONSOLE_BYTES=2**30",
    "nova_nested.agent.runtime.console:read=lambda log: log.read_bytes()[-1000:]",
)
@pytest.mark.slow
def test_a_flooded_console_keeps_only_its_end(cloud, make, zone):
    server = make.running(zone, script="head -c 1000000 /dev/zero | tr '\\0' x; echo finished")

    cloud.console_with(server, "finished")

    logs = (cloud.lab.machine("host-1") / "state" / "servers" / server.id).glob("console.log*")
    assert sum(each.stat().st_size for each in logs) < 4 * messages.MAX_CONSOLE_BYTES
