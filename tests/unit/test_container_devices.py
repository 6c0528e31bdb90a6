"""Devices in real containers, under the real agent."""

import contextlib
import json
import shutil
import uuid

import pytest
from msgspec.structs import replace

from nova_nested.protocol import messages, updates
from tests.unit import bare_host
from tests.unit import made_up_cards as cards
from tests.unit.bare_host import IDLE, until
from tests.unit.test_updates import config, spec_of, update

pytestmark = bare_host.needs_containers

SERIAL = "[device.serial0]\nnode = /dev/shm/by-id/usb-adapter\ntype = serial\n"
# The machine's own /dev stays as it is.
PLUG_IN = """
mount -t tmpfs tmpfs /dev/shm; mkdir /dev/shm/by-id
mknod -m 600 /dev/shm/tty7 c 60 7; ln -s ../tty7 /dev/shm/by-id/usb-adapter
"""


@pytest.fixture(scope="module", params=["crun", pytest.param("runc", marks=pytest.mark.slow)])
def shared_host(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    with contextlib.closing(bare_host.BareHost(folder, request.param)) as host:
        with (folder / "agent.conf").open("a") as settings:
            settings.write(cards.OFFER + SERIAL)
        host.run("sh", "-ec", PLUG_IN + cards.INSTALL)
        host.start_agent()
        yield host


@pytest.fixture
def host(host):
    yield host
    host.run("sh", "-ec", cards.INSTALL)


@contextlib.contextmanager
def settings_changed(host, old, new):
    file = host.folder / "agent.conf"
    usual = file.read_text()
    try:
        file.write_text(usual.replace(old, new))
        host.kill_agent()
        host.start_agent()
        yield
    finally:
        file.write_text(usual)
        host.kill_agent()


def add_hook(host, stage, script, **more):
    hook = {"hookName": stage, "path": "/bin/sh", "args": ["sh", "-ec", script], **more}
    host.path(cards.SPEC_FILE).write_text(f"{cards.SPEC}  hooks: [{json.dumps(hook)}]\n")


def offered(host):
    return {each.pop("id"): each for each in host.ask(messages.Describe())["devices"]}


def refusal(host, like, *devices, **changes):
    """Why no server like this one is made with these devices."""
    spec = replace(spec_of(host, like), id=str(uuid.uuid4()), devices=devices, **changes)
    answer = host.ask(messages.CreateServer(spec, {}))
    assert host.power(spec.id) is None
    # A failed create may have dropped the image.
    shutil.copy(host.folder / "image.tar", host.folder / f"{spec.image.key}.tar")
    host.tell(messages.BeginImage(spec.image))
    return answer["message"]


def restart(host, server):
    host.tell(messages.StopServer(server, 0))
    return host.ask(messages.StartServer(server, ())).get("message")


def test_each_container_has_its_own_card_and_no_other(host):
    as_user = {"user": "1000", "env": {"FROM_IMAGE": "leaked"}}
    first, second = host.create(devices=("card0",), config=as_user), host.create(devices=("card1",))

    assert host.exec(first, f"{cards.LOOK} id -G").splitlines() == [*cards.seen_with(0), "0 44"]
    assert host.exec(second, cards.LOOK).splitlines() == cards.seen_with(1)
    opened = host.run("sh", "-ec", cards.opening_ports(second))
    assert opened.splitlines() == [cards.DENIED, cards.ALLOWED]
    assert host.path(f"{cards.FOLDER}/card0").stat().st_mode & 0o777 == 0o600
    assert offered(host)["card1"] == {
        **{"type": "gpu", "runtime": "container", "model": "example-x1", "server_id": second}
    }


def test_a_containers_root_cannot_lift_the_limits_of_its_mounts_or_nodes(host):
    tries = """
        set +e; echo >/dev/cardctl; mknod /dev/other c 60 0
        for each in /usr/lib/libcard.so /config-drive; do
            mount -o remount,bind,rw $each 2>/dev/null; touch $each
        done; true
    """

    said = host.exec(host.create(devices=("card1",)), tries)

    errors = [line.rpartition(": ")[2] for line in said.splitlines()]
    assert errors == [cards.DENIED, cards.DENIED, *["Read-only file system"] * 2]


def test_a_device_is_refused_unless_it_is_offered_and_free(host):
    holder = host.create(devices=("card0",))
    host.tell(messages.StopServer(holder, 0))

    assert "Another server holds the device card0" in refusal(host, holder, "card1", "card0")
    assert "does not offer the device card2" in refusal(host, holder, "card2")
    assert "named one device twice" in refusal(host, holder, "card1", "card1")
    assert "only for the container runtime" in refusal(host, holder, "card1", runtime="vm")

    # Its move may still be reverted.
    spec = spec_of(host, holder)
    host.tell(messages.SetAside(holder))
    taker = messages.CreateServer(replace(spec, id=str(uuid.uuid4())), {}, start=False)
    assert "Another server holds" in host.ask(taker)["message"]
    host.tell(messages.DropAside(holder))
    assert [each.get("server_id") for each in offered(host).values()] == [None] * 3


def test_a_server_says_why_it_cannot_start_without_its_device(host):
    server = host.create(devices=("card0",))
    host.path(f"{cards.FOLDER}/card0").unlink()
    why = f"The host has no {cards.FOLDER}/card0. Plug the device in, or load its driver."

    # An update would stop it for good.
    request = updates.UpdateServer("update", spec_of(host, server), {}, None, True, 0)
    assert why in host.ask(request)["message"]
    assert host.power(server) == "running"

    assert restart(host, server) == f"The server's device card0 cannot be used. {why}"
    assert why in host.console(server)
    assert [each.get("problem") for each in offered(host).values()] == [why, None, None]

    host.run("sh", "-ec", cards.INSTALL)
    assert restart(host, server) is None
    assert "problem" not in offered(host)["card0"]


@pytest.mark.slow
def test_a_plain_node_is_there_by_its_link_and_by_its_own_name(host):
    server = host.create(devices=("serial0",), config={"user": "1000"})

    said = host.exec(server, "cat /dev/shm/tty7 /dev/shm/by-id/usb-adapter || true")

    assert said.count(cards.ALLOWED) == 2


@pytest.mark.slow
def test_the_cloud_learns_of_a_device_that_vanishes_under_a_running_server(host):
    server, other = host.create(devices=("card0",)), host.create(devices=("card1",))

    host.path(f"{cards.FOLDER}/port0").unlink()

    until(lambda: "problem" in offered(host)["card0"])
    assert (host.power(server), restart(host, other)) == ("running", None)
    listed = host.command("devices").splitlines()
    assert listed[1].split()[:6] == ["card0", "gpu", "example-x1", "container", "unusable", server]
    assert listed[2].split()[4:] == ["used", other, "example.com/card=1"]


@pytest.mark.slow
def test_a_rescue_needs_no_device_and_keeps_it_for_the_server(host):
    server = host.create(devices=("card0",))
    host.tell(messages.StopServer(server, 0))
    host.path(f"{cards.FOLDER}/card0").unlink()

    host.tell(messages.RescueServer(spec_of(host, server), {}))

    host.exec(server, "test ! -e /dev/cardctl")
    assert offered(host)["card0"]["server_id"] == server


@pytest.mark.slow
def test_a_container_has_several_devices_and_a_system_keeps_those_in_its_run(host):
    host.path(f"{cards.FOLDER}/init").write_text(f"#!/bin/sh\n{IDLE}\n")
    host.path(f"{cards.FOLDER}/init").chmod(0o755)
    init = f"    - {{hostPath: {cards.FOLDER}/init, containerPath: /sbin/init}}\n"
    host.path(cards.SPEC_FILE).write_text(cards.SPEC + init)

    server = host.create(devices=("card0", "card1"), config={"command": ("/sbin/init",)})

    said = host.exec(server, "cat /run/cardd/status /hooked-*; ls /dev/ports")
    assert said.split() == ["up", "card0", "card1", "port0", "port1"]


@pytest.mark.slow
def test_an_update_keeps_the_card_and_a_resize_changes_it(host):
    server = host.create(devices=("card0",))

    assert update(host, server, config(version="2"))["failure"] == ""
    assert host.exec(server, f"{cards.LOOK} rm /hooked-*").splitlines() == cards.seen_with(0)

    resized = replace(spec_of(host, server), devices=("card1",))
    host.tell(messages.StopServer(server, 0))
    host.tell(messages.SetAside(server))
    host.tell(messages.ResizeServer(resized, {}))
    assert host.exec(server, cards.LOOK).splitlines() == cards.seen_with(1)
    assert [each.get("server_id") for each in offered(host).values()] == [server, server, None]

    host.tell(messages.DropAside(server))
    assert [each.get("server_id") for each in offered(host).values()] == [None, server, None]


@pytest.mark.slow
def test_the_hosts_files_do_not_get_onto_a_containers_disk(host):
    server = host.create(devices=("card0",))
    host.tell(messages.StopServer(server, 0))

    assert bare_host.stored(host.disk(server), "/root/hooked-card0") == "card0\n"
    assert bare_host.stored(host.disk(server), "/root/usr/lib/libcard.so") == ""


@pytest.mark.slow
def test_the_standby_restarts_a_container_with_its_card(host):
    server = host.create(devices=("card1",), restart="always")
    host.await_console(server, "ready")
    host.kill_agent()

    host.kill(f"{bare_host.RUN}/servers/{server}/process")

    host.await_console(server, "ready", count=2)
    host.start_agent()
    until(host.path(f"{bare_host.RUN}/servers/{server}/process").exists)
    assert host.exec(server, cards.LOOK).splitlines() == cards.seen_with(1)


@pytest.mark.slow
def test_a_card_in_use_goes_to_no_other_server_under_a_new_id(host):
    server = host.create(devices=("card0",))

    with settings_changed(host, "[device.card0]", "[device.renamed]"):
        assert "Another server holds the device renamed" in refusal(host, server, "renamed")
        assert "does not offer the device card0" in restart(host, server)
        host.create(devices=("renamed",))


@pytest.mark.slow
def test_a_hook_has_no_rights_on_the_host_whatever_links_the_image_has(host):
    server = host.create(devices=("card0",))
    secret = host.path(f"{cards.FOLDER}/status")
    host.exec(server, f"ln -sf {cards.FOLDER}/status /hooked-card0")

    assert "hook" in restart(host, server)

    assert secret.read_text() == "up\n"


@pytest.mark.slow
def test_a_hook_reads_only_its_own_containers_settings_and_cannot_change_them(host):
    host.create(devices=("card1",), config={"env": {"SECRET": "of-another"}})
    stage = f"{bare_host.RUN}/stage"
    search = f"grep -rls -D skip -e of-another -e of-its-own {stage}/config.json {host.folder}"
    inspect = (
        f"{search} {bare_host.RUN}/oci {bare_host.RUN}/servers; stat -c %a {stage}/config.json"
    )
    add_hook(host, "createContainer", f"(set +e; {inspect}) >{stage}/root/found")

    server = host.create(devices=("card0",), config={"env": {"SECRET": "of-its-own"}})

    assert host.exec(server, "cat /found").split() == [f"{stage}/config.json", "640"]
    assert not host.path(f"{stage}/config.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("end", ["exit 3", "exec sleep 999"])
def test_a_hook_that_fails_or_hangs_fails_the_create_and_frees_the_card(host, end):
    like = host.create()
    add_hook(host, "createContainer", f"echo no driver >&2; {end}", timeout=5)

    said = refusal(host, like, "card0")

    assert said.startswith("A hook of the server's devices failed.")
    assert ("no driver" if end == "exit 3" else "timeout") in said
    assert "server_id" not in offered(host)["card0"]


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["prestart", "createRuntime", "poststart", "poststop"])
def test_a_hook_runs_as_the_hosts_root_only_if_the_owner_says_so(host, stage):
    like, mark = host.create(), f"{cards.FOLDER}/card-{stage}"
    add_hook(host, stage, f"id -u >{mark}")

    assert "root_hooks = true" in refusal(host, like, "card0")
    assert not host.path(mark).exists()

    with settings_changed(host, "[device.card0]\n", "[device.card0]\nroot_hooks = true\n"):
        host.tell(messages.StopServer(host.create(devices=("card0",)), 0))
    assert host.path(mark).read_text() == "0\n"


@pytest.mark.slow
def test_a_start_hook_runs_inside_the_container(host):
    add_hook(host, "startContainer", "ls /dev/ports >/started")

    server = host.create(devices=("card1",))

    host.await_console(server, "ready")
    assert host.exec(server, "cat /started") == "port1\n"
