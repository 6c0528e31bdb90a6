"""Backups, schedules and restores, from the API to the agent. Glance and Cinder are fakes."""

import base64
import contextlib
import datetime
import gzip
import json

import pytest

from nova_nested.api import routes
from nova_nested.compute.worker.backup_watch import BackupWatch
from nova_nested.controller.backups.backup_manager import BackupManager
from nova_nested.db import records
from nova_nested.protocol import backups as requests
from nova_nested.protocol import messages
from tests.inprocess import fakes
from tests.inprocess.machine import FakeRuntime
from tests.inprocess.storage import Storage
from tests.unit import samples

OWNER, OTHER = samples.OWNER, "b" * 32
SETTINGS = base64.b64encode(b"#container-config\nenv: {PASSWORD: hunter2}\n").decode()
HOUR = 3600


class ServiceKilled(BaseException):
    """Raised within the controller or the worker, it passes every handler."""


def kill():
    raise ServiceKilled


class Backups:
    """What a user does with backups, and the passes of the services that carry that out."""

    def __init__(self, world, patch):
        self.world, self.storage = world, Storage(world, patch)
        self.cinder, self.trusts = self.storage.cinder, world.services.keystone.trusts
        self._skipped, now = 0, records.now
        patch.setattr(records, "now", lambda: now() + datetime.timedelta(seconds=self._skipped))
        self.restart()

    def restart(self):
        self.world.restart()
        self.world.run()
        self.manager = BackupManager(self.world.database, self.world.cloud, lambda *_: None)
        self.watch = BackupWatch(self.world.worker)

    def run(self, seconds=0, passes=8):
        self._skipped += seconds
        self.world.clock.skipped += seconds
        self.world.worker.lease_keeper.lease.renew()
        for _ in range(passes):
            self.manager.advance()
            self.watch.look()
            self.world.broker.deliver()

    def call(self, line, body=None, project=OWNER, **options):
        newest = {"OpenStack_API_Version": "nested-compute 1.7", "X_Auth_Token": project}
        return self.world.api(line, body, project=project, **newest, **options)

    def ok(self, *arguments, **options):
        response = self.call(*arguments, **options)
        assert response.status_int < 300, response.text
        return response.json if response.body else None

    def refused(self, *arguments, **options):
        response = self.call(*arguments, **options)
        return f"{response.status_int} {response.json['message']}"

    def ask(self, server=None):
        return self.ok("POST /v1/backups", {"server_id": server or self.world.resident})["id"]

    def take(self, server=None):
        backup_id = self.ask(server)
        self.run()
        return self.show(backup_id)

    def show(self, backup_id):
        return self.ok(f"GET /v1/backups/{backup_id}")

    def listed(self, field="status", **options):
        return [each[field] for each in self.ok("GET /v1/backups", **options)["backups"]]

    def restore(self, backup, **fields):
        made = self.ok("POST /v1/restores", {"backup_id": backup["id"], **fields})
        self.run()
        return self.ok(f"GET /v1/restores/{made['id']}")

    def schedule(self, **fields):
        what = {} if "zone_id" in fields else {"server_id": self.world.resident}
        usual = {"name": "hourly", "every": HOUR, "keep": 2, **what}
        return self.ok("POST /v1/backup-schedules", usual | fields)["id"]

    def problems(self, schedule_id):
        shown = self.ok(f"GET /v1/backup-schedules/{schedule_id}")["conditions"]
        return {each["reason"]: each["message"] for each in shown if not each["status"]}

    def metric(self, name):
        lines = self.call("GET /v1/metrics").text.splitlines()
        return [float(e.split()[-1]) for e in lines if e.startswith(f"nested_backup_{name}{{")]

    def attach(self, mount="/data", **fields):
        volume = self.cinder.new(mount, **fields)
        path = f"/servers/{self.world.resident}/os-volume_attachments"
        self.world.owner.post(path, json={"volumeAttachment": {"volumeId": volume}})
        self.world.broker.deliver()
        return volume

    def stored(self):
        """How many images, snapshots and volumes the owner has."""
        return (
            len(self.storage.images_of(OWNER)),
            len(self.cinder.snapshots),
            len(self.cinder.volumes),
        )

    def is_paused(self):
        return self.world.first.guests[self.world.resident].is_paused

    def copies(self):
        return list((self.world.first.config.state_dir / "outgoing").iterdir())


@pytest.fixture
def backups(world, monkeypatch):
    world.conf.set_override("backends", ["rbd"], "volume")
    yield Backups(world, monkeypatch)
    world.conf.clear_override("backends", "volume")


def why(backup):
    return backup["conditions"][0]["message"]


def test_a_backup_outlives_its_server_and_is_restored_with_everything(world, backups):
    given = {"metadata": {"team": "a"}, "tags": ["db"], "description": "Orders"}
    world.servers[0] = old = world.server(True, world.first, user_data=SETTINGS, name="db", **given)
    placed = backups.attach(data="rows", name="orders")
    unplaced = backups.attach(None, data="logs")
    paused = []
    backups.storage.after["POST", "snapshots"] = lambda: paused.append(backups.is_paused())
    backups.storage.after["PUT", "images"] = lambda: paused.append(backups.is_paused())
    world.first.before(requests.FreezeForBackup, lambda: world.write(old, "at the instant"))
    world.first.before(requests.ExportBackup, lambda: world.write(old, "later"))

    backup = backups.take()

    assert (backup["status"], paused) == ("AVAILABLE", [True, False]), why(backup)
    assert (backups.stored(), backups.copies(), backups.trusts) == ((3, 0, 2), [], {})
    told = json.dumps([backup, backups.storage.images_of(OWNER)], default=str)
    assert SETTINGS not in told
    assert {each["visibility"] for each in backups.storage.images_of(OWNER)} == {"private"}
    world.owner.delete(f"/servers/{old}")
    world.broker.deliver()
    backups.cinder.volumes.clear()

    restore = backups.restore(backup)

    assert restore["status"] == "DONE", restore["reason"]
    new = world.show(restore["server_id"])
    assert (new["name"], new["OS-EXT-SRV-ATTR:user_data"]) == ("db", SETTINGS)
    assert (new["metadata"], new["description"]) == (given["metadata"], "Orders")
    assert (list(new["addresses"]), "db" in new["tags"]) == (["net"], True)
    assert world.disks(new["id"]) == ["at the instant"]
    mounts = backups.storage.guests.mounts[new["id"]]
    assert {place: backups.cinder.volumes[key]["data"] for key, place in mounts.items()} == {
        "/data": "rows",
        f"/mnt/volumes/{unplaced}": "logs",
    }
    assert (placed in mounts, backups.trusts) == (False, {})

    # The volumes are the owner's own, also once their images are gone.
    backups.ok(f"DELETE /v1/backups/{backup['id']}")
    backups.run()
    world.act(new["id"], "reboot", {"type": "HARD"})
    (start,) = world.host_of(new["id"]).asked(messages.StartServer)[-1:]
    assert {each.origin for each in start.volumes} == {messages.Origin.OWN}
    assert (backups.listed(), backups.stored()) == ([], (0, 0, 2))


@pytest.mark.slow
def test_a_server_with_a_root_volume_is_restored_onto_one(world, backups, monkeypatch):
    monkeypatch.setattr(FakeRuntime, "create", lambda *_: None)
    root = backups.cinder.new(imageRef=world.services.glance.container, data="root")
    mapping = {"uuid": root, "source_type": "volume", "destination_type": "volume", "boot_index": 0}
    backup = backups.take(world.server(block_device_mapping_v2=[mapping], imageRef=""))

    restore = backups.restore(backup, name="copy", flavor_id="large", network_id=fakes.NETWORK)

    assert restore["status"] == "DONE", restore["reason"]
    new = world.show(restore["server_id"])
    (volume,) = new["os-extended-volumes:volumes_attached"]
    assert (new["image"], backups.cinder.volumes[volume["id"]]["data"]) == ("", "root")
    assert (new["name"], new["flavor"]["disk"], list(new["addresses"])) == ("copy", 2, ["net"])


@pytest.mark.slow
def test_a_port_keeps_its_pairs_and_does_not_get_the_default_group(world, backups):
    (port,) = world.neutron.ports.values()
    pair = {"ip_address": "10.0.9.9", "mac_address": "02:00:00:00:00:09"}
    port["security_groups"] = []
    port["allowed_address_pairs"] = [pair]

    restore = backups.restore(backups.take())

    assert restore["status"] == "DONE", restore["reason"]
    (new,) = (e for e in world.neutron.ports.values() if e["device_id"] == restore["server_id"])
    assert new["security_groups"] == []
    assert new["allowed_address_pairs"] == [pair]


@pytest.mark.slow
def test_a_restore_that_nova_refuses_says_why_and_leaves_nothing(backups):
    backups.attach(data="rows")
    backup = backups.take()

    restore = backups.restore(backup, flavor_id="none-such")

    assert (restore["status"], "none-such" in restore["reason"]) == ("ERROR", True)
    assert (backups.stored(), backups.trusts) == ((2, 0, 1), {})
    assert backups.show(backup["id"])["restores"] == [restore]


@pytest.mark.slow
@pytest.mark.parametrize(
    "refused", [("POST", "snapshots"), ("PUT", "images"), ("POST", "volumes"), ("POST", "action")]
)
def test_a_full_quota_fails_the_backup_and_nothing_is_left(backups, refused):
    backups.attach()
    backups.storage.refusals[refused] = 413

    backup = backups.take()

    assert (backup["status"], "Quota exceeded" in why(backup)) == ("ERROR", True)
    assert (backups.stored(), backups.copies(), backups.trusts) == ((0, 0, 1), [], {})
    assert (backups.is_paused(), backups.metric("failed")) == (False, [1])
    assert "409 The backup is ERROR" in backups.refused(
        "POST /v1/restores", {"backup_id": backup["id"]}
    )


@pytest.mark.slow
def test_an_upload_that_cinder_loses_fails_the_backup(backups):
    backups.attach()
    backups.storage.loses_uploads = True

    assert "could not copy volume" in why(backups.take())
    assert backups.stored() == (0, 0, 1)


def test_the_host_thaws_by_itself_and_that_backup_fails(world, backups, monkeypatch):
    backups.attach()
    monkeypatch.setattr(requests, "THAW_SECONDS", 0)

    def wait_for_thaw():
        with world.first.agent.registry.locked(world.resident):
            assert not backups.is_paused()

    backups.storage.after["POST", "snapshots"] = wait_for_thaw

    assert "resumed after 0 seconds, before the snapshots" in why(backups.take())
    assert backups.stored() == (0, 0, 1)


@pytest.mark.slow
def test_a_backup_whose_agent_has_restarted_fails(world, backups):
    def restart_agent():
        world.first.start_agent()

    world.first.before(requests.ThawAfterBackup, restart_agent)

    assert "the agent has restarted" in why(backups.take())


@pytest.mark.slow
def test_a_backup_whose_worker_dies_fails_and_is_cleaned_up(backups, monkeypatch):
    backups.attach()
    backups.storage.after["POST", "images"] = kill
    backup_id = backups.ask()
    with monkeypatch.context() as dead, contextlib.suppress(ServiceKilled):
        dead.setattr("nova_nested.db.backups.release", lambda *_: None)
        backups.run()
    backups.restart()
    backups.run()
    assert (backups.listed(), backups.stored()) == (["COPYING"], (1, 1, 1))

    backups.run(130)

    assert "worker stopped" in why(backups.show(backup_id))
    assert backups.stored() == (0, 0, 1)


@pytest.mark.slow
def test_an_older_copy_of_our_database_removes_nothing(stage, world, backups):
    backups.attach(data="rows")
    backups.storage.after["PUT", "images"] = stage.back_up
    backup = backups.take()
    stage.restore()
    backups.run(130)
    assert (backups.listed(), backups.stored()) == (["AVAILABLE"], (2, 0, 1))

    backups.storage.after["POST", "volumes"] = stage.back_up
    world.owner.delete(f"/servers/{backups.restore(backup)['server_id']}")
    world.broker.deliver()
    stage.restore()
    backups.run()

    assert (backups.show(backup["id"])["restores"][0]["status"], backups.stored()) == (
        "ERROR",
        (2, 0, 2),
    )


def test_the_controller_may_die_after_any_step(world, backups):
    backups.attach(data="rows")

    def run_and_die(*steps):
        backups.storage.after |= dict.fromkeys(steps, kill)
        while backups.storage.after:
            with pytest.raises(ServiceKilled):
                backups.run()
        backups.run()

    backup_id = backups.ask()
    making = [("POST", "volumes"), ("POST", "action")]
    run_and_die(*making, ("DELETE", "volumes"), ("DELETE", "snapshots"))
    assert (backups.listed(), backups.stored()) == (["AVAILABLE"], (2, 0, 1))

    backups.ok("POST /v1/restores", {"backup_id": backup_id})
    run_and_die(*making)
    assert backups.show(backup_id)["restores"][0]["status"] == "DONE"
    assert (backups.stored(), len(world.owner.get("/servers").json()["servers"])) == ((2, 0, 2), 2)


@pytest.mark.slow
def test_a_backup_that_is_deleted_under_way_leaves_nothing(backups):
    backups.attach()
    backup_id = backups.ask()
    backups.storage.after["POST", "images"] = lambda: backups.ok(f"DELETE /v1/backups/{backup_id}")

    backups.run()

    assert (backups.listed(), backups.stored(), backups.trusts) == ([], (0, 0, 1), {})


@pytest.mark.parametrize(
    ("size", "content", "told"),
    [(2**40, None, "larger than"), (None, b"no archive", "not a tar archive")],
)
def test_what_a_hostile_host_sends_is_not_stored(world, backups, monkeypatch, size, content, told):
    if size:
        world.first.tricks[requests.ExportBackup] = lambda _: messages.Exported(size)
    else:
        monkeypatch.setattr(world.first.runtime, "export", lambda *a: a[-1].write_bytes(content))

    assert told in why(backups.take())
    assert backups.stored() == (0, 0, 0)


def test_a_volume_that_the_backup_would_miss_fails_it(world, backups):
    world.first.before(requests.FreezeForBackup, backups.attach)

    assert "volumes are not those" in why(backups.take())


def test_a_schedule_keeps_its_number_and_a_failure_expires_nothing(world, backups):
    schedule = backups.schedule()
    backups.run()
    for hour in (1, 2):
        world.write(world.resident, f"hour {hour}")
        backups.run(HOUR)
    good = backups.listed("id")
    held = (world.services.glance.data[e["id"]] for e in backups.storage.images_of(OWNER))
    assert [gzip.decompress(each) for each in held] == [b"hour 1", b"hour 2"]
    assert (backups.problems(schedule), backups.metric("schedule_failed")) == ({}, [0])

    world.first.fail(requests.BeginBackup)
    for seconds in (HOUR, 310, 310, 310, HOUR):
        backups.run(seconds, passes=4)

    assert backups.listed("id")[:2] == good
    assert backups.listed() == ["AVAILABLE"] * 2 + ["ERROR"] * 3
    assert len(world.first.asked(requests.BeginBackup)) == 3 + 3 + 1
    assert "it broke" in backups.problems(schedule)["BackupFailed"]
    assert backups.metric("schedule_failed") == [1]

    world.first.tricks.clear()
    backups.run(310)
    assert (backups.problems(schedule), backups.listed().count("AVAILABLE")) == ({}, 2)

    backups.ok(f"DELETE /v1/backup-schedules/{schedule}")
    backups.run(HOUR)
    assert (backups.listed().count("AVAILABLE"), backups.trusts) == (2, {})


@pytest.mark.slow
def test_a_backup_whose_image_is_gone_takes_no_good_ones_place(world, backups):
    backups.schedule()
    backups.run()
    backups.run(HOUR)
    world.services.glance.delete(None, backups.storage.images_of(OWNER)[1]["id"])

    backups.run(HOUR)

    assert backups.listed() == ["AVAILABLE", "DAMAGED", "AVAILABLE"]


@pytest.mark.slow
def test_a_backup_does_not_expire_while_a_server_has_its_image(world, backups):
    backups.schedule(keep=1)
    backups.run()
    (first,) = backups.listed("id")
    restored = backups.restore({"id": first})["server_id"]

    backups.run(HOUR)
    assert "does not expire" in why(backups.show(first))

    world.owner.delete(f"/servers/{restored}")
    world.broker.deliver()
    backups.run(61)
    assert first not in backups.listed("id")


def test_a_schedule_is_late_without_its_host_or_the_controller(world, backups):
    schedule = backups.schedule()
    backups._skipped += 310
    assert "has not begun" in backups.problems(schedule)["BackupLate"]

    world.first.kill_agent()
    world.run()
    backups.run()
    assert backups.problems(schedule) == {}
    backups.run(1000)
    assert "host is not connected" in backups.problems(schedule)["BackupLate"]
    assert backups.metric("schedule_late") == [1]
    assert "409 The server's host" in backups.refused(
        "POST /v1/backups", {"server_id": world.resident}
    )

    world.first.start_agent()
    world.run()
    backups.run(61)
    assert (backups.listed(), backups.problems(schedule)) == (["AVAILABLE"], {})


@pytest.mark.slow
def test_a_zones_schedule_takes_the_projects_own_servers_two_at_a_time(world, backups):
    member = f"/v1/zones/{world.zone['id']}/members"
    backups.ok(f"POST {member}", {"project_id": OTHER})
    backups.ok(f"PATCH {member}/{OTHER}", {"status": "accepted"}, project=OTHER)
    world.converge()
    own = {world.resident, *(world.server(on=world.first) for _ in range(2))}
    world.owner = world.services.client("nova", "compute", "2.88", OTHER)
    theirs = world.server(on=world.first)
    backups.schedule(zone_id=world.zone["id"])

    backups.manager.advance()
    assert sorted(backups.listed()) == ["COPYING", "COPYING", "PENDING"]
    backups.run()

    assert (set(backups.listed("server_id")), set(backups.listed())) == (own, {"AVAILABLE"})
    assert (backups.listed(project=OTHER), backups.storage.images_of(OTHER)) == ([], [])
    assert "404" in backups.refused("POST /v1/backups", {"server_id": theirs})


def test_a_revoked_trust_shows_and_the_server_is_not_paused(world, backups):
    schedule = backups.schedule()
    backups.trusts.clear()

    backups.run()

    assert "The trust is revoked" in backups.problems(schedule)["BackupFailed"]
    assert world.first.asked(requests.FreezeForBackup) == []


@pytest.mark.slow
def test_an_agent_without_backups_is_refused_them(world, backups):
    capabilities = world.first.agent._report().capabilities
    world.first.describe_as(capabilities=tuple(e for e in capabilities if e != "backups"))
    world.run(5)

    for path, more in (("backups", {}), ("backup-schedules", {"name": "a", "keep": 1})):
        told = backups.refused(f"POST /v1/{path}", {"server_id": world.resident, **more})
        assert "has to upgrade it" in told


def test_a_schedule_that_cannot_be_kept_is_refused(world, backups):
    usual = {"name": "a", "every": HOUR, "keep": 1, "server_id": world.resident}
    times = ({"every": 59}, {"every": None, "at": "24:00"}, {"at": "02:00"})

    for fields in (*times, {"keep": 0}, {"server_id": None}, {"zone_id": world.zone["id"]}):
        assert backups.refused("POST /v1/backup-schedules", usual | fields).startswith("400")


def test_each_route_is_open_to_just_these(world, backups):
    backup, schedule = backups.take(), backups.schedule(every=None, at="00:00")
    ids = {"backup_id": backup["id"], "schedule_id": schedule}
    ids["restore_id"] = backups.restore(backup)["id"]
    server = {"server_id": world.resident}
    callers = {
        "nobody": (OWNER, "unrelated"),
        "stranger": (OTHER, "member,reader"),
        "reader": (OWNER, "reader"),
        "admin": (OTHER, "admin,member,reader"),
        "member": (OWNER, "member,reader"),
    }
    readers = {"reader", "admin", "member"}
    table = {
        "GET /v1/backups": (None, {*readers, "stranger"}),
        "GET /v1/backups?all_projects=true": (None, {"admin"}),
        "GET /v1/backups/{backup_id}": (None, readers),
        "GET /v1/backup-schedules": (None, {*readers, "stranger"}),
        "GET /v1/backup-schedules?all_projects=true": (None, {"admin"}),
        "GET /v1/backup-schedules/{schedule_id}": (None, readers),
        "GET /v1/restores/{restore_id}": (None, readers),
        "POST /v1/backups": (server, {"member"}),
        "POST /v1/backup-schedules": (server | {"name": "new", "keep": 1}, {"member"}),
        "DELETE /v1/backup-schedules/{schedule_id}": (None, {"admin", "member"}),
        "DELETE /v1/backups/{backup_id}": (None, {"admin", "member"}),
        # By now it is being deleted, which only those who may restore it are told.
        "POST /v1/restores": ({"backup_id": backup["id"]}, {"member"}),
    }

    for line, (body, allowed) in table.items():
        answers = {
            name: backups.call(line.format(**ids), body, project, roles=roles).status_int
            for name, (project, roles) in callers.items()
        }
        assert {name for name, each in answers.items() if each not in (403, 404)} == allowed, line
    assert backups.listed(project=OTHER) == []
    assert {line.partition("?")[0] for line in table} == {
        f"{each.method} {each.path}"
        for each in routes.ROUTES
        if each.path.startswith(("/v1/backup", "/v1/restores"))
    }
