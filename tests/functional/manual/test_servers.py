"""The manual's pages on containers, VMs, backups and a lost host."""

import subprocess

import pytest

from tests.functional import archives, guests, networks
from tests.functional.harness import unique, until

pytestmark = pytest.mark.slow

DATA = "/var/lib/postgresql/data"
# A stand-in for Postgres, made of busybox. It hangs while /tmp/hung exists.
POSTGRES = f"""
    cat >root/bin/postgres <<'END'
#!/bin/sh
rm -f /tmp/hung; mkdir -p /var/log/postgresql; touch /var/log/postgresql/postgresql.log
[ -z "$FAIL" ] || exit $FAIL
echo "LOG:  database system is ready to accept connections"
trap exit TERM; sleep 9999 & wait
END
    printf '#!/bin/sh\\n[ ! -e /tmp/hung ] || {{ echo no response; exit 2; }}' >root/bin/pg_isready
    printf '#!/bin/sh\\ncat {DATA}/orders' >root/bin/psql
    printf '#!/bin/sh\\nenv | sed -n "s/^$1=//p"' >root/bin/printenv
    (cd root/bin; chmod +x postgres pg_isready psql printenv)
    layered --config.cmd postgres
"""
BACKUP = "db-20270102-020001"


@pytest.fixture(scope="module")
def archive(cloud, tmp_path_factory):
    return archives.built(cloud, tmp_path_factory.mktemp("postgres"), POSTGRES)


@pytest.fixture(scope="module")
def image(make_for_module, archive):
    return make_for_module.image(archive, hw_vm_mode="exe")


@pytest.fixture
def values(zone, host):
    return {
        "edge": zone.name,
        "edge-1": host.name,
        "edge-8944b357": zone.availability_zone,
        "m1.small": "tiny",
        "private": "lab",
    }


@pytest.fixture
def db(make, zone, host, image):
    return start_database(make, zone, image)


def start_database(make, zone, image, **fields):
    config = f"env: {{DEBUG: 1}}\nvolumes: [{DATA}]"
    server = make.running(zone, image=image, name="db", config=config, **fields)
    make.cloud.exec(server, f"echo 1042 >{DATA}/orders")
    return server


def named(cloud, name):
    return cloud.owner.compute.find_server(name, ignore_missing=False)


def actions(cloud, server):
    return {each.action: each.request_id for each in cloud.owner.compute.server_actions(server)}


def remove_afterwards(make, zone, *images):
    """Remove these images, and the servers, schedules and backups that a page makes in the zone."""
    owner, ours = make.cloud.owner, make.cloud.owner.nested_compute

    @make.cleanup.callback
    def remove():
        for each in ours.backup_schedules(name="nightly"):
            ours.delete_backup_schedule(each)
        until(lambda: not list(ours.backup_schedules(name="nightly")), 120)
        for each in list(ours.servers(zone_id=zone.id)):
            make.delete_server(each)
        for each in (each for each in ours.backups() if each.server_name == "db"):
            ours.delete_backup(each, ignore_missing=True)
        until(lambda: all(each.server_name != "db" for each in ours.backups()), 120)
        for each in filter(None, map(owner.image.find_image, images)):
            owner.image.delete_image(each)


def test_running_containers(cloud, make, read, zone, values, archive, tmp_path):
    (tmp_path / "rootfs.tar.gz").symlink_to(cloud.lab.run / "busybox.tar.gz")
    # A local archive stands in for the registry.
    values["docker://docker.io/library/postgres:17"] = f"oci-archive:{archive}"
    remove_afterwards(make, zone, "postgres", "my-system")
    reader = read("tenants/containers", values=values)

    reader.follow()

    assert cloud.exec(named(cloud, "db"), "echo $POSTGRES_PASSWORD") == "change-me\n"
    assert cloud.owner.compute.find_server("builder") is None
    reader.finish()


def test_running_a_vm(cloud, make, read, zone, values, tmp_path):
    # A boot sector stands in for Debian.
    convert = ["qemu-img", "convert", "-O", "qcow2", guests.tiny_disk(tmp_path / "raw")]
    subprocess.run([*convert, tmp_path / "debian.qcow2"], check=True)
    key = cloud.owner.compute.create_keypair(name=unique("key"), public_key=guests.PUBLIC_KEY)
    make.cleanup.callback(cloud.owner.compute.delete_keypair, key)
    make.cleanup.callback(cloud.owner.nested_compute.update_zone, zone, cpu_model=None)
    values |= {"mykey": key.name, "debian": unique("debian"), "debian.qcow2": "debian.qcow2"}
    remove_afterwards(make, zone, values["debian"])
    reader = read("tenants/vms", values=values)

    reader.follow("Run a VM")
    reader.follow_next("Boot a VM")
    cloud.console_with(named(cloud, "vm-1"), "booted from the disk")
    assert "booted from the disk" in reader.follow()

    uefi = make.running(zone, image=values["debian"], networks="none")
    assert (cloud.state("host-1") / "servers" / uefi.id / "nvram-template").exists()
    reader.finish()


def test_updating_a_container(cloud, make, read, values, archive, db):
    newer = make.image(archive, hw_vm_mode="exe")
    reader = read("tenants/updates", values=values | {"postgres-17.2": newer})
    cloud.exec(db, "touch /scratch")

    reader.follow("Change a variable", "Replace all settings")
    cloud.exec(db, 'test -e /scratch; test -z "$DEBUG"')
    reader.follow("Change the image")

    assert cloud.exec(db, "test ! -e /scratch; psql") == "1042\n"
    reader.finish()


def test_checking_a_containers_health(cloud, read, values, db):
    reader = read("tenants/health", values=values)

    reader.follow("Add a health check")
    cloud.exec(db, "touch /tmp/hung")
    until(lambda: "healthy" in actions(cloud, db), 180)

    assert "no response" in reader.follow("Find why a check failed")
    assert cloud.owner.nested_compute.get_server(db).restarts == 1
    reader.finish()


def test_logs_commands_and_files(cloud, read, db, tmp_path):
    (tmp_path / "schema.sql").write_text("create table orders ();")
    reader = read("tenants/logs-and-files")

    reader.follow()

    assert cloud.exec(db, "cat /tmp/schema.sql") == "create table orders ();"
    reader.finish()


def test_backing_up_and_restoring(cloud, make, read, zone, values, db):
    remove_afterwards(make, zone)
    ours, reader = cloud.owner.nested_compute, read("tenants/backups", values=values)

    reader.follow("Back up a server now", "Back up every night", "Check that backups work")
    reader.values[BACKUP] = next(ours.backups(server_id=db.id)).name
    reader.follow("Restore a backup")
    assert cloud.exec(named(cloud, "db-copy"), "psql; hostname") == "1042\ndb-copy\n"
    reader.follow("Delete a backup")

    assert ours.find_backup(reader.values[BACKUP], ignore_missing=True) is None
    reader.finish()


def test_finding_what_is_wrong_with_a_server(cloud, make, read, zone, values, image, db):
    ours = cloud.owner.nested_compute
    failing = ours.update_server(db, env={"FAIL": "1"})
    make.server(zone, name="web", flavor=make.flavor(ram=2**19))
    worker = make.server(zone, image=image, name="worker", config="env: {FAIL: 3}", networks="none")
    cloud.settled(worker, "SHUTOFF")
    until(lambda: ours.get_update(db, failing).status == "failed", 120)
    values["REQUEST_ID"] = actions(cloud, worker)["exited"]
    reader = read("troubleshooting/servers", values=values)

    assert "No host of the zone is large enough" in reader.follow()

    reader.finish()


def test_restoring_a_service_after_its_host_is_lost(cloud, make, nets, read, image):
    ours, zone = cloud.owner.nested_compute, make.zone()
    nets.lan("host-2", "host-3")
    lost = nets.tunnelled_host(zone, "host-2")
    nets.router(network := nets.network("10.1.0.0/24"))
    fields = networks.on(network, nets.open_group())
    remove_afterwards(make, zone)
    db, web = start_database(make, zone, image, **fields), make.running(zone, name="web", **fields)
    floating_ip, backup = nets.floating_ip(db), ours.create_backup(db)
    spare = nets.tunnelled_host(zone, "host-3")
    # Its servers have to go before this host can.
    remove_afterwards(make, zone)
    until(lambda: ours.get_backup(backup.id).status == "AVAILABLE", 180)
    ours.create_backup_schedule(name="nightly", server_id=db.id, at="02:00", keep=7)
    names = {"edge": zone.name, "edge-1": spare.name, "edge-2": lost.name, BACKUP: backup.name}
    reader = read("tenants/lost-host", values=names | {"FLOATING_IP": floating_ip})

    with cloud.stopped("host-2"):
        cloud.host_with(lost, "UNAVAILABLE", "Disconnected")
        reader.follow()

    restored = named(cloud, "db")
    assert cloud.exec(restored, "psql") == "1042\n"
    (moved,) = cloud.owner.network.ips(floating_ip_address=floating_ip)
    assert moved.port_id == nets.port_of(restored).id
    assert networks.address(cloud.server(web)) == networks.address(web)
    until(lambda: networks.address(restored) in cloud.exec(web, "ping -c 1 -W 5 db", ok=None))
    assert ours.find_backup_schedule("nightly").server_id == restored.id
    assert [each.id for each in ours.hosts(zone_id=zone.id)] == [spare.id]
    cloud.agent("host-2", "leave", "--force")
    assert not list((cloud.state("host-2") / "servers").glob("*"))
    reader.finish()
