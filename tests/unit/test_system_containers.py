"""What a system container has for Kubernetes and container engines."""

import os
import platform
import shutil

import pytest

from nova_nested.agent.container import system_setup
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.system import commands
from tests.unit import bare_host

NAME = f"config-{platform.release()}"


@pytest.mark.skipif(os.geteuid() != 0, reason="It needs root.")
@pytest.mark.parametrize(
    ("mode", "boot", "is_given"),
    [(0o644, "folder", True), (0o600, "folder", False), (0o644, "link", False)],
)
def test_a_guest_gets_the_kernels_configuration_if_the_hosts_users_can_read_it(
    tmp_path, monkeypatch, mode, boot, is_given
):
    monkeypatch.setattr(system_setup, "_IN_KERNEL", tmp_path / "none")
    monkeypatch.setattr(system_setup, "_ON_HOST", [f"{tmp_path}/config-{{}}"])
    (tmp_path / NAME).write_text("CONFIG_NAMESPACES=y\n")
    (tmp_path / NAME).chmod(mode)
    for each in ("root", "elsewhere"):
        (tmp_path / each).mkdir()
    place = tmp_path / "root/boot"
    place.mkdir() if boot == "folder" else place.symlink_to(tmp_path / "elsewhere")

    system_setup.give_kernel_configuration(GuestFiles(tmp_path / "root"))

    assert [each.read_text() for each in place.iterdir()] == ["CONFIG_NAMESPACES=y\n"] * is_given


@bare_host.needs_containers
def test_a_system_shares_its_mounts_with_its_pods_and_has_no_proc_among_its_devices(
    tmp_path_factory, tmp_path
):
    script = """
        # containerd and Docker look for the devices of a privileged container in all but these.
        find /dev -name .lxc -prune -o -name self -print -o -name kernel -print | sed 's/^/stray /'
        mkdir /volume
        unshare -m --propagation slave sh -c 'touch /pod; until [ -e /go ]; do sleep 0.1; done
            echo "the pod sees: $(ls /volume)."' &
        until [ -e /pod ]; do sleep 0.1; done
        mount -t tmpfs only-the-guests /volume; touch /volume/data /go; wait; exec sleep 999
    """
    with bare_host.running(tmp_path_factory) as host:
        root = shutil.copytree(host.folder / "image", tmp_path / "root", symlinks=True)
        (root / "sbin").mkdir()
        (root / "sbin/init").write_text(f"#!/bin/sh\n{script}")
        (root / "sbin/init").chmod(0o755)
        commands.run("tar", "--create", "--file", tmp_path / "system.tar", "-C", root, ".")

        server_id = host.create(config={"command": None}, image=host.image(tmp_path / "system.tar"))

        host.await_console(server_id, "the pod sees: ")
        assert "the pod sees: data." in host.console(server_id)
        assert "stray" not in host.console(server_id)
        assert "only-the-guests" not in host.run("cat", "/proc/self/mountinfo")
        host.clear()
