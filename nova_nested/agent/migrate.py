"""Converting what earlier releases stored on a host. No other module knows those formats.

A container of the first release is an overlay: its disk holds its changes, with the host's IDs, and
its image lies beside that. It runs on as it is, and gets a filesystem of its own at its next start.
"""

import logging
import os
import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from nova_nested.agent.config import IDS_OF_FIRST_RELEASE, IDS_PER_SERVER, Config
from nova_nested.agent.container import network_files, rootfs
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.agent.state import images, space, stored
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, ext4, mounts, units
from nova_nested.agent.system.id_map import IdMap
from nova_nested.common import files
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

_PROXY_LINE = re.compile(r'^Environment="(https|no)_proxy=.*\n', re.IGNORECASE | re.MULTILINE)


def drop_old_images(config: Config) -> None:
    """Empty the image cache once. What earlier agents unpacked lacks the image's full settings."""
    if not (current := config.state_dir / "image-format-4").exists():
        shutil.rmtree(images.folders(config.state_dir)[0], ignore_errors=True)
        current.mkdir(0o700)


def upgrade_units(config: Config) -> None:
    """Replace the first release's one systemd unit, which had the proxy in it for all to read."""
    own = units.FOLDER / units.AGENT
    is_old = units.has_systemd() and own.exists() and not (units.FOLDER / units.SERVERS).exists()
    if not is_old or not units.runs(Process(os.getpid())):
        return
    try:
        if (who := identity.load(config)) and who.proxy is None:
            kept = replace(who, proxy=proxy.from_environment(who.gateway_url))
            stored.write(identity.joined_file(config), kept)
        # The owner may have edited the agent's unit, so it loses only the proxy.
        edited = _PROXY_LINE.sub("", own.read_text())
        units.write(units.texts(config.state_dir) | {units.AGENT: edited})
        commands.run("systemctl", "enable", "--now", units.SERVERS)
    except (AgentError, OSError) as error:
        LOG.error("Cannot add %s: %s", units.SERVERS, error)


def is_outdated(registry: Registry, server_id: str) -> bool:
    """Whether `upgrade_container` has work to do."""
    is_overlay = _image(registry.places(server_id)).exists()
    return is_overlay or registry.record(server_id).id_count != IDS_PER_SERVER


def upgrade_container(registry: Registry, record: ServerRecord) -> ServerRecord:
    """Give a stopped container its own filesystem and a full range of IDs, if it lacks them.

    The caller holds the server's lock. Whatever a crash cuts short, the next call finishes.
    """
    places = registry.places(record.spec.id)
    for each in (places, places.rescue) if record.rescue else (places,):
        converted = each.folder / "disk.converted"
        if _image(each).exists() and not converted.exists():
            LOG.info("Converting the disk of server %s", record.spec.id)
            record = registry.save_or_fail(record, id_count=IDS_OF_FIRST_RELEASE)
            try:
                files.commit(standalone_disk(record, each, each.disk), converted)
            finally:
                shutil.rmtree(each.export, ignore_errors=True)
        if converted.exists():
            _image(each).unlink(missing_ok=True)
            files.flush(each.folder)
            files.commit(converted, each.disk)
    if record.spec.runtime != "container" or record.id_count == IDS_PER_SERVER:
        return record
    with registry.reserving_ids(record.spec.id) as first_id:
        for drive in (places.config_drive, places.rescue.config_drive):
            for path in (drive, *drive.rglob("*")) if drive.exists() else ():
                os.lchown(path, first_id, first_id)
        return registry.save_or_fail(record, first_id=first_id, id_count=IDS_PER_SERVER)


def standalone_disk(record: ServerRecord, places: Places, disk: Path) -> Path:
    """Return a file that holds all of a server, given its disk or a copy, which is not in use.

    For an overlay that is a new file in the server's export folder, which the caller removes.
    """
    image, stage = _image(places), places.config.run_dir / "stage"
    if not image.exists():
        return disk
    # Its image did not count against its flavor, so it keeps the room that it had.
    size, merged = disk.stat().st_size + space.taken_by(image), places.export / "merged"

    def merge() -> bool:
        ext4.wait_until_unmounted(disk)
        mounts.loop(disk, stage / "disk", "noinit_itable")
        mounts.loop(image, stage / "image", "ro")
        if not (upper := stage / "disk" / "upper").exists():
            upper.mkdir(0o755)
            os.chown(upper, record.first_id, record.first_id)
        ids = IdMap(record.first_id, IDS_OF_FIRST_RELEASE)
        mounts.bind_shifted(upper, stage / "changes", ids, to_guest=True)
        mounts.overlay(root := stage / "root", [stage / "changes", stage / "image" / "root"])
        is_guests = (upper / network_files.RESOLVER.lstrip("/")).is_file()
        resolver = b"" if is_guests else GuestFiles(root).read(network_files.RESOLVER)
        notes = {network_files.NAMED: b"", network_files.RESOLVER_OF_IMAGE: resolver}
        fits = rootfs.copy_tree(root, merged, size + -size % space.MIB, stage, notes=notes)
        commands.run("umount", "-n", root, stage / "changes", stage / "disk")
        return fits

    with space.of(places.config).claim(space.taken_by(disk, image), "converting the server's disk"):
        places.export.mkdir(0o700, exist_ok=True)
        if not mounts.privately(stage, merge):
            raise AgentError(
                "The server's disk is too full to convert to the current format. Its files are "
                "kept. Ask the host's owner to free space on that disk."
            )
    return merged


def _image(places: Places) -> Path:
    """The server's own copy of its image, which only an overlay keeps."""
    return places.folder / "image.rootfs"
