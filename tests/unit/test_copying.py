"""Copying files to and from real containers, by way of the real agent."""

import contextlib
import functools
import json
import os
import stat

import pytest
from openstack import exceptions

from nova_nested.agent.container import copying
from nova_nested.client import streams
from nova_nested.client.commands import copy
from nova_nested.protocol import messages
from nova_nested.protocol.exec_frames import Channel, Kind
from nova_nested.protocol.user_streams import CopyFiles
from tests.unit.bare_host import IDLE, RUN, needs_containers, until
from tests.unit.test_file_trees import entry, listing


class Guest:
    def __init__(self, host, prepare="", idle=IDLE, **options):
        self.id = host.create(f"set -e; {prepare}\n{idle}", **options)
        self.open = functools.partial(host.stream, CopyFiles, self.id)
        host.await_console(self.id, "ready")

    def put(self, source, target, follow_link=False, keep_owners=False):
        return streams.upload(self.open, str(source), target, follow_link, keep_owners)

    def get(self, source, target, follow_link=False, keep_owners=False):
        return streams.download(self.open, source, str(target), follow_link, keep_owners)

    @contextlib.contextmanager
    def awaiting_a_file(self):
        with self.open() as stream:
            wanted = {"target": "/", "name": "slow", "keep_owners": False}
            (channel := Channel(stream)).send(Kind.START, json.dumps(wanted).encode())
            assert next(iter(channel))[0] == Kind.READY
            channel.send(*entry(stat.S_IFREG, ""))
            yield channel


@pytest.mark.parametrize(
    ("side", "meant"),
    [
        ("web:/a:b", ("web", "/a:b")),
        *((each, ("", each)) for each in ("./a:b", "/a:b", "plain", ":a")),
    ],
)
def test_a_side_names_a_server_as_for_docker(side, meant):
    assert copy.split(side) == meant


@needs_containers
def test_a_folder_goes_in_and_out_of_a_container_that_has_no_program(host, tmp_path):
    guest = Guest(host, "mkfifo /pipe; rm -r /bin", "echo ready; read -r _")
    (top := tmp_path / "top" / "größe").mkdir(parents=True)
    (top / os.fsdecode(b"\xff")).write_text(text := os.urandom(2**20).hex())
    (top / "link").symlink_to("/etc/hosts")
    os.chown(top, 70, 71)

    guest.put(top.parent, "/plain")
    guest.put(top.parent, "/", keep_owners=True)
    skipped = guest.get("/", back := tmp_path / "back", keep_owners=True)

    assert listing(back / "top") == listing(back / "plain") == listing(top.parent)
    assert text in listing(back / "top").values()
    owners = [(back / each / "größe").stat() for each in ("plain", "top")]
    assert [(each.st_uid, each.st_gid) for each in owners] == [(0, 0), (70, 71)]
    assert skipped == ["/pipe"]
    assert not any(
        each for name in ("bin", "proc", "sys", "dev") for each in back.glob(f"{name}/*")
    )


@needs_containers
def test_a_guests_links_lead_nowhere_but_into_the_guest(host, tmp_path):
    (of_host := tmp_path / "of-host").mkdir()
    (of_host / "secret").write_text("the host's")
    ways = {"absolute": of_host, "up": "../" * 9 + str(of_host), "own": f"/proc/self/root{of_host}"}
    links = "; ".join(f"ln -s {to} /{name}" for name, to in ways.items())
    guest = Guest(host, f"mkdir -p {of_host}; {links}; ln -s /proc/self/exe /program")
    (tmp_path / "file").write_text("the user's")

    for name in ways:
        guest.put(tmp_path / "file", f"/{name}/{name}")
        with pytest.raises(exceptions.SDKException, match="No such file"):
            guest.get(f"/{name}/secret", tmp_path / "got")
    with pytest.raises(exceptions.SDKException, match="Cannot read /program"):
        guest.get("/program", tmp_path / "got", follow_link=True)
    guest.get("/proc/sys/kernel/hostname", tmp_path / "got")
    guest.get(str(of_host), tmp_path / "of-guest")

    assert listing(of_host) == {"secret": "the host's"}
    assert listing(tmp_path / "of-guest") == dict.fromkeys(ways, "the user's")
    assert (tmp_path / "got").read_text() == "name\n"


@needs_containers
@pytest.mark.slow
def test_a_copy_sees_a_volume_and_the_guest_owns_what_arrives(host, tmp_path):
    guest = Guest(host, "echo before >/data/old", volumes=[host.volume()])
    (tmp_path / "new").write_text("after")

    guest.put(tmp_path / "new", "/data/")
    guest.get("/data/old", tmp_path)

    assert host.exec(guest.id, "stat -c %u:%g /data/new; cat /data/new") == "0:0\nafter"
    assert (tmp_path / "old").read_text() == "before\n"


@needs_containers
@pytest.mark.slow
def test_a_refusal_reaches_a_user_who_is_still_sending(host, tmp_path):
    guest = Guest(host, "mkdir /small; mount -t tmpfs -o size=1m none /small")
    (tmp_path / "large").write_bytes(bytes(2**25))

    for target, error in (("/small", "No space left"), ("/config-drive", "Read-only file system")):
        with pytest.raises(exceptions.SDKException, match=f"Cannot write {target}/large: {error}"):
            guest.put(tmp_path / "large", target)

    assert host.exec(guest.id, "ls -A /small") == ""


@needs_containers
@pytest.mark.slow
def test_a_copy_is_within_the_guests_limits_closed_to_it_and_ends_with_it(host):
    guest = Guest(host)
    first = host.path(f"{RUN}/servers/{guest.id}/process").read_text().split()[0]

    with guest.awaiting_a_file() as channel:
        groups = [
            host.path(f"/proc/{p}/cgroup").read_text() for p in host.processes("guest_copier")
        ]
        assert host.path(f"/proc/{first}/cgroup").read_text() in groups
        look = "cd /proc/$(ps | awk '/pytho[n]/ {print $1}'); ls fd/ root/ 2>&1; cat exe 2>&1; true"
        assert host.exec(guest.id, f"set +e; {look}").count("Permission denied") == 3

        host.tell(messages.StopServer(guest.id, 0))

        assert list(channel) == []
    until(lambda: not host.processes("guest_copier"))


@needs_containers
@pytest.mark.slow
def test_a_server_has_a_limit_of_copies_and_those_that_are_cut_leave_nothing(host, tmp_path):
    guest = Guest(host, memory_mb=256)

    with contextlib.ExitStack() as held:
        for _ in range(copying.MOST_OF_SERVER):
            held.enter_context(guest.awaiting_a_file())
        with pytest.raises(exceptions.SDKException, match="8 copies under way"):
            guest.get("/etc/hosts", tmp_path)

    until(lambda: not host.processes("guest_copier"))
    assert not {"slow", ".nested-cp"} & set(host.exec(guest.id, "ls -A / | cut -c1-10").split())
    guest.get("/etc/hosts", tmp_path)
