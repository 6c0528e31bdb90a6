"""Whom an exec runs as. It needs root, but no lab: the guest is a process in a chroot."""

import json
import os
import subprocess
import sys

import pytest

from nova_nested.agent import config
from nova_nested.agent.container import exits, launch, oci_exec
from nova_nested.agent.container.started import Started
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution
from nova_nested.agent.state import server
from nova_nested.common.process import Process

FIRST = 2**30
GUEST = "import os, sys; os.chroot(sys.argv[1]); print(flush=True); sys.stdin.read()"


class Described(Exception):
    """Stops an exec where the OCI runtime would be run."""


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/passwd").write_text("app:x:101:102::/:/bin/sh\nfar:x:999999:0::/:\n")
    (tmp_path / "root/etc/group").write_text("app:x:102\nstaff:x:50:other,app\n")
    return tmp_path / "root"


@pytest.fixture
def user_of(tmp_path, root, monkeypatch):
    places = server.Places(config.Config(run_dir=tmp_path), "guest")
    places.run_folder.mkdir(parents=True)
    started = Started(launch=launch.Launch(), first_id=FIRST, id_count=262144)

    def describe(*arguments, **options):
        (file,) = tmp_path.glob("execs/*/process")
        raise Described(json.loads(file.read_text())["user"])

    def user(wanted):
        with pytest.raises(Described) as described:
            oci_exec.start(["runtime"], places, started, execution.Command(("id",), wanted))
        return tuple(described.value.args[0].values())

    monkeypatch.setattr(exits, "run", describe)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", GUEST, root], **pipes) as guest:
        assert guest.stdout.readline()
        Process(guest.pid).remember(places.process)
        yield user


@pytest.mark.parametrize(
    ("wanted", "user"),
    [
        ("101", (101, 102, [50])),
        ("app", (101, 102, [50])),
        ("app:staff", (101, 50, [])),
        ("7:app", (7, 102, [])),
        ("7", (7, 0, [])),
        ("root", (0, 0, [])),
    ],
)
def test_a_command_gets_its_users_own_groups(user_of, wanted, user):
    assert user_of(wanted) == user


@pytest.mark.parametrize(
    ("wanted", "says"),
    [("www", "has no user www"), ("app:www", "has no group www"), ("far", "without the ID 999999")],
)
def test_a_user_that_the_container_lacks_is_refused(user_of, wanted, says):
    with pytest.raises(AgentError, match=says):
        user_of(wanted)


@pytest.mark.parametrize("kind", ["absolute", "climbing", "fifo", "folder"])
def test_a_guests_odd_passwd_neither_shows_the_hosts_nor_blocks(user_of, root, tmp_path, kind):
    (tmp_path / "passwd").write_text("of-host:x:5:5::/:\n")
    (passwd := root / "etc/passwd").unlink()
    {
        "absolute": lambda: passwd.symlink_to(tmp_path / "passwd"),
        "climbing": lambda: passwd.symlink_to("../../passwd"),
        "fifo": lambda: os.mkfifo(passwd),
        "folder": passwd.mkdir,
    }[kind]()

    with pytest.raises(AgentError, match="has no user of-host"):
        user_of("of-host")


def test_the_accounts_are_read_without_the_rights_of_the_hosts_root(user_of, root):
    (root / "etc/passwd").chmod(0o600)

    with pytest.raises(AgentError, match=r"Permission denied\. Give the user as UID:GID"):
        user_of("app")
    assert user_of("101:102") == (101, 102, [])
