"""How the agent reads a container's files, and what it starts."""

import signal
from pathlib import PurePosixPath

import msgspec
import pytest

from nova_nested.agent.container import accounts, launch
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import UnusableImage
from nova_nested.agent.servers import supervisor
from nova_nested.protocol.messages import ContainerConfig, Image, ServerSpec, Size
from tests.unit import samples

IMAGE = launch.Launch(("enter", "serve"), ("A=1", "B=2"), entrypoint=("enter",))


@pytest.fixture(autouse=True)
def without_root(monkeypatch):
    """Only root can give a file to the guest's root, and no test here looks at owners."""
    monkeypatch.setattr("os.chown", lambda *_, **__: None)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "root").mkdir()
    found = GuestFiles(tmp_path / "root")
    found.write("/etc/passwd", b"broken\napp:x:101:102::/:/bin/sh\n")
    found.write("/etc/group", b"app:x:102:\nstaff:x:50:other,app\n")
    return found


def first(files, image, command_line="", needs_system=False, **config):
    if image:
        files.write(launch.FILE, msgspec.json.encode(image))
    spec = ServerSpec(samples.an_id(1), "web", "container", Size(1, 1, 1), Image("a", "rootfs"))
    changes = {"command_line": command_line, "container": ContainerConfig(**config)}
    return launch.of(msgspec.structs.replace(spec, needs_system=needs_system, **changes), files)


@pytest.mark.parametrize(
    ("image", "given", "args", "is_application"),
    [
        (IMAGE, {}, ("enter", "serve"), True),
        (IMAGE, {"command": ("other",)}, ("enter", "other"), True),
        (IMAGE, {"entrypoint": ("other",)}, ("other",), True),
        (IMAGE, {"entrypoint": (), "command": ("sh",)}, ("sh",), True),
        (IMAGE, {"command_line": "/lib/systemd/systemd"}, ("/lib/systemd/systemd",), False),
        (launch.Launch(("/usr/sbin/init",)), {}, ("/usr/sbin/init",), False),
        (None, {}, ("/sbin/init",), False),
        (None, {"command_line": "/sbin/runit-init"}, ("/sbin/runit-init",), False),
        (None, {"command": ("nginx",)}, ("nginx",), True),
    ],
)
def test_the_command_is_put_together_by_dockers_rules(files, image, given, args, is_application):
    found = first(files, image, **given)

    assert (found.args, found.is_application) == (args, is_application)


def test_only_a_system_starts_with_user_data_that_is_for_one(files):
    assert first(files, None, needs_system=True).args == ("/sbin/init",)
    with pytest.raises(UnusableImage, match="would ignore the settings in the user data"):
        first(files, IMAGE, needs_system=True)


def test_a_variable_of_the_user_replaces_the_images(files):
    variables = [each for each in first(files, IMAGE, env={"B": "x=y"}).env if each[1] == "="]

    assert variables == ["A=1", "B=x=y"]


@pytest.mark.parametrize(
    ("wanted", "user"),
    [
        ("app", (101, 102, (50,))),
        ("101", (101, 102, (50,))),
        ("0101", (101, 102, (50,))),
        ("app:staff", (101, 50)),
        ("7", (7, 0)),
        ("7:8", (7, 8)),
        ("root", (0, 0)),
    ],
)
def test_a_user_is_found_as_docker_finds_it(files, wanted, user):
    assert accounts.find(wanted, files.read) == accounts.User(*user)


@pytest.mark.parametrize("name", ["SIGQUIT", "quit", "3"])
def test_a_stop_signal_has_several_spellings(name):
    assert launch.signal_named(name) == signal.SIGQUIT
    assert launch.signal_named("SIGRTMIN+3") == signal.SIGRTMIN + 3
    with pytest.raises(UnusableImage, match="is no signal"):
        launch.signal_named(f"{name}00")


@pytest.mark.parametrize("target", ["{outside}", "../../outside", "../up/outside"])
def test_no_link_leads_out_of_a_guests_root(files, tmp_path, target):
    (outside := tmp_path / "outside").write_text("the host's")
    (files.root / "up").symlink_to("..")
    (files.root / "etc/link").symlink_to(target.format(outside=outside))

    assert files.read("/etc/link") == b""
    files.write("/etc/link", b"the guest's")

    assert (outside.read_text(), files.read("/etc/link")) == ("the host's", b"the guest's")


def test_a_loop_of_links_leads_nowhere(files):
    (files.root / "loop").symlink_to("loop")

    assert files.resolve("/loop") is files.find("/loop/x") is None
    assert files.resolve("/etc/../../a//./b") == PurePosixPath("/a/b")


def test_the_wait_before_a_restart_doubles_up_to_a_minute_and_starts_over():
    delays = [0]
    for uptime in [1] * 12 + [10]:
        delays.append(supervisor.next_delay(delays[-1], uptime))

    assert delays[1:4] == [0.1, 0.2, 0.4]
    assert delays[-3:] == [60, 60, 0.1]
