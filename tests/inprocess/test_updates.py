"""Updates through our API and Nova's rebuild: Nova's records say what runs, whatever is lost."""

import base64
import contextlib
import gzip
import io
import threading

import pytest
from nova import context, objects

from nova_nested.agent.servers import update_journal, updates
from nova_nested.common import threads
from nova_nested.protocol import messages
from nova_nested.protocol.updates import FollowUpdate, UpdateProgress, UpdateServer, UpdateState
from tests.inprocess import scenes
from tests.unit import samples

CONFIG = "#container-config\nenv: {SECRET: hush, A: '1'}\nvolumes: [/data]\n"
AS_OWNER = {"OpenStack_API_Version": "nested-compute 1.7", "X_Auth_Token": samples.OWNER}
UNHEALTHY = "The container's health check exited with status 1."


class FakeDisk:
    """A disk of text gains the text of its new image."""

    def __init__(self, places, update_id):
        self._places = places

    held = contextlib.nullcontext

    def stage(self, image):
        self._image = image.read_text()

    def exchange(self, old, new, note):
        self._places.disk.write_text(f"{self._places.disk.read_text()} {self._image}")

    def put_back(self, moves):
        self._places.disk.write_text(self._places.disk.read_text().partition(" ")[0])

    def clean(self, *_):
        pass

    keep_as_data = clean


def with_service(stage):
    world = stage.world(scenes.one_server)
    world.server(with_port=True, on=world.first, user_data=encoded(CONFIG))
    return world


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class Service:
    def __init__(self, world):
        self.world, self.id, self.host = world, world.neighbour, world.first
        self.path, self.verdict, self.judged = f"/v1/servers/{self.id}", None, threading.Event()
        self.judged.set()
        glance = world.services.glance
        self.old_image, self.image = glance.container, self.new_image(hw_vm_mode="exe", kind="new")

    def new_image(self, **properties):
        glance = self.world.services.glance
        image_id = glance.create(None, {"name": "next", "properties": properties})["id"]
        formats = {"disk_format": "raw", "container_format": "bare"}
        glance.update(None, image_id, formats, io.BytesIO(gzip.compress(b"next")))
        return image_id

    def await_verdict(self, server_id):
        self.judged.wait()
        return self.verdict

    def begin(self, **body):
        return self.world.api.ok(f"POST {self.path}/updates", body, **AS_OWNER)

    def state(self, update):
        return self.world.api.ok(f"GET {self.path}/updates/{update['id']}", **AS_OWNER)

    def until_over(self):
        def is_over():
            self.world.run(3)
            return not self.world.show(self.id).get("OS-EXT-STS:task_state")

        assert threads.poll(is_over, 900, 0.01)

    def update(self, **body):
        update = self.begin(**body)
        self.until_over()
        return self.state(update)

    def on_trial(self, **body):
        self.judged.clear()
        update = self.begin(**body)
        self.world.run()
        places = self.host.agent.registry.places(self.id)
        assert threads.poll(lambda: update_journal.read(places).phase == "trial", 60, 0.01)
        return update

    def show(self, **caller):
        return self.world.api.ok(f"GET {self.path}", **AS_OWNER | caller)

    def records(self):
        server = objects.Instance.get_by_uuid(context.get_admin_context(), self.id)
        states = (server.vm_state, server.task_state, self.id in self.world.consumers(self.host))
        return server.image_ref, server.user_data, server.hostname, server.system_metadata, states

    @property
    def spec(self):
        return self.world.host_of(self.id).agent.registry.records[self.id].spec


@pytest.fixture
def service(stage, monkeypatch):
    made = Service(stage.world(with_service))
    for module in (updates, update_journal):
        monkeypatch.setattr(module, "UpdatedDisk", FakeDisk)
    made.host.agent.updates._verdict = made.await_verdict
    monkeypatch.setattr(updates.os, "chown", lambda *_: None)
    yield made
    made.judged.set()
    agents = [each.agent for each in made.world.machines if each.agent]
    assert threads.poll(lambda: not any(each.updates._active for each in agents), 60)


def test_one_setting_changes_and_all_else_stays(service):
    ports = service.spec.ports

    assert service.update(env={"A": None, "B": "né"})["status"] == "succeeded"

    shown = service.show()
    assert shown["settings"]["env"] == service.spec.config.env == {"SECRET": "hush", "B": "né"}
    assert (shown["status"], shown["last_update"]["status"]) == ("ACTIVE", "succeeded")
    assert (service.spec.ports, service.world.disks(service.id)) == (ports, [service.id])
    drive = service.host.folder(service.id) / "config-drive/openstack/latest"
    assert (drive / "user_data").read_text() == shown["config"]
    assert "nested-update" not in (drive / "meta_data.json").read_text()
    assert service.begin(env={"B": "né"}, image_id=service.old_image)["status"] == "unchanged"


def test_a_new_image_and_new_settings_are_recorded_once_they_work(service):
    before = service.records()
    update = service.on_trial(image_id=service.image, config="#container-config\nuser: '7'\n")
    service.world.run(3)
    assert (service.state(update)["status"], service.records()[1]) == ("running", before[1])

    service.judged.set()
    service.until_over()

    image, user_data, _, metadata, states = service.records()
    assert (image, user_data) == (service.image, encoded("#container-config\nuser: '7'\n"))
    assert (metadata.keys() - before[3].keys(), states) == ({"image_kind"}, before[4])
    assert service.world.disks(service.id) == [f"{service.id} next"]


def test_after_a_rollback_novas_records_are_as_before_and_the_event_says_why(service):
    before, service.verdict = service.records(), UNHEALTHY

    failed = service.update(image_id=service.image, env={"A": "2"})

    assert failed["reason"] == f"The update failed. {UNHEALTHY} It was rolled back."
    assert f"rebuild: {failed['reason']}" in service.world.errors(service.id)
    assert (service.records(), service.spec.config.env["A"]) == (before, "1")
    assert service.world.disks(service.id) == [service.id]
    assert service.host.guest(service.id)


def test_novas_own_rebuild_preserves_the_data_and_answers_as_usual(service):
    before, service.verdict = service.records(), UNHEALTHY
    asked = {"imageRef": service.old_image, "preserve_ephemeral": "True", "adminPass": "typed"}
    asked |= {"user_data": None, "hostname": "other"}
    path = f"/servers/{service.id}/action"

    answer = service.world.owner.post(path, json={"rebuild": asked}, microversion="2.96").json()
    service.until_over()

    assert (answer["server"]["adminPass"], answer["server"]["user_data"]) == ("typed", None)
    assert service.records() == before
    service.verdict = None
    service.world.owner.post(path, json={"rebuild": asked}, microversion="2.96")
    service.until_over()
    assert service.records()[1:3] == (None, "other")
    assert service.world.disks(service.id) == [f"{service.id} image"]


@pytest.mark.parametrize("verdict", [None, UNHEALTHY])
def test_the_next_worker_ends_an_update_as_the_host_has(service, verdict):
    service.verdict, update = verdict, service.on_trial(image_id=service.image, env={"A": "2"})
    service.world.age_servers()

    service.world.restart()
    service.world.run(3)
    service.judged.set()
    service.until_over()

    shown = service.show()
    wanted = ("failed", service.old_image, "1") if verdict else ("succeeded", service.image, "2")
    assert (
        service.state(update)["status"],
        shown["image_id"],
        shown["settings"]["env"]["A"],
    ) == wanted
    assert shown["status"] == "ACTIVE"


def test_an_update_that_waited_in_the_queue_for_the_next_worker_is_carried_out(service):
    service.begin(env={"A": "2"})
    service.world.broker.deliver(until="rebuild_instance")
    service.world.age_servers()
    waiting = service.world.broker.waiting.pop()
    service.world.restart()
    service.world.run(3)
    assert service.world.status(service.id) == "ERROR"

    service.world.broker.waiting.append(waiting)
    service.world.broker.deliver()
    service.until_over()

    assert (service.show()["status"], service.spec.config.env["A"]) == ("ACTIVE", "2")


@pytest.mark.parametrize("kind", [messages.BeginImage, UpdateServer])
def test_an_update_that_the_host_refuses_changes_nothing(service, kind):
    before = service.records()
    service.host.fail(kind, words="no room")

    assert "no room" in service.update(image_id=service.image, env={"A": "2"})["reason"]
    assert service.records() == before


def test_ports_are_judged_as_for_a_new_server_and_not_kept_after_a_rollback(service):
    world, config = service.world, "#container-config\nports: ['{}:80']\n"
    world.server(with_port=True, on=service.host, user_data=encoded(config.format(18080)))

    line, body = f"POST {service.path}/updates", {"config": config.format(18080)}
    assert "18080/tcp is taken" in world.api.refused(409, line, body, **AS_OWNER)

    service.verdict = UNHEALTHY
    assert "rolled back" in service.update(config=config.format(18081))["reason"]
    world.server(with_port=True, on=service.host, user_data=encoded(config.format(18081)))


def test_a_host_cannot_put_settings_of_its_own_into_novas_record(service):
    before, own = service.records(), encoded("#container-config\ncommand: evil\n")
    service.host.tricks[FollowUpdate] = lambda _: UpdateProgress(UpdateState.SUCCEEDED, "", own)

    assert "other settings" in service.update(env={"A": "2"})["reason"]
    assert service.records() == before


def test_a_server_whose_host_is_lost_during_the_update_is_evacuated_as_it_was(service):
    service.on_trial(image_id=service.image, env={"A": "2"})
    service.world.lose(service.host)

    service.world.act(service.id, "evacuate", {})

    shown = service.show()
    assert (shown["status"], shown["image_id"]) == ("ACTIVE", service.old_image)
    assert (service.spec.config.env["A"], service.world.disks(service.id)[-1]) == ("1", "image")


def test_a_server_can_be_deleted_during_its_update(service):
    service.on_trial(image_id=service.image)

    service.world.owner.delete(f"/servers/{service.id}")
    service.world.run()
    service.judged.set()

    assert (service.world.status(service.id), service.world.disks(service.id)) == ("DELETED", [])


def test_what_cannot_work_is_refused_at_once(service):
    def refusal(status, **body):
        return service.world.api.refused(status, f"POST {service.path}/updates", body, **AS_OWNER)

    before = service.records()

    assert "cannot turn a container into a VM" in refusal(400, image_id=service.new_image())
    assert "line 2: there is no such key" in refusal(400, config="#container-config\nenvs: {}")
    assert "first line" in refusal(400, config="env: {A: b}")
    assert "48 KiB" in refusal(400, env={"A": "x" * 50_000})
    assert "$.env" in refusal(400, env={"A=": "x"})
    service.world.owner.post(f"/servers/{service.id}/action", json={"lock": None})
    assert "locked" in refusal(409, env={"A": "2"})
    assert service.records()[:3] == before[:3]


def test_settings_cannot_change_once_the_image_is_gone(service):
    service.world.services.glance.delete(None, service.old_image)

    line, body = f"POST {service.path}/updates", {"env": {"A": "2"}}
    assert "no longer in Glance" in service.world.api.refused(400, line, body, **AS_OWNER)
    assert service.update(image_id=service.image, **body)["status"] == "succeeded"


def test_a_vm_is_refused_a_rebuild_that_would_preserve_nothing(service):
    server = objects.Instance.get_by_uuid(context.get_admin_context(), service.world.resident)
    server.image_ref, server.system_metadata["image_hw_vm_mode"] = service.new_image(), "hvm"
    server.save()

    asked = {"imageRef": server.image_ref, "preserve_ephemeral": True}
    answer = service.world.ask(server.uuid, "rebuild", asked)

    assert (answer.status_code, "Only a container" in answer.text) == (400, True)


def test_an_update_ends_on_a_host_whose_link_is_cut(service):
    service.verdict, update = UNHEALTHY, service.on_trial(image_id=service.image)
    service.host.disconnect()

    service.judged.set()
    assert threads.poll(lambda: service.world.disks(service.id) == [service.id], 60)
    service.until_over()

    assert UNHEALTHY in service.state(update)["reason"]


def test_an_agent_that_cannot_update_is_refused_with_advice(service):
    told = service.host.agent._report().capabilities
    service.host.describe_as(capabilities=tuple(set(told) - {messages.Capability.LOCAL_DATA}))
    service.world.run(60)
    before, asked = service.records(), {"imageRef": service.image, "preserve_ephemeral": True}

    body = {"env": {"A": "2"}}
    assert "upgrade" in service.world.api.refused(
        409, f"POST {service.path}/updates", body, **AS_OWNER
    )
    service.world.act(service.id, "rebuild", asked)

    assert "too old for updates" in service.world.errors(service.id)
    assert service.records() == before


def test_only_members_of_the_servers_project_see_its_settings(service):
    other = {"project": "b" * 32}

    assert service.show()["config"] == CONFIG
    for caller in ({"roles": "reader"}, other | {"roles": "admin,member,reader"}):
        assert "hush" not in str(service.show(**caller))
    for line in (f"GET {service.path}", f"POST {service.path}/updates"):
        service.world.api.refused(404, line, {}, **AS_OWNER | other)
    update = f"GET {service.path}/updates/{service.update(env={'A': '2'})['id']}"
    service.world.api.ok(update, roles="reader", **AS_OWNER)
    service.world.api.refused(404, update, **AS_OWNER | other)
    service.world.api.refused(403, f"POST {service.path}/updates", {}, roles="reader", **AS_OWNER)


def test_a_zones_owner_sees_a_members_server_without_its_settings(service):
    server = objects.Instance.get_by_uuid(context.get_admin_context(), service.id)
    server.project_id = "b" * 32
    server.save()

    shown = service.show()

    assert shown["host_id"] == service.host.id
    assert [shown[each] for each in ("config", "settings", "last_update")] == [None] * 3
    service.world.api.refused(404, f"POST {service.path}/updates", {}, **AS_OWNER)
