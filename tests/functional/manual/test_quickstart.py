import shutil

from tests.functional.harness import unique
from tests.functional.manual import machines


def test_the_quick_start_runs_a_container_and_leaves_nothing(cloud, make, read, tmp_path):
    shutil.copy(cloud.lab.run / "busybox.tar.gz", tmp_path / "rootfs.tar.gz")
    zone, image, before = unique("zone"), unique("image"), cloud.contents()
    make.cleanup.callback(cloud.owner.delete_image, image)
    machines.clean_up_after(make, zone, "host-1")
    values = {
        "edge": zone,
        "edge-1a2b3c4d": machines.availability_zone(cloud, zone),
        "edge-1": unique("host"),
        "my-system": image,
        "m1.small": "tiny",
        "private": "lab",
    }
    reader = read("tutorials/quickstart", values=values | machines.GATEWAY)

    reader.follow("Create a zone")
    reader.values["JOIN_COMMAND"] = machines.join_command(reader.follow_next("Add the machine"))
    assert "init: hello is up" in reader.follow("Add the machine", "Start a container")
    reader.follow("Clean up")

    assert cloud.contents() == before
    reader.finish()
