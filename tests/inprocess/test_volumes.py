"""Nova, Cinder and a host agree about volumes, and a volume's sources count. Cinder is a fake."""

import contextlib
import json

import pytest

from nova_nested.common import names
from nova_nested.compute.exceptions import HostUnreachable
from nova_nested.compute.volumes.rbd import RbdBackend
from nova_nested.db import volume_exports
from nova_nested.protocol import messages
from tests.inprocess import cinder as fake_cinder
from tests.inprocess.machine import FakeRuntime, Killed
from tests.unit import samples

ATTACHED = ("in-use", "mapped", "exported", "mounted")
FREE = ("available",)
BARRED = "the operator has barred"


class WorkerKilled(BaseException):
    """Raised within the worker, it passes every handler that would roll back."""


def kill_worker(*arguments):
    raise WorkerKilled


def time_out(*arguments):
    raise HostUnreachable(why="did not answer in time")


class Volumes:
    """What a user does with volumes, and what all parties then say."""

    def __init__(self, world, patch):
        self.world = world
        self.cinder, self.guests = fake_cinder.install(world, patch)
        world.restart()
        world.run()

    def ask_to_attach(self, volume, server=None):
        path = f"/servers/{server or self.world.resident}/os-volume_attachments"
        body = {"volumeAttachment": {"volumeId": volume}}
        return self.world.owner.post(path, json=body, raise_exc=False)

    def attach(self, volume=None, server=None):
        volume = volume or self.cinder.new("/data")
        response = self.ask_to_attach(volume, server)
        assert response.ok, response.text
        self.deliver()
        return volume

    def detach(self, volume):
        self.world.owner.delete(f"/servers/{self.world.resident}/os-volume_attachments/{volume}")
        self.deliver()

    def deliver(self):
        with contextlib.suppress(WorkerKilled):
            self.world.broker.deliver()

    def boot(self, source, kind="volume", is_root=False):
        mapping = {"uuid": source, "source_type": kind, "destination_type": "volume"}
        mapping |= {"boot_index": 0 if is_root else -1, "volume_size": 1}
        image = self.world.services.glance.container
        local = {"uuid": image, "source_type": "image", "destination_type": "local"}
        mappings = [mapping] if is_root else [local | {"boot_index": 0}, mapping]
        server = self.world.request_server(
            block_device_mapping_v2=mappings, imageRef="" if is_root else image
        )
        self.world.broker.deliver()
        return server

    def places(self, server=None):
        return sorted(self.guests.mounts[server or self.world.resident].values())

    def state(self, volume):
        """Cinder's status, and what else has the volume."""
        world, server = self.world, self.world.resident
        mapped = world.show(server).get("os-extended-volumes:volumes_attached", [])
        has = {
            "mapped": volume in [each["id"] for each in mapped],
            "exported": any(
                volume in world.worker.volume_exports.of_host(m.id) for m in world.machines
            ),
            "mounted": volume in self.guests.mounts[server],
        }
        return self.cinder.status(volume), *(name for name in has if has[name])

    def after(self, kind, event):
        """Have the host carry out the next such request, and then something happen."""
        host = self.world.first

        def once(request):
            del host.tricks[kind]
            host.answer(request)
            event()

        host.tricks[kind] = once

    def restart_worker(self):
        self.world.restart()
        self.world.settle()


@pytest.fixture
def vols(world, monkeypatch):
    world.conf.set_override("backends", ["rbd"], "volume")
    yield Volumes(world, monkeypatch)
    world.conf.clear_override("backends", "volume")


def test_a_volume_is_attached_and_detached_and_then_left_alone(world, vols):
    volume = vols.attach()
    world.settle()
    assert vols.state(volume) == ATTACHED

    vols.detach(volume)
    world.settle()

    assert (vols.state(volume), world.errors(world.resident)) == (FREE, "")
    assert len(world.first.asked(messages.AttachVolume)) == 1


def test_a_detach_that_times_out_is_finished(world, vols):
    volume = vols.attach()
    vols.after(messages.DetachVolume, time_out)

    vols.detach(volume)
    assert vols.cinder.status(volume) == "detaching"
    assert "keeps trying. The delegated host did not answer" in world.errors(world.resident)
    world.run(5)

    assert vols.state(volume) == FREE


def test_a_detach_that_the_guest_refuses_is_rolled_back_for_good(world, vols):
    vols.guests.busy.add(volume := vols.attach())

    vols.detach(volume)
    world.settle()

    assert vols.state(volume) == ATTACHED
    assert "The volume is in use" in world.errors(world.resident)
    assert len(world.first.asked(messages.DetachVolume)) == 1


def test_an_attach_whose_host_drops_out_keeps_its_export_and_is_finished(world, vols):
    vols.after(messages.AttachVolume, world.first.disconnect)

    vols.guests.busy.add(volume := vols.attach())
    assert vols.state(volume) == ("attaching", "mapped", "exported", "mounted")
    vols.restart_worker()

    assert vols.state(volume) == ATTACHED


def test_an_attach_that_the_host_refuses_is_undone(world, vols):
    world.first.fail(messages.AttachVolume)

    assert vols.state(vols.attach()) == FREE


@pytest.mark.parametrize("when", ["message lost", "connected", "host not told", "host told"])
def test_a_worker_that_is_killed_in_an_attach_finishes_it(world, vols, monkeypatch, when):
    volume = vols.cinder.new("/data")
    if when == "message lost":
        monkeypatch.setattr("nova.compute.rpcapi.ComputeAPI.attach_volume", lambda *_: None)
    elif when == "connected":
        vols.cinder.after["PUT", "attachments"] = kill_worker
    elif when == "host not told":
        world.first.before(messages.AttachVolume, kill_worker)
    else:
        vols.after(messages.AttachVolume, lambda: (vols.guests.busy.add(volume), kill_worker()))
    vols.attach(volume)
    assert vols.cinder.status(volume) in ("reserved", "attaching")

    vols.restart_worker()

    assert (vols.state(volume), vols.places()) == (ATTACHED, ["/data"])
    vols.guests.busy.clear()
    vols.detach(volume)
    assert vols.state(volume) == FREE


def test_an_attach_that_is_taken_up_again_and_refused_is_undone_and_says_why(world, vols):
    world.first.before(messages.AttachVolume, kill_worker)
    volume = vols.attach()
    world.first.fail(messages.AttachVolume, words="it holds unknown data")

    vols.restart_worker()

    assert vols.state(volume) == FREE
    assert "it holds unknown data" in world.errors(world.resident)


def test_an_agent_that_is_killed_before_it_mounts_is_not_taken_to_have_the_volume(world, vols):
    def die(*arguments):
        raise Killed

    world.first.runtime.add_volume = world.first.runtime.remove_volume = die
    volume = vols.attach()

    world.first.start_agent()
    world.settle()

    assert vols.state(volume) == ATTACHED


@pytest.mark.parametrize("when", ["host not told", "host told", "Cinder told"])
def test_a_worker_that_is_killed_in_a_detach_finishes_it(world, vols, when):
    volume = vols.attach()
    if when == "host not told":
        world.first.before(messages.DetachVolume, kill_worker)
    elif when == "host told":
        vols.after(messages.DetachVolume, kill_worker)
    else:
        vols.cinder.after["DELETE", "attachments"] = kill_worker
    vols.detach(volume)
    assert "mapped" in vols.state(volume)

    vols.restart_worker()

    assert vols.state(volume) == FREE


def test_a_detach_whose_message_is_lost_is_finished_without_a_restart(world, vols):
    volume = vols.attach()
    world.settle()
    world.broker.losing.add("detach_volume")

    vols.detach(volume)
    world.run(600)
    world.settle()

    assert vols.state(volume) == FREE


def test_a_volume_that_only_the_host_has_let_go_of_is_given_back(world, vols):
    volume = vols.attach()
    world.first.answer(messages.DetachVolume(world.resident, volume))

    vols.restart_worker()

    assert (vols.state(volume), vols.places()) == (ATTACHED, ["/data"])
    assert "volume-restored: The host had lost volume" in world.errors(world.resident)


def test_a_volume_that_the_guest_gives_up_after_a_refused_detach_is_given_back(world, vols):
    volume = vols.attach()
    vols.guests.busy.add(volume)
    vols.detach(volume)
    world.settle()

    vols.guests.busy.clear()
    del vols.guests.mounts[world.resident][volume]
    world.run(600)
    world.settle()

    assert (vols.state(volume), vols.places()) == (ATTACHED, ["/data"])


def test_a_volume_that_only_the_host_has_is_taken_from_it(world, vols):
    world.first.answer(messages.AttachVolume(world.resident, messages.Volume(samples.an_id(5), 9)))

    vols.restart_worker()

    assert vols.places() == []


def test_an_attachment_that_cinder_has_lost_is_shown_and_goes_with_a_hard_reboot(world, vols):
    volume = vols.attach()
    vols.cinder.detach(vols.cinder.of(volume)[0]["id"])

    vols.restart_worker()
    assert vols.state(volume) == ("available", "mapped", "mounted")
    assert "A hard reboot detaches it" in world.errors(world.resident)
    world.act(world.resident, "os-stop")
    world.act(world.resident, "os-start")
    assert (world.status(world.resident), "exported" in vols.state(volume)) == ("SHUTOFF", False)

    world.act(world.resident, "reboot", {"type": "HARD"})
    assert (world.status(world.resident), vols.state(volume)) == ("ACTIVE", FREE)


def test_nothing_is_changed_while_cinder_is_down(world, vols):
    volume = vols.attach()
    vols.cinder.is_down = True

    vols.restart_worker()

    assert vols.state(volume) == ATTACHED


@pytest.mark.parametrize("request_kind", [messages.AttachVolume, messages.DetachVolume])
def test_a_server_is_evacuated_with_a_volume_that_its_host_left_half_way(world, vols, request_kind):
    vols.after(request_kind, world.first.power_off)
    volume = vols.attach()
    if request_kind is messages.DetachVolume:
        vols.detach(volume)
    world.lose(world.first)

    world.act(world.resident, "evacuate", {})

    assert (world.status(world.resident), vols.state(volume)) == ("ACTIVE", ATTACHED)


def test_an_agent_that_cannot_list_volumes_is_not_asked_and_its_detach_is_finished(world, vols):
    world.first.tricks[messages.Describe] = lambda request: samples.report(
        servers=world.first.agent.registry.states(), capabilities=("streams", "volumes")
    )
    vols.restart_worker()
    world.first.requests.clear()
    volume = vols.attach()
    vols.after(messages.DetachVolume, time_out)

    vols.detach(volume)
    world.settle()

    assert (vols.state(volume), world.first.asked(messages.DescribeVolumes)) == (FREE, [])


def test_a_host_that_lies_about_volumes_changes_and_learns_nothing_and_is_asked_rarely(world, vols):
    own, other = vols.attach(), vols.attach(server=world.server(on=world.second))
    world.first.tricks[messages.DescribeVolumes] = lambda _: messages.VolumesAttached((other,))
    vols.restart_worker()
    world.first.requests.clear()

    for _ in range(30):
        world.run(10)

    assert (vols.state(own), vols.cinder.status(other)) == (ATTACHED, "in-use")
    assert other not in world.worker.volume_exports.of_host(world.first.id)
    assert {each.volume.id for each in world.first.asked(messages.AttachVolume)} == {own}
    assert len(world.first.asked(messages.DescribeVolumes)) < 6


def test_cinder_keeps_an_attachment_until_its_device_is_disconnected(world, vols, monkeypatch):
    volume = vols.attach()
    with monkeypatch.context() as patch:
        patch.setattr(RbdBackend, "disconnect", lambda *_: 1 / 0)
        vols.detach(volume)
        world.settle()
        assert vols.state(volume) == ("detaching", "mapped")
        assert "cannot disconnect the volume" in world.errors(world.resident)

    world.settle()

    assert vols.state(volume) == FREE


def force_down(world):
    (service,) = world.admin.get(f"/os-services?host={world.first.name}").json()["services"]
    world.admin.put(f"/os-services/{service['id']}", json={"forced_down": True})


@pytest.mark.parametrize(
    "fail", [force_down, lambda world: world.lose(world.first)], ids=["forced", "lost"]
)
def test_a_host_that_is_down_loses_a_volume_before_nova_frees_it(world, vols, fail):
    volume, rows = vols.attach(), []
    fail(world)
    assert world.database.run(volume_exports.find, volume_id=volume)
    vols.cinder.after["DELETE", "attachments"] = lambda: rows.append(
        world.database.run(volume_exports.find)
    )

    world.owner.delete(f"/servers/{world.resident}")

    assert (vols.cinder.status(volume), rows) == ("available", [[]])
    assert world.worker.volume_exports.of_host(world.first.id) == {}


def test_a_server_on_a_down_host_is_not_deleted_while_no_worker_takes_its_volumes(world, vols):
    volume = vols.attach()
    force_down(world)
    world.broker.hang_up(names.EXPORTS_TOPIC)

    answer = world.owner.delete(f"/servers/{world.resident}", raise_exc=False)

    assert (answer.status_code, vols.state(volume)) == (409, ATTACHED)
    assert "may still write to its volumes" in answer.text


def test_a_delete_that_nova_will_refuse_takes_no_volume(world, vols):
    volume = vols.attach()
    world.act(world.resident, "lock", {})
    force_down(world)

    answer = world.owner.delete(f"/servers/{world.resident}", raise_exc=False)

    assert (answer.status_code, vols.state(volume)) == (409, ATTACHED)


def test_an_export_ends_with_its_attachment(world, vols):
    volume = vols.attach()
    vols.cinder.detach(vols.cinder.of(volume)[0]["id"])

    world.worker.volume_exports.check_all()

    assert world.worker.volume_exports.of_host(world.first.id) == {}


@pytest.mark.parametrize("is_own", [True, False])
def test_a_stalled_volume_shows_on_its_server_and_its_host_until_it_answers(world, vols, is_own):
    own, other = vols.attach(), vols.attach(server=world.server(on=world.second))
    streams = world.session(world.first).host.volumes._streams

    def report(*stalled):
        world.first.tricks[messages.AwaitVolumes] = lambda _: messages.VolumesWanted((), stalled)
        streams._answer_host()
        world.converge()
        return json.dumps(world.api.ok(f"GET /v1/hosts/{world.first.id}")["conditions"])

    assert ("VolumeStalled" in report(own if is_own else other)) == is_own
    assert (f"Reads and writes of volume {own} wait" in world.errors(world.resident)) == is_own
    assert "VolumeStalled" not in report()


def copy_of(cinder, source, kind):
    if kind == "snapshot":
        return cinder.new(snapshot_id=cinder.snapshot(source))
    if kind == "clone":
        return cinder.new(source_volid=source)
    cinder.backups[samples.an_id(6)] = {"volume_id": source}
    return cinder.new(metadata={"src_backup_id": samples.an_id(6)})


@pytest.mark.parametrize("kind", ["snapshot", "clone", "backup"])
def test_a_copy_is_mounted_where_its_source_was_and_keeps_that_place(world, vols, kind):
    source = vols.cinder.new("/var/lib/postgresql")
    copy = copy_of(vols.cinder, copy_of(vols.cinder, source, "clone"), kind)

    vols.attach(copy)
    assert vols.places() == ["/var/lib/postgresql"]
    del vols.cinder.volumes[source]
    world.act(world.resident, "reboot", {"type": "HARD"})

    assert (world.status(world.resident), vols.places()) == ("ACTIVE", ["/var/lib/postgresql"])


def test_a_server_that_is_booted_with_a_snapshot_finds_it_where_its_source_was(world, vols):
    server = vols.boot(vols.cinder.snapshot(vols.cinder.new("/data")), "snapshot")

    assert (world.status(server), vols.places(server)) == ("ACTIVE", ["/data"])


def test_a_copy_beside_its_source_and_one_of_a_volume_without_a_place_get_the_default(vols):
    copies = [copy_of(vols.cinder, each, "snapshot") for each in (vols.attach(), vols.cinder.new())]

    for each in copies:
        vols.attach(each)

    assert vols.places() == sorted(["/data", *(f"/mnt/volumes/{each}" for each in copies)])


def test_a_copy_that_a_server_already_has_keeps_its_place(world, vols):
    copy = vols.attach(copy_of(vols.cinder, source := vols.cinder.new(), "clone"))
    vols.cinder.volumes[source]["metadata"]["nested:mount"] = "/data"

    world.act(world.resident, "migrate")

    assert vols.places() == [f"/mnt/volumes/{copy}"]


@pytest.mark.parametrize("fate", ["deleted", "another project's"])
def test_a_copy_whose_source_is_gone_needs_a_place_of_its_own(world, vols, fate):
    copy = copy_of(vols.cinder, source := vols.cinder.new("/data"), "clone")
    vols.cinder.volumes[source]["os-vol-tenant-attr:tenant_id"] = "other"
    if fate == "deleted":
        del vols.cinder.volumes[source]

    assert "--property nested:mount=PATH" in vols.ask_to_attach(copy).text
    assert "--property nested:mount=PATH" in world.show(vols.boot(copy))["fault"]["message"]


@pytest.fixture
def barred(world):
    glance = world.services.glance
    usual = glance.images[glance.container]
    properties = usual["properties"] | {"nested_barred": "True"}
    return glance.create(None, usual | {"id": samples.an_id(8), "properties": properties})["id"]


@pytest.mark.parametrize("kind", ["volume", "snapshot", "clone", "stripped", "stripped clone"])
def test_a_volume_of_a_barred_image_is_not_attached(world, vols, barred, kind):
    volume = vols.cinder.new(imageRef=barred)
    if kind in ("snapshot", "clone", "stripped clone"):
        volume = copy_of(vols.cinder, volume, kind.split()[-1])
    if kind == "stripped":
        del vols.cinder.volumes[volume]["volume_image_metadata"]["nested_barred"]
    elif kind == "stripped clone":
        del vols.cinder.volumes[volume]["volume_image_metadata"]

    assert BARRED in vols.ask_to_attach(volume).text
    assert vols.state(volume) == FREE


@pytest.mark.parametrize("kind", ["image", "volume", "snapshot"])
def test_a_server_does_not_boot_from_a_volume_of_a_barred_image(world, vols, barred, kind):
    volume = vols.cinder.new(imageRef=barred)
    source = {"image": barred, "volume": volume, "snapshot": vols.cinder.snapshot(volume)}[kind]

    server = vols.boot(source, kind, is_root=True)

    assert BARRED in world.show(server)["fault"]["message"]
    assert not [each for each in world.machines if each.asked(messages.CreateServer)]


def test_a_root_volume_is_not_rebuilt_from_a_barred_image(world, vols, barred, monkeypatch):
    monkeypatch.setattr(FakeRuntime, "create", lambda _, record, places: places.disk.touch())
    server = vols.boot(world.services.glance.container, "image", is_root=True)
    rebuild = {"rebuild": {"imageRef": barred}}

    world.owner.post(f"/servers/{server}/action", json=rebuild, microversion="2.93")
    world.broker.deliver()

    assert world.status(server) == "ACTIVE"
    assert BARRED in world.errors(server)
    assert not world.host_of(server).asked(messages.DestroyServer)


def test_a_shelved_server_does_not_bring_in_a_volume_of_a_barred_image(world, vols, barred):
    volume = vols.attach()
    world.act(world.resident, "shelve")
    vols.cinder.volumes[volume]["volume_image_metadata"] = {"image_id": barred}

    world.act(world.resident, "unshelve")

    assert world.status(world.resident) == "SHELVED_OFFLOADED"
    assert BARRED in world.errors(world.resident)
