"""Watching a container as its user does: its health, its log and its files."""

import gzip
import json
import os
import re
import subprocess

import pytest
from openstack import exceptions

from tests.functional import guests, harness
from tests.functional.harness import until
from tests.unit import layered_images

pytestmark = pytest.mark.slow

SERVE = "rm -f /sick; echo größe 日本; trap exit TERM; while :; do sleep 999 & wait; done"
CHECK = {"Test": ["CMD-SHELL", "[ ! -e /sick ] || ! echo no-answer"], "Interval": 3600 * 10**9}


def nested(cloud, *words, who="owner", **options):
    return cloud.openstack(who, "nested", "server", *words, **options)


def test_an_unhealthy_application_is_restarted_and_says_so_everywhere(
    cloud, make, zone, host, tmp_path
):
    layer = gzip.decompress((cloud.lab.run / "busybox.tar.gz").read_bytes())
    saved = cloud.lab.run / f"{(name := harness.unique('checked'))}.tar"
    layered_images.write(saved, "docker", layer, Cmd=["sh", "-c", SERVE], Healthcheck=CHECK)
    make.cleanup.callback(saved.unlink)
    cloud.openstack("owner", "nested", "image", "import", f"docker-archive:{saved}", name)
    make.cleanup.callback(cloud.owner.image.delete_image, cloud.owner.image.find_image(name))
    config = "restart: on-failure\nhealthcheck: {interval: 1s, retries: 2}"
    server, ours = make.running(zone, image=name, config=config, networks="none"), cloud.owner
    until(
        lambda: (
            [each.health for each in ours.nested_compute.servers(name=server.name)] == ["healthy"]
        )
    )
    words = ("exec", "--", "openstack", "nested", "server", "logs", "--follow", server.name)
    with (followed := tmp_path / "followed").open("wb") as output:
        follower = subprocess.Popen(**harness.lab_command(cloud.lab.folder, *words), stdout=output)
    make.cleanup.callback(follower.terminate)
    until(lambda: followed.read_bytes() == "größe 日本\n".encode())

    cloud.exec(server, "touch /sick", ok=None)

    wanted = {"unhealthy", "restarted", "healthy"}
    until(lambda: wanted <= {each.action for each in ours.compute.server_actions(server)})
    assert "stopped as unhealthy" in cloud.errors(server) and "no-answer" not in cloud.errors(
        server
    )
    until(lambda: followed.read_bytes().count("größe 日本\n".encode()) == 2)
    assert "Its check exited with status 1: no-answer" in followed.read_text()
    (row,) = (e for e in json.loads(nested(cloud, "list", "-f", "json")) if e["ID"] == server.id)
    assert (row["Health"], row["Restarts"]) == ("healthy", 1)
    metrics = ours.nested_compute.get("/metrics").text
    assert re.search(rf'nested_server_healthy{{.*"{server.id}".*}} 1', metrics)
    last = nested(cloud, "logs", "--timestamps", "--tail", "1", "--since", "1h", server.name)
    assert re.fullmatch(r"20\d\d-\S+Z größe 日本\n", last)
    make.delete_server(server)
    assert follower.wait(60) == 1


def test_files_go_both_ways_for_the_servers_own_project_alone(cloud, make, zone, host):
    server = make.running(zone, networks="none")
    (folder := cloud.lab.run / harness.unique("files")).mkdir()
    make.cleanup.callback(subprocess.run, ["rm", "-r", folder])
    (folder / "site").mkdir()
    (folder / "site" / "größe").write_bytes(data := os.urandom(20 * 2**20))
    cloud.notifications()

    nested(cloud, "cp", folder / "site", f"{server.name}:/root/")
    nested(cloud, "cp", f"{server.name}:/root/site/.", folder / "back")

    assert (folder / "back" / "größe").read_bytes() == data
    assert cloud.exec(server, "stat -c %u:%s /root/site/*") == f"0:{len(data)}\n"
    said = nested(cloud, "cp", f"{server.name}:/absent", folder, ok=False)
    assert "Cannot read /absent: No such file or directory." in said
    for words in (("cp", f"{server.id}:/root", folder), ("logs", server.id)):
        assert "No such server" in nested(cloud, *words, who="admin", ok=False)
    sent = [each for each in cloud.notifications() if each["event_type"] == "nested.server.files"]
    assert sent and "/root" not in json.dumps(sent)


def test_a_vm_has_a_log_and_no_files_to_copy(cloud, make, zone, host, tmp_path):
    vm, ours = guests.VM.start(make, zone, "echo größe-$((6 * 7))"), cloud.owner.nested_compute

    until(lambda: "größe-42\n".encode() in b"".join(ours.server_logs(vm)), 180)

    with pytest.raises(exceptions.SDKException, match="Only a container's files can be copied"):
        ours.copy_from_server(vm, "/etc/hostname", str(tmp_path))
