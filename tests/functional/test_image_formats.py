"""Container images as users have them, and real work inside children."""

import functools
from concurrent import futures

import pytest

from tests.functional import archives, guests

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]

ROOT_FILESYSTEMS = {
    "plain": "tar -cf image -C root bin sbin etc tmp",
    "dot-xz": "tar -cJf image -C root .",
    "zstd": "tar --zstd -cf image -C root .",
    "squashfs": "mksquashfs root image -quiet",
    "lxd": "mv root rootfs; touch metadata.yaml; tar -czf image metadata.yaml rootfs",
    "incus-backup": "mkdir -p backup/container; mv root backup/container/rootfs; "
    "touch backup/index.yaml; tar -czf image backup",
}
COPY = "skopeo --insecure-policy copy -q oci:oci:it"
# A second image, which would print something else, for another platform.
TWO_PLATFORMS = """
    umoci config --image oci:it --tag other --architecture s390x --config.cmd 'echo wrong end'
    sed -i 's/:"it"}/&,"platform":{"architecture":"amd64","os":"linux"}/' oci/index.json
    sed -i 's/:"other"}/&,"platform":{"architecture":"s390x","os":"linux"}/' oci/index.json
"""
LAYERED = {
    "docker": f"{COPY} docker-archive:image",
    "docker-gzip": f"{COPY} docker-archive:saved; gzip <saved >image",
    "oci": f"{COPY} oci-archive:image",
    "two-tags": "umoci tag --image oci:it latest; tar -cf image -C oci .",
    "two-platforms": f"{TWO_PLATFORMS} tar -cf image -C oci .",
}
FOR_ARM = r"printf '\267' | dd of=root/bin/busybox bs=1 seek=18 conv=notrunc status=none"
UNUSABLE = {
    "architecture": (
        f"{FOR_ARM}; layered --config.cmd sh",
        "or set hw_architecture on this image.",
    ),
    "no-program": ("layered --config.cmd absent", "or name another in #container-config."),
    "line-ends": (
        r"sed -i 's/$/\r/' root/sbin/init; tar -cf image -C root .",
        "has Windows line ends. Save the file with LF, and build the image again.",
    ),
    "two-images": (
        "layered; umoci config --image oci:it --tag b --config.cmd b; tar -cf image -C oci .",
        "it holds 2 images. Upload an archive of a single image.",
    ),
}
# Two layers, of which the second deletes a file of the first.
LAYERS = """
    umoci init --layout oci; umoci new --image oci:it
    touch root/etc/deleted; echo worker:x:1234:567::/:/bin/sh >>root/etc/passwd
    echo staff:x:50:worker >>root/etc/group
    umoci insert --image oci:it root /
    umoci insert --image oci:it --whiteout /etc/deleted
    umoci config --image oci:it --config.user 1234 --config.workingdir /tmp \\
        --config.env GREETING='two words' --config.entrypoint sh --config.entrypoint -c \\
        --config.cmd 'echo "$GREETING as $(id -u):$(id -G) in $PWD"; ls /etc; echo end; sleep 999'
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
    return functools.partial(archives.built, cloud, tmp_path)


@pytest.mark.parametrize("name", ROOT_FILESYSTEMS)
def test_a_root_filesystem_is_known_by_its_content(cloud, make, zone, build, name):
    image = make.image(build(ROOT_FILESYSTEMS[name]), hw_vm_mode="exe")

    assert "is up as PID 1" in cloud.console_with(make.running(zone, image=image), "is up")


@pytest.mark.parametrize("kind", LAYERED)
def test_an_archive_of_layers_runs_as_its_configuration_says(cloud, make, zone, build, kind):
    file = build(f"{LAYERS}\n{LAYERED[kind]}")

    log = cloud.console_with(make.running(zone, image=make.image(file, hw_vm_mode="exe")), "end")

    assert "two words as 1234:567 50 in /tmp" in log
    assert "passwd" in log
    assert "deleted" not in log


def test_an_archive_with_the_root_one_folder_down_says_what_was_found(make, zone, build):
    image = make.image(build("tar -cf image root"), hw_vm_mode="exe")

    assert "At its top it has: root" in make.server(zone, image=image).fault["message"]


@pytest.mark.parametrize("kind", UNUSABLE)
def test_the_fault_of_an_image_that_cannot_run_ends_with_the_remedy(make, zone, build, kind):
    script, remedy = UNUSABLE[kind]

    fault = make.server(zone, image=make.image(build(script), hw_vm_mode="exe")).fault["message"]

    assert fault.startswith("The image cannot be used: it")
    assert fault.endswith(remedy)


@pytest.mark.parametrize("packing", ["tar -cf image -C root .", "layered --config.cmd /sbin/init"])
def test_root_can_change_a_file_whoever_owned_it_in_the_image(cloud, make, zone, build, packing):
    files = (
        "echo a | tee root/near >root/far; chown 197609:197121 root/near; chown 1000660000 root/far"
    )
    image = make.image(
        build(f"{files}; chmod 4700 root/near root/far; {packing}"), hw_vm_mode="exe"
    )

    said = cloud.exec(make.running(zone, image=image), "stat -c '%u:%g %a' near far; tee near far")

    assert said.splitlines() == ["197609:197121 4700", "1000660000:0 4700"]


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
