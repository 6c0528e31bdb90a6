"""A container's /etc/resolv.conf. The host writes it, until the guest makes it its own."""

import contextlib
import os
from pathlib import Path

from nova_nested.agent.runtimes import overlay
from nova_nested.agent.server import Places, ServerRecord

_NAME = "etc/resolv.conf"
_MARK = b"# Written at each start, from the subnets. Remove this line to keep your own.\n"
_MOST_BYTES = 64 * 1024


def write(server: ServerRecord, places: Places, stage: Path) -> None:
    """After the root is mounted. Follows no link."""
    is_overlay = bool(overlay.image_of(places))
    file = stage / ("root" if is_overlay else "disk/root") / _NAME
    if file.parent.is_symlink() or not file.parent.is_dir() or file.is_symlink():
        return
    if file.exists() and not file.is_file():
        return
    # A full disk must not keep the server from starting.
    with contextlib.suppress(OSError):
        present = _start_of(file)
        if is_overlay:
            is_from_image = not overlay.is_changed(stage, _NAME)
        else:
            is_from_image = present == _as_in_image(server, present, stage)
        addresses = dict.fromkeys(each for port in server.spec.ports for each in port.name_servers)
        if addresses and (is_from_image or not file.exists() or present.startswith(_MARK)):
            file.write_bytes(_MARK + "".join(f"nameserver {a}\n" for a in addresses).encode())
            owner = server.first_id if is_overlay else 0
            os.chown(file, owner, owner)


def _as_in_image(server: ServerRecord, present: bytes, stage: Path) -> bytes:
    """Noted at the first start, beside the root. A server's own disk was no image."""
    noted = stage / "disk" / "resolv.conf"
    if not noted.exists():
        noted.write_bytes(present if (server.rescue or server.spec).image.keep else b"")
    return noted.read_bytes()


def _start_of(file: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), file.open("rb") as content:
        return content.read(_MOST_BYTES)
    return b""
