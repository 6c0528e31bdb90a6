"""Users and owners with high IDs, such as OpenShift's. Only the last tests need the lab."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from nova_nested.agent import config, migrate
from nova_nested.agent.container import bundle, rootfs, unpacking
from nova_nested.agent.container.started import StartedContainers
from nova_nested.agent.errors import UnusableImage
from nova_nested.agent.state import server, space
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.system import ext4, mounts
from nova_nested.protocol import messages
from tests.functional import archives, volumes
from tests.functional.harness import unique
from tests.unit import samples

FIRST, OPENSHIFT = 2**30, 1000650000
NOTE = "trusted.nova-nested.high-ids"
IMAGE = f"""
    mkdir root/srv; echo a >root/srv/far; chown {OPENSHIFT}:{OPENSHIFT + 7} root/srv root/srv/far
    chmod 4700 root/srv/far; echo nfsnobody:x:4294967294:4294967294::/:/bin/sh >>root/etc/passwd
    layered --config.user {OPENSHIFT} --config.cmd sleep --config.cmd 9999
"""
OWNERS = f"{OPENSHIFT}:{OPENSHIFT + 7} 4700\n{OPENSHIFT}:0 644\n"


class Container:
    """A container's real disk and bundle, which no runtime starts."""

    def __init__(self, folder):
        self.settings = config.Config(state_dir=folder, run_dir=folder, min_free_mb=0)
        image, size = messages.Image("key", "rootfs"), messages.Size(1, 1, 1)
        spec = messages.ServerSpec(samples.an_id(1), "x", "container", size, image)
        self.record = server.ServerRecord(spec=spec, first_id=FIRST, id_count=262144)
        self.places, self.stage = server.Places(self.settings, spec.id), folder / "stage"
        self.places.run_folder.mkdir(parents=True)

    def create(self, script, rescue=False, disk_gb=1):
        places = self.places.rescue if rescue else self.places
        (root := places.folder / "tree").mkdir(parents=True)
        places.config_drive.mkdir()
        pack = f"{script}; tar --xattrs --xattrs-include='*' -cf ../archive ."
        subprocess.run(["sh", "-ec", pack], cwd=root, check=True)
        image, free = places.image(self.record.spec.image), space.of(self.settings)
        unpacking.unpack(places.folder / "archive", image, disk_gb, self.stage, free)
        rootfs.create(self.record, places, self.stage)
        self.record = replace(self.record, rescue=self.record.spec if rescue else None)

    def change(self, change):
        def work():
            with rootfs.reading(self.places.disk, self.stage) as root:
                change(root)

        mounts.privately(self.stage, work)

    def start(self, *paths, user=None):
        """The user, and the owner of each path under the stage, as the guest would see them."""
        spec = replace(self.record.spec, container=messages.ContainerConfig(user=user))
        record, started = replace(self.record, spec=spec), StartedContainers(self.settings)

        def work():
            bundle.make(
                record,
                self.places,
                self.stage,
                lambda *a: started.add(record, self.places, *a),
                None,
                {},
            )
            made = json.loads((self.stage / "config.json").read_text())
            in_guest = {
                line["hostID"] + n: line["containerID"] + n
                for line in made["linux"]["uidMappings"]
                for n in range(line["size"])
            }
            assert set(in_guest) <= set(range(record.first_id, record.first_id + 262144))
            assert made["process"]["user"]["uid"] in in_guest.values()
            return [in_guest.get((self.stage / each).stat().st_uid) for each in paths]

        return mounts.privately(self.stage, work)


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path / "host")


@pytest.mark.parametrize("unpacked_gb", [1, 2], ids=["by-blocks", "by-files"])
def test_an_images_files_keep_their_high_owners(container, unpacked_gb):
    files = f"touch far last; chown {OPENSHIFT} far; chown 262143 last"
    container.create(files, disk_gb=unpacked_gb)

    assert container.start("root/far", "root/last") == [OPENSHIFT, 262143]


def test_a_high_user_keeps_its_files_when_the_container_runs_as_another(container):
    def write(name, owner):
        container.change(lambda root: ((root / name).touch(), os.chown(root / name, owner, 0)))

    container.create("true")
    container.start()
    write("last", 262143)

    assert container.start("root/last", user=str(OPENSHIFT)) == [262143]
    write("far", OPENSHIFT)
    assert container.start("root/last", "root/far") == [262143, OPENSHIFT]


def test_a_rescue_system_sees_the_high_owners_of_the_servers_disk(container):
    container.create(f"touch far; chown {OPENSHIFT} far")
    container.create("touch own; chown 300000 own", rescue=True)

    assert container.start("root/own", "rescued/root/far") == [300000, OPENSHIFT]


@pytest.mark.parametrize("note", [None, b"odd", bytes(4) + b"\xff" * 4])
def test_the_owners_are_read_again_from_a_disk_without_a_sound_note(container, note):
    container.create(f"touch far; chown {OPENSHIFT} far")

    container.change(
        lambda root: os.setxattr(root, NOTE, note) if note else os.removexattr(root, NOTE)
    )

    assert container.start("root/far") == [OPENSHIFT]


def test_accounts_that_do_not_fit_keep_no_container_from_starting(container):
    accounts = "for n in $(seq 200); do echo u$n:x:${n}000000:0::/:; done >etc/passwd"
    container.create(f"mkdir etc; {accounts}; chown {OPENSHIFT} etc")

    assert container.start("root/etc") == [OPENSHIFT]


def test_an_image_whose_owners_do_not_fit_is_refused(container):
    with pytest.raises(UnusableImage, match=r"too many owners.*30000 IDs above 262143, in 128"):
        container.create("for n in $(seq 130); do touch $n; chown ${n}000000 $n; done")


def test_a_container_of_the_first_release_gets_its_high_owners_once_it_is_converted(container):
    places = container.places
    container.create(f"touch near far; chown 1000 near; chown {OPENSHIFT} far")
    places.disk.rename(places.image(container.record.spec.image))
    ext4.make(places.disk, 2**30)
    places.export.parent.mkdir()
    old = replace(container.record, id_count=65536)

    container.record = migrate.upgrade_container(Registry(container.settings), old)

    assert container.start("root/near", "root/far") == [1000, OPENSHIFT]


@pytest.fixture(scope="module")
def image(cloud, make_for_module, tmp_path_factory):
    file = archives.built(cloud, tmp_path_factory.mktemp("high"), IMAGE)
    return make_for_module.image(file, hw_vm_mode="exe")


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return [make_for_module.host(zone, each) for each in ("host-1", "host-2")]


@pytest.mark.slow
@pytest.mark.usefixtures("hosts")
def test_high_owners_last_through_a_move_a_rescue_and_a_snapshot(cloud, make, vols, zone, image):
    compute, stat = cloud.admin.compute, "stat -c '%u:%g %a'"
    data = [volumes.mapping(vols.new(mount="/data"))]
    first = make.running(zone, image=image, networks="none", block_device_mapping=data)
    assert cloud.exec(first, "touch /srv/new /data/new; id -u") == f"{OPENSHIFT}\n"

    compute.migrate_server(first.id)
    cloud.settled(first, "VERIFY_RESIZE")
    compute.confirm_server_resize(first.id)
    cloud.settled(first, "ACTIVE")
    assert cloud.exec(first, f"{stat} /srv/far /data/new") == OWNERS

    snapshot = cloud.owner.compute.create_server_image(first, unique("copy"), wait=True)
    make.cleanup.callback(cloud.owner.image.delete_image, snapshot.id)
    copy = make.running(zone, image=snapshot.id, networks="none")
    assert cloud.exec(copy, f"{stat} /srv/far /srv/new") == OWNERS

    cloud.owner.compute.rescue_server(copy)
    cloud.settled(copy, "RESCUE")
    assert cloud.in_guest(copy, f"cd /rescued/srv; {stat} far new") == OWNERS


@pytest.mark.slow
@pytest.mark.usefixtures("hosts")
def test_a_root_volume_keeps_its_high_owners(cloud, make, vols, zone, image):
    root = [volumes.mapping(vols.new(image=image), boot=True)]

    first = make.running(zone, image=None, networks="none", block_device_mapping=root)

    assert cloud.exec(first, "cd /srv; touch new; stat -c '%u:%g %a' far new") == OWNERS
