"""What a container is given under /etc and /run, so that it knows its name and its network."""

import contextlib
import os
import re
from pathlib import Path

from nova_nested.agent.container import hosts_editor
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.network import name_table
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.common.process import Process

HOSTS, HOSTNAME, RESOLVER = hosts_editor.PATH, "/etc/hostname", "/etc/resolv.conf"
# Notes beside the root, on the container's disk.
NAMED, RESOLVER_OF_IMAGE = "named", "resolv.conf"
_MARK = b"# Written at each start, from the subnets. Remove this line to keep your own.\n"
_LOOPBACK = """\
127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
ff02::1\tip6-allnodes
ff02::2\tip6-allrouters
"""
_IFUPDOWN = "systemd/system/networking.service.d/nova-nested.conf"
_MAKE_WAY = b"""\
# The host has set the addresses already, and ifup fails on one that is there.
[Service]
ExecStartPre=-/bin/sh -c 'for each in $$(ifquery --list --exclude=lo); do \\
    ifquery $$each | grep -q ^address: || continue; \\
    ip address flush dev $$each scope global; ip -6 route flush dev $$each proto boot; done'
"""


def for_application(
    server: ServerRecord, places: Places, files: GuestFiles, stage: Path
) -> dict[str, bytes]:
    """Return the files to mount over the image's, as Docker does."""
    name, ports = server.spec.hostname, server.spec.ports
    addresses = [each.partition("/")[0] for port in ports for each in port.addresses]
    own = "".join(f"{each}\t{name}\n" for each in addresses or ["127.0.1.1"])
    is_overridden = name.lower() in map(str.lower, server.spec.config.extra_hosts)
    hosts = (_LOOPBACK if is_overridden else _LOOPBACK + own).encode()
    hosts += b"".join(hosts_editor.our_lines(hosts, *_names(server, places)))
    if resolver := _resolver(server, files, stage):
        files.write(RESOLVER, resolver)
    return {HOSTS: hosts, HOSTNAME: f"{name}\n".encode()}


def for_system(
    server: ServerRecord, places: Places, files: GuestFiles, stage: Path
) -> dict[str, bytes]:
    """Return the files for its /run, by their paths in that."""
    in_run = {_IFUPDOWN: _MAKE_WAY} if files.find("/sbin/ifup") else {}
    _name_once(server, files, stage)
    if hosts := files.find(HOSTS):
        # A full or odd disk must not keep the server down.
        with contextlib.suppress(OSError), hosts.open("r+b") as file:
            hosts_editor.edit(file.fileno(), *_names(server, places))
    if resolver := _resolver(server, files, stage):
        target = files.resolve(RESOLVER)
        if target and target.parent.is_relative_to("/run"):
            in_run[str(target.relative_to("/run"))] = resolver
        else:
            files.write(RESOLVER, resolver)
    return in_run if str(files.resolve("/run")) == "/run" else {}


def fill_run(server: ServerRecord, guest: Process, contents: dict[str, bytes]) -> None:
    """Write the files of /run before the guest runs, with no more than the guest's own rights."""
    if not contents:
        return
    script = 'cd "/proc/self/fd/$0" && mkdir -p "$(dirname "./$1")" && cat >"./$1"'
    folder = os.open(f"/proc/{guest.pid}/root/run", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for path, content in contents.items():
            commands.run(
                *("setpriv", "--reuid", server.first_id, "--regid", server.first_id),
                *("--clear-groups", "sh", "-c", script, folder, path),
                feed=content.decode(),
                files=[folder],
            )
    finally:
        os.close(folder)


def _names(server: ServerRecord, places: Places) -> tuple[bytes, bytes]:
    """The lines of its `extra_hosts`, and those of the servers on its networks."""
    found = name_table.read(places.config).lines_for(server.spec) if server.spec.ports else b""
    return name_table.extra_lines(server.spec), found


def _name_once(server: ServerRecord, files: GuestFiles, stage: Path) -> None:
    """Write the server's name at its first start from an image. Later the guest may change it."""
    name, done = server.spec.hostname.encode(), stage / "disk" / NAMED
    hosts = files.read(HOSTS)
    is_new = (server.rescue or server.spec).image.keep and not done.exists()
    if is_new:
        files.write(HOSTNAME, name + b"\n")
        with contextlib.suppress(OSError):
            done.touch()
    if is_new or not hosts:
        others = re.sub(rb"(?m)^127\.0\.1\.1\s.*\n?", b"", hosts).rstrip(b"\n")
        start = others + b"\n" if others else _LOOPBACK.encode()
        files.write(HOSTS, start + b"127.0.1.1\t" + name + b"\n")


def _resolver(server: ServerRecord, files: GuestFiles, stage: Path) -> bytes | None:
    """What /etc/resolv.conf should hold. None once the guest has made it its own."""
    present = files.read(RESOLVER)
    is_from_image = present == _as_in_image(server, present, stage)
    addresses = dict.fromkeys(each for port in server.spec.ports for each in port.name_servers)
    if addresses and (is_from_image or not files.find(RESOLVER) or present.startswith(_MARK)):
        return _MARK + "".join(f"nameserver {each}\n" for each in addresses).encode()
    return None


def _as_in_image(server: ServerRecord, present: bytes, stage: Path) -> bytes | None:
    """Noted at the first start, beside the root. A server's own disk was no image."""
    noted = stage / "disk" / RESOLVER_OF_IMAGE
    with contextlib.suppress(OSError):
        if not noted.exists():
            noted.write_bytes(present if (server.rescue or server.spec).image.keep else b"")
        return noted.read_bytes()
    return None
