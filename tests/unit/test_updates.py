"""Updates of real containers, under the real agent."""

import json
import os
import uuid

import msgspec
import pytest
from msgspec.structs import replace

from nova_nested.agent.config import IDS_OF_FIRST_RELEASE
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.system import commands, ext4
from nova_nested.protocol import messages, settings, updates
from tests.unit import bare_host
from tests.unit.bare_host import IDLE, until

pytestmark = bare_host.needs_containers

SOON = settings.Healthcheck(("CMD", "true"), interval=0.1)
HIGH_USER = "mkdir -p /etc; echo high:x:1000650000:0::/:/bin/sh >/etc/passwd; exit 0"
LOOK = "cat /data/* /config-drive/version /other 2>/dev/null; echo $VERSION"


def config(script=IDLE, version="", volumes=("/data",), **more):
    usual = {"env": {"VERSION": version}, "volumes": volumes, "healthcheck": SOON}
    return messages.ContainerConfig(command=("sh", "-c", script), **usual | more)


def spec_of(host, server):
    return msgspec.json.decode(
        host.disk(server, "server.json").read_bytes(), type=ServerRecord
    ).spec


def begin(host, server, new, keep_disk=False, grace=30):
    spec = replace(spec_of(host, server), container=new)
    drive = {"version": f"drive {new.env['VERSION']}\n".encode()}
    request = updates.UpdateServer(str(uuid.uuid4()), spec, drive, "ZGF0YQ==", keep_disk, grace)
    host.tell(request)
    return request


def outcome(host, request):
    follow = updates.FollowUpdate(request.spec.id, request.id)
    until(lambda: host.ask(follow)["state"] != "running")
    return host.ask(follow)


def update(host, server, new, **how):
    return outcome(host, begin(host, server, new, **how))


def phase(host, server):
    return json.loads(host.disk(server, "update.json").read_text())["phase"]


def look(host, server):
    return host.exec(server, f"set +e; {LOOK}").split("\n")[:-1]


def service(host, script=IDLE, volumes=(), **more):
    server = host.create(volumes=volumes)
    spec = replace(spec_of(host, server), container=config(script, "1", **more))
    host.tell(messages.CreateServer(spec, {"version": b"drive 1\n"}))
    host.await_console(server, "ready")
    host.exec(server, "echo mine >/data/rows; echo old >/other")
    return server


def test_an_update_keeps_only_the_data_and_a_failed_one_brings_all_back(host):
    server = service(host)

    failed = update(host, server, config("echo more >/data/trial; exit 3", "2", healthcheck=None))

    assert failed["failure"] == "The container exited with status 3. It was rolled back."
    assert look(host, server) == ["mine", "more", "drive 1", "old", "1"]

    request = begin(host, server, config(version="3"))
    host.tell(request)

    assert outcome(host, request) == {
        **{"type": "UpdateProgress", "state": "succeeded", "failure": "", "user_data": "ZGF0YQ=="}
    }
    assert look(host, server) == ["mine", "more", "drive 3", "3"]
    assert host.console(server).count("ready") >= 2
    assert bare_host.stored(host.disk(server), "/root/data/rows") == "mine\n"
    assert not host.disk(server, "update").exists()


@pytest.mark.slow
def test_a_folder_that_is_no_longer_named_is_kept_until_it_is_empty(host):
    server = service(host)

    assert update(host, server, config(version="2", volumes=()), keep_disk=True)["failure"] == ""
    assert look(host, server) == ["mine", "drive 2", "old", "2"]
    for version in "34":
        assert update(host, server, config(version=version, volumes=()))["failure"] == ""
    assert look(host, server) == ["mine", "drive 4", "4"]

    host.exec(server, "rm /data/rows")
    assert update(host, server, config(version="5", volumes=()))["failure"] == ""
    host.exec(server, "test ! -e /data")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (config(healthcheck=replace(SOON, test=("CMD", "false"))), "health check"),
        (config("exit 1", restart="always", healthcheck=None), "exited with status 1"),
        (config(user="nobody-here"), "has no user nobody-here"),
    ],
)
def test_a_version_that_does_not_work_gives_way_to_the_old_one(host, new, reason):
    server = service(host)

    assert reason in update(host, server, new)["failure"]
    assert look(host, server) == ["mine", "drive 1", "old", "1"]


@pytest.mark.slow
def test_without_room_for_both_images_the_old_version_is_not_even_stopped(host):
    server = service(host)
    host.exec(server, "fallocate -l $(($(stat -f -c %a /) * 4096 - 20000000)) /filler")

    failure = update(host, server, config(version="2"))["failure"]

    assert "Resize the server, or delete files. Nothing was changed." in failure
    assert host.console(server).count("ready") == 1


@pytest.mark.slow
def test_a_stopped_server_stays_stopped_and_keeps_the_owners_of_its_data(host):
    server = service(host)
    host.exec(server, HIGH_USER)
    host.tell(messages.StopServer(server, 30))
    host.tell(messages.StartServer(server, ()))
    host.exec(server, "chown high /data/rows")
    host.tell(messages.StopServer(server, 30))

    assert update(host, server, config(version="2", user="7"))["state"] == "succeeded"

    assert host.power(server) == "stopped"
    host.tell(messages.StartServer(server, ()))
    assert host.exec(server, "stat -c %u /data/rows") == "1000650000\n"


@pytest.mark.slow
def test_a_volume_at_a_data_folder_wins_and_a_new_folder_is_the_users(host):
    volume = host.volume("/data")
    server = service(host, volumes=[volume])

    new = config(version="2", volumes=("/data", "/var/new"), user="7:8")
    assert update(host, server, new)["state"] == "succeeded"

    assert look(host, server) == ["mine", "drive 2", "2"]
    assert host.exec(server, "stat -c %u:%g /var /var/new") == "0:0\n7:8\n"
    assert bare_host.stored(volume.file, "/rows") == "mine\n"


@pytest.mark.slow
def test_after_an_agent_dies_between_the_versions_the_old_one_runs(host):
    deaf = IDLE.replace("exit", "'echo asked'")
    server = service(host, deaf)
    request = begin(host, server, config(version="2"), grace=120)
    host.await_console(server, "asked")

    host.kill_agent()
    host.kill(f"{bare_host.RUN}/servers/{server}/process")
    host.start_agent()

    assert "went down during the update" in outcome(host, request)["failure"]
    assert look(host, server) == ["mine", "drive 1", "old", "1"]


@pytest.mark.slow
def test_the_next_agent_sees_a_trial_through(host):
    server = service(host)
    later = settings.Healthcheck(("CMD", "test", "-e", "/go"), interval=0.1, start_period=600)
    request = begin(
        host, server, config(version="2", healthcheck=replace(later, start_interval=0.1))
    )
    host.await_console(server, "ready", 2)
    until(host.path(f"{bare_host.RUN}/servers/{server}/process").exists)

    host.kill_agent()
    host.start_agent()
    assert phase(host, server) == "trial"
    host.exec(server, "touch /go")

    assert outcome(host, request)["state"] == "succeeded"
    assert look(host, server) == ["mine", "drive 2", "2"]


@pytest.mark.slow
def test_a_container_of_the_first_release_keeps_the_folder_that_its_update_names(host, tmp_path):
    server = host.create()
    host.tell(messages.StopServer(server, 30))
    host.kill_agent()
    record = json.loads((file := host.disk(server, "server.json")).read_text())
    file.write_text(json.dumps(record | {"id_count": IDS_OF_FIRST_RELEASE}))
    host.disk(server, "image.rootfs").hardlink_to(host.folder / "state/images/busybox")
    (data := tmp_path / "upper" / "data").mkdir(parents=True)
    (data / "rows").write_text("mine\n")
    for each in tmp_path.rglob("*"):
        os.chown(each, record["first_id"], record["first_id"])
    host.disk(server).unlink()
    commands.run(*ext4.mkfs(), "-d", tmp_path, host.disk(server), "1G")
    host.start_agent()

    assert update(host, server, config(version="2"))["failure"] == ""

    host.tell(messages.StartServer(server, ()))
    assert look(host, server) == ["mine", "drive 2", "2"]
    assert host.exec(server, "stat -c %u /data/rows /config-drive/version") == "0\n0\n"


def test_an_update_that_the_cloud_has_given_up_never_begins(host):
    server = host.create()
    spec = replace(spec_of(host, server), container=config())

    assert host.ask(updates.FollowUpdate(server, "late"))["state"] == "failed"

    assert "given" in host.ask(updates.UpdateServer("late", spec, {}, None, False, 1))["message"]
