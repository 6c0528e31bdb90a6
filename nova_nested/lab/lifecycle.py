"""Bringing the lab up, and taking it down without a trace."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path

from nova_nested.lab import (
    agent_package,
    cells,
    ceph,
    configs,
    container_image,
    daemons,
    databases,
    debian,
    hardened,
    layout,
    machines,
    namespaces,
    ovn,
    programs,
    redundancy,
    services,
    tunnels,
    vm_image,
    whole_machine,
)
from nova_nested.lab.cgroups import Cgroup
from nova_nested.lab.horizon import service as horizon
from nova_nested.lab.layout import Lab, LabError
from nova_nested.lab.settings import Settings

_MARKER = "nova-nested-lab"


def up(lab: Lab, settings: Settings) -> None:
    started = time.monotonic()
    with _claimed(lab):
        if namespaces.holder(lab):
            raise LabError("The lab is already up. Run 'nova-nested-lab down' first.")
        down(lab)
        shutil.rmtree(lab.logs, ignore_errors=True)
        try:
            _build(lab, settings)
        except BaseException:
            down(lab)
            raise
    hosts = ", ".join(settings.test_hosts) or "none"
    print(f"The lab is up after {time.monotonic() - started:.0f} s. Test hosts: {hosts}.")


def down(lab: Lab) -> None:
    """Mounts, interfaces and loop devices are in namespaces, which end with their processes."""
    Cgroup.of(lab).destroy()
    if (lab.folder / _MARKER).exists() and lab.run.exists():
        shutil.rmtree(lab.run)


@contextlib.contextmanager
def _claimed(lab: Lab) -> Iterator[None]:
    """Claim the lab's folder. One with other files is refused, since `down` deletes it."""
    if not re.fullmatch(r"[\w./+@=~-]+", str(lab.folder), re.ASCII):
        raise LabError(
            f"The services cannot all be told the path {lab.folder}. Set {layout.FOLDER_VARIABLE} "
            "to one of plain letters, digits and . / + @ = ~ _ -"
        )
    lab.folder.mkdir(parents=True, exist_ok=True)
    marker = lab.folder / _MARKER
    if not marker.exists() and any(lab.folder.iterdir()):
        raise LabError(f"{lab.folder} is in use. Set {layout.FOLDER_VARIABLE} to an empty folder.")
    lab.folder.chmod(0o700)
    with marker.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabError(
                "The lab is on its way up. Wait, or run 'nova-nested-lab down'."
            ) from None
        yield


def _build(lab: Lab, settings: Settings) -> None:
    os.umask(0o022)
    for folder in (lab.cache, lab.logs, lab.etc, lab.pids):
        folder.mkdir(parents=True, exist_ok=True)
    settings.save(lab)
    configs.write_all(lab, settings)
    images = {"busybox": container_image.build(lab)}
    with futures.ThreadPoolExecutor(1) as pool:
        has_debian = settings.systemd or settings.machine
        with_systemd = pool.submit(debian.build, lab) if has_debian else None
        images |= vm_image.build(lab) if settings.nested or settings.machine else {}
        if has_debian:
            agent_package.publish(lab)
        if settings.machine:
            whole_machine.build(lab)
    images |= {"debian": with_systemd.result() / "image.tar"} if with_systemd else {}

    cgroup = Cgroup.of(lab)
    cgroup.record(lab)
    cgroup.create()
    (cgroup / "services").create()
    namespaces.create(
        "lab-init",
        [layout.UPLINK_PREFIX, layout.DATA_PREFIX],
        cgroup / "services",
        lab.log("lab"),
        lab.environment(),
    ).remember(namespaces.holder_file(lab))
    if namespaces.in_lab(lab, lambda: _start_cloud(lab, settings, images)):
        raise LabError(f"The lab did not come up. Its logs are in {lab.logs}.")
    if settings.dashboard:
        horizon.start(lab)


def _start_cloud(lab: Lab, settings: Settings, images: dict[str, Path]) -> None:
    os.environ.clear()
    os.environ.update(lab.environment())
    from nova_nested.lab import seed

    def start(wanted: Iterable[daemons.Daemon]) -> list[daemons.Starting]:
        return [daemons.start(lab, daemon) for daemon in wanted]

    def wait(starting: Iterable[daemons.Starting]) -> None:
        for each in starting:
            each.wait()

    agent_package.share(lab)
    print("Making the databases", flush=True)
    broker = start(services.broker(lab))
    if settings.volumes:
        ceph.create(lab)
        wait(start([ceph.monitor(lab)]))
        ceph.create_osd(lab)
        broker += start([ceph.osd(lab)])
    ovn.create_databases(lab)
    wait(start(ovn.databases(lab)))
    ovn.describe_chassis(lab)
    wait(start(ovn.daemons(not settings.ovs)))
    ovn.wire(lab)
    if not settings.ovs:
        programs.run(lab, *ovn.AVOID_CONNTRACK_CRASH)
    databases.create(lab)
    if settings.redundant:
        redundancy.create_database(lab)
        wait(start(redundancy.daemons(lab)))
    if not settings.bare:
        databases.create_ours(lab)
    if settings.cells:
        cells.create(lab)
    wait(start(hardened.daemons(lab) if settings.hardened else []))
    print("Starting the APIs", flush=True)
    keystone, *others = start(services.apis(lab, settings))
    wait([*broker, keystone])
    seed.identities(lab, settings)
    wait(others)
    print("Starting Nova and nova-nested", flush=True)
    control_plane = start(services.control_plane(lab, settings))
    seed.resources(lab, images, settings.nested)
    if settings.nested:
        seed.bare_metal_node(lab)
    wait(control_plane)
    computes = start(services.computes(lab, settings))
    for name in settings.machines:
        machines.start(lab, name)
    wait(computes)
    seed.map_computes(lab, settings.nested)
    if settings.tunnels:
        tunnels.start(lab)
    if settings.volumes:
        seed.wait_for_cinder(lab)
