"""A server's ephemeral and swap disks: sparse raw files in its folder."""

import os

from nova_nested.agent.container import ephemeral_files
from nova_nested.agent.state import space
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, ext4
from nova_nested.agent.vm import ephemeral_images
from nova_nested.protocol import messages


def create(server: ServerRecord, places: Places, images: ImageCache) -> None:
    """Make the disks, or grow those that the server brings: moved ones, or files in place."""
    is_container = server.spec.runtime == "container"
    for disk in server.spec.local_disks:
        file, size = places.local_disk(disk.slot), disk.size_mb * space.MIB
        if disk.format == "swap" and is_container:
            continue
        if disk.moved and disk.moved.format == "blocks":
            images.hold(disk.moved, file)
            images.forget([disk.moved])
        if is_new := not file.exists():
            file.touch()
        elif is_container and file.stat().st_size < size:
            ext4.grow(file, size)
        file.chmod(0o600)
        os.truncate(file, max(size, file.stat().st_size))
        if disk.format == "swap":
            commands.run("mkswap", "-L", disk.label, file)
        elif is_new:
            lazily = ("-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard")
            commands.run(*ext4.mkfs(disk.format), "-L", disk.label, *lazily, file)
        if not is_container:
            os.chown(file, server.first_id, server.first_id)
        if disk.moved and disk.moved.format != "blocks":
            _restore(server, places, disk.slot, disk.moved, images)


def _restore(
    server: ServerRecord, places: Places, slot: int, backup: messages.Image, images: ImageCache
) -> None:
    """Fill a new disk from its backup."""
    file = places.local_disk(slot)
    images.hold(backup, image := file.with_name(f"{file.name}.backup"))
    images.forget([backup])
    with space.of(places.config).claim(space.taken_by(image), "an ephemeral disk's data"):
        if server.spec.runtime == "container":
            ephemeral_files.fill(file, image, places.config.run_dir / "stage")
        else:
            ephemeral_images.fill(file, image, server.first_id)
    image.unlink()
