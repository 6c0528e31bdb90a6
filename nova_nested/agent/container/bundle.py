"""Putting together what the OCI runtime makes a container of, in a private mount namespace."""

import dataclasses
import json
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nova_nested.agent.container import (
    accounts,
    container_disks,
    device_edits,
    executable,
    launch,
    local_data,
    network_files,
    oci,
    owners,
    rootfs,
    system_setup,
)
from nova_nested.agent.container.started import Started
from nova_nested.agent.devices.offers import Offers
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import mounts
from nova_nested.agent.system.id_map import IdMap


@dataclasses.dataclass(frozen=True)
class Bundle:
    """What is left to know of a bundle once its config.json is written."""

    started: Started
    # For a system's /run, which exists only once the container does.
    in_run: dict[str, bytes]
    # The names at the top of its root.
    tops: list[str]


def make(
    server: ServerRecord,
    places: Places,
    stage: Path,
    start: Callable[[launch.Launch, IdMap], Started],
    root_volume: int | None,
    sync_settings: Mapping[str, Any],
) -> Bundle:
    booted, spec = (places.rescue, server.rescue) if server.rescue else (places, server.spec)
    files = rootfs.mount(booted, stage, root_volume)
    roots, tops = [files.root], sorted(each.name for each in files.root.iterdir())
    if server.rescue:
        roots.append(rootfs.mount(places, stage / "rescued", root_volume).root)
    first = local_data.with_former(launch.of(spec, files), files)
    if not server.rescue:
        local_data.create(files, spec, first)
    edits = Offers(places.config).edits(server.devices)
    first = device_edits.with_devices(first, edits)
    high = owners.high_ranges(roots, first.user.ids, accounts.all_ids(files.read))
    ids = IdMap(server.first_id, server.id_count, high)
    root = rootfs.shifted(stage, ids)
    # A rescue system's own folders must not end up on the server's volumes.
    own = rootfs.shifted(stage / "rescued", ids) if server.rescue else root
    started, in_run = start(first, ids), {}
    disks = container_disks.mount_all(server, places, started, own)
    executable.check(first, dataclasses.replace(files, mounted=disks))
    contents = {oci.CPU_INFO: oci.cpu_info(spec.size.vcpus).encode()}
    if started.cpus:
        contents[oci.CPUS_ONLINE] = f"{oci.cpu_list(started)}\n".encode()
    if first.is_application:
        contents |= network_files.for_application(server, places, files, stage)
        files.link("/etc/mtab", "/proc/mounts")
    else:
        in_run = network_files.for_system(server, places, files, stage)
        system_setup.give_kernel_configuration(files)

    bound = {place: stage / Path(place).name for place in (*contents, *oci.DEVICES)}
    for place, content in contents.items():
        bound[place].write_bytes(content)
        os.chown(bound[place], server.first_id, server.first_id)
    for place, numbers in oci.DEVICES.items():
        # Not the host's own nodes, which may be closed to all but its root.
        os.mknod(bound[place], stat.S_IFCHR, os.makedev(*numbers))
        bound[place].chmod(0o666)
    # An application may not run as root. A system keeps its user data from its users.
    booted.config_drive.chmod(0o755 if first.is_application else 0o700)
    # The guest's root could make a mount writable again, and fill or change the host's disk.
    (locked := stage / "locked").mkdir(0o711)
    bound[oci.CONFIG_DRIVE] = locked / "config-drive"
    mounts.bind_restricted(booted.config_drive, bound[oci.CONFIG_DRIVE], ("ro", "noexec"))
    devices = device_edits.stage(edits, stage, locked, server.first_id, first.is_application)
    mounts.lock(locked)
    if server.rescue:
        bound[oci.RESCUED] = own
    settings = oci.configuration(server, started, root, bound, disks, sync_settings, devices)
    # Its environment may hold secrets. A hook reads it as the root of this very container.
    (stage / "config.json").touch(0o640 if edits.hooks else 0o600)
    os.chown(stage / "config.json", 0, server.first_id)
    (stage / "config.json").write_text(json.dumps(settings))
    return Bundle(started, in_run, tops)
