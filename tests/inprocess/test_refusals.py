"""Nova's API refuses what cannot work, with a remedy. Each test follows one, and asks again."""

import base64
import io

import nova.conf
import pytest
from keystoneauth1 import exceptions
from nova import context, exception, objects

from nova_nested.common import names
from nova_nested.protocol import messages
from tests.inprocess import fakes, machine, scenes, test_volumes
from tests.unit import samples

LARGE, SMALL = ({"resize": {"flavorRef": name}} for name in ("large", "small"))
MIGRATE, UNSHELVE = {"migrate": None}, {"unshelve": None}


@pytest.fixture
def set_option(request):
    def set_in_nova(name, value, group=None):
        nova.conf.CONF.set_override(name, value, group)
        request.addfinalizer(lambda: nova.conf.CONF.clear_override(name, group))

    return set_in_nova


def operator(world, version="2.96"):
    return world.services.client("nova", "compute", version, "operator")


def post(world, server, body, path="action", who=None):
    return (who or world.owner).post(f"/servers/{server}/{path}", json=body, raise_exc=False)


def words(world, answer, status=409):
    """Of a refusal, which has set nothing going, and is for no one kind of client."""
    assert answer.status_code == status, answer.text
    assert world.broker.deliver() == 0
    (fault,) = answer.json().values()
    assert "openstack " not in fault["message"] and " --" not in fault["message"]
    return fault["message"]


def succeeds(world, server, body, status, who=None):
    answer = post(world, server, body, who=who)
    assert answer.ok, answer.text
    world.run()
    assert world.status(server) == status, world.errors(server)


def delete(world, server):
    answer = world.owner.delete(f"/servers/{server}", raise_exc=False)
    if answer.ok:
        world.run()
    return answer


def flavor(world, name, specs=None, **sizes):
    made = {"id": name, "name": name, "vcpus": 1, "ram": 64, "disk": 1} | sizes
    world.admin.post("/flavors", json={"flavor": made})
    world.admin.post(f"/flavors/{name}/os-extra_specs", json={"extra_specs": specs or {}})
    return {"resize": {"flavorRef": name}}


def image(world, **properties):
    glance = world.services.glance
    made = glance.create(None, {"name": "other", "properties": properties})["id"]
    formats = {"disk_format": "raw", "container_format": "bare"}
    glance.update(None, made, formats, io.BytesIO(glance.data[glance.container]))
    return made


def limit_disks(world, *sizes):
    """In GiB, for each host in turn."""
    for host, size in zip(world.machines, sizes, strict=True):
        path = f"/resource_providers/{host.id}/inventories/DISK_GB"
        has = world.cloud.placement.get(path, dict)
        change = {"allocation_ratio": 1, "reserved": has["total"] - size}
        world.cloud.placement.send("PUT", path, has | change)


def add_host(world):
    world.host()
    world.converge()


def set_disabled(world, host, disabled):
    world.api.ok(f"PATCH /v1/hosts/{host.id}", {"disabled": disabled})
    world.converge()


def reconnect(world, host):
    host.start_agent()
    world.converge()


# Resizes, migrations, unshelving and rebuilds.


@pytest.mark.parametrize("disk", ["disk", "OS-FLV-EXT-DATA:ephemeral"])
def test_a_disk_does_not_shrink(world, disk):
    succeeds(world, world.resident, flavor(world, "two", **{disk: 2}), "VERIFY_RESIZE")
    world.act(world.resident, "confirmResize")

    said = words(world, post(world, world.resident, SMALL), 400)

    assert "cannot shrink" in said and "at least 2 GiB" in said
    succeeds(world, world.resident, flavor(world, "also-two", **{disk: 2}), "VERIFY_RESIZE")


@pytest.mark.parametrize(
    ("wanted", "remedy"),
    [
        ({"specs": {"resources:VGPU": "1"}}, "Use a flavor with resources:PGPU=1"),
        ({"specs": {"resources:CUSTOM_NESTED_VCPU": "1"}}, "Choose another flavor"),
        ({"disk": 10**5}, "Choose a smaller flavor"),
    ],
)
def test_a_resize_to_a_flavor_that_the_zone_never_takes(world, wanted, remedy):
    assert remedy in words(world, post(world, world.resident, flavor(world, "odd", **wanted)))

    succeeds(world, world.resident, LARGE, "VERIFY_RESIZE")


@pytest.mark.parametrize(
    ("specs", "remedy"),
    [
        ({"os:secure_boot": "required"}, "Choose a flavor with the same"),
        ({"hw:mem_page_size": "any"}, "without hw_mem_page_size"),
    ],
)
def test_a_resize_that_a_vms_hardware_does_not_allow(world, specs, remedy):
    server = objects.Instance.get_by_uuid(context.get_admin_context(), world.resident)
    made_as = {"image_hw_vm_mode": "hvm", "image_hw_firmware_type": "uefi", "nested_hardware": "1"}
    server.system_metadata.update(made_as)
    server.save()

    assert remedy in words(world, post(world, server.uuid, flavor(world, "odd", specs)), 400)
    assert post(world, server.uuid, LARGE).ok


@pytest.mark.parametrize("remedy", ["Delete a server", "smaller flavor", "add a host"])
def test_a_resize_in_a_full_zone(world, remedy):
    other = world.server(on=world.second)
    limit_disks(world, 1, 2)

    said = words(world, post(world, world.resident, LARGE))

    assert "The zone is full" in said and remedy in said
    if remedy == "Delete a server":
        delete(world, other)
    elif remedy == "add a host":
        add_host(world)
    asked = flavor(world, "smaller", ram=128) if remedy == "smaller flavor" else LARGE
    succeeds(world, world.resident, asked, "VERIFY_RESIZE")


def test_a_resize_beyond_the_projects_quota_gets_novas_own_answer(world, monkeypatch):
    def over_quota(*_, **__):
        usages = {"usages": {"ram": 64, "cores": 1}, "quotas": {"ram": 64, "cores": 1}}
        raise exception.OverQuota(overs=["ram"], **usages)

    monkeypatch.setattr(objects.Quotas, "check_deltas", over_quota)

    answer = post(world, world.resident, flavor(world, "huge", ram=10**7))

    assert "Quota exceeded for ram" in words(world, answer, 403)


@pytest.mark.parametrize("same_host", [True, False])
def test_a_resize_counts_the_servers_own_host_only_if_nova_does(world, set_option, same_host):
    set_option("allow_resize_to_same_host", same_host)
    limit_disks(world, 9, 1)

    assert post(world, world.resident, LARGE).status_code == (202 if same_host else 409)


def test_a_migration_in_a_zone_of_one_host(stage):
    add_host(world := stage.empty_world())
    world.server()

    said = words(world, post(world, world.resident, MIGRATE, who=operator(world)))

    assert "no other host" in said and "add a host" in said
    assert post(world, world.resident, MIGRATE).status_code == 403
    add_host(world)
    succeeds(world, world.resident, MIGRATE, "VERIFY_RESIZE", operator(world))


def test_a_migration_while_the_other_hosts_are_disabled(world):
    set_disabled(world, world.second, True)

    said = words(world, post(world, world.resident, MIGRATE, who=operator(world)))

    assert "other hosts are offline or disabled" in said and "enable" in said
    set_disabled(world, world.second, False)
    succeeds(world, world.resident, MIGRATE, "VERIFY_RESIZE", operator(world))


def test_a_drain_of_a_full_zone_still_says_which_server_does_not_fit(world):
    set_disabled(world, world.second, True)

    world.api.ok(f"POST /v1/hosts/{world.first.id}/drain")
    for _ in range(3):
        world.converge()

    assert "fits on no other host" in world.conditions(world.first)["Stuck"]
    assert "hosts are offline or disabled" in world.errors(world.resident)


def test_unshelving_into_a_full_zone_needs_room_for_one_of_a_batch(world):
    server = world.server(on=world.second)
    spec = objects.RequestSpec.get_by_instance_uuid(context.get_admin_context(), server)
    spec.num_instances = 3
    spec.save()
    world.act(server, "shelve")
    other = world.server(on=world.second)
    limit_disks(world, 1, 1)

    said = words(world, post(world, server, UNSHELVE))

    assert "The zone is full. Delete a server" in said and "flavor" not in said
    delete(world, other)
    succeeds(world, server, UNSHELVE, "ACTIVE")


def test_unshelving_after_the_project_has_left_the_zone(world):
    project, members = "b" * 32, f"/v1/zones/{world.zone['id']}/members"

    def join():
        world.api.ok(f"POST {members}", {"project_id": project})
        world.api.ok(f"PATCH {members}/{project}", {"status": "accepted"}, project=project)
        world.converge()

    join()
    world.owner = world.services.client("nova", "compute", "2.88", project)
    world.act(server := world.server(), "shelve")
    world.api.ok(f"DELETE {members}/{project}")
    world.converge()

    assert "invite the project again" in words(world, post(world, server, UNSHELVE))
    join()
    succeeds(world, server, UNSHELVE, "ACTIVE")


@pytest.mark.parametrize(
    "properties", [{"hw_vm_mode": "exe", "hw_architecture": "s390x"}, {"hw_architecture": "s390x"}]
)
def test_a_rebuild_with_an_image_that_the_host_cannot_run(world, properties):
    wrong = {"rebuild": {"imageRef": image(world, **properties)}}

    assert "Use another image" in words(world, post(world, world.resident, wrong), 400)

    assert (world.status(world.resident), world.disks(world.resident)) == ("ACTIVE", world.servers)
    right = {"rebuild": {"imageRef": image(world, hw_vm_mode="exe")}}
    succeeds(world, world.resident, right, "ACTIVE")


def test_a_resize_goes_ahead_while_nova_api_cannot_ask_placement(world, monkeypatch):
    def fail(*_):
        raise exceptions.ConnectFailure

    monkeypatch.setattr("nova_nested.scheduler.room._get", fail)

    assert post(world, world.resident, LARGE).ok


# What fails only later.


@pytest.mark.parametrize("body", [LARGE, UNSHELVE], ids=["resize", "unshelve"])
def test_a_zone_that_fills_after_the_request_is_named_in_the_event(world, body):
    if body is UNSHELVE:
        world.act(world.resident, "shelve")
    assert post(world, world.resident, body).ok
    limit_disks(world, 0, 0)

    world.run()

    assert "The zone is full" in world.errors(world.resident)
    assert "None" not in world.errors(world.resident)


def test_a_resize_beyond_a_members_share_is_named_in_the_event(world):
    project, members = "b" * 32, f"/v1/zones/{world.zone['id']}/members"
    world.api.ok(f"POST {members}", {"project_id": project, "max_vcpus": 1})
    world.api.ok(f"PATCH {members}/{project}", {"status": "accepted"}, project=project)
    world.converge()
    world.owner = world.services.client("nova", "compute", "2.88", project)

    succeeds(world, server := world.server(), flavor(world, "two", vcpus=2), "ACTIVE")

    assert "resize: The project's share of the zone is 1 vCPUs" in world.errors(server)


def test_a_migration_that_a_filter_stops_says_what_to_check_and_names_no_host(world):
    group = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    hint = {"group": world.owner.post("/os-server-groups", json=group).json()["server_group"]["id"]}
    asked = {"name": "x", "flavorRef": "small", "imageRef": world.services.glance.container}
    asked |= {"networks": "none", "availability_zone": world.zone["availability_zone"]}
    for _ in range(2):
        made = world.owner.post("/servers", json={"server": asked, "os:scheduler_hints": hint})
        world.run()

    succeeds(world, server := made.json()["server"]["id"], MIGRATE, "ACTIVE", operator(world))

    assert "server group" in world.errors(server) and "nested-" not in world.errors(server)


# A host that is down.

READS = [
    ("POST", "action", {"os-getConsoleOutput": {}}),
    ("POST", "remote-consoles", {"remote_console": {"protocol": "serial", "type": "serial"}}),
    ("POST", "action", {"os-getVNCConsole": {"type": "novnc"}}),
    ("POST", "os-interface", {"interfaceAttachment": {"net_id": fakes.NETWORK}}),
    ("DELETE", f"os-interface/{samples.an_id(5)}", None),
    ("GET", "diagnostics", None),
]


@pytest.mark.parametrize(("method", "path", "body"), READS)
def test_nothing_waits_for_a_host_that_is_down(world, method, path, body):
    world.lose(world.first)

    answer = world.admin.request(
        f"/servers/{world.resident}/{path}", method, json=body, raise_exc=False
    )

    assert "host is not connected" in words(world, answer)


@pytest.mark.parametrize(("path", "body"), [each[1:] for each in READS[:2]])
def test_the_log_and_the_console_say_why_while_nova_takes_the_host_for_up(
    world, set_option, path, body
):
    set_option("enabled", True, "serial_console")
    world.first.power_off()
    world.run()

    assert "host is not connected" in post(world, world.resident, body, path).text


@pytest.mark.parametrize("remedy", ["start the machine and its agent", "evacuate the host"])
def test_stopping_a_server_of_a_lost_host(world, remedy):
    world.lose(world.first)

    assert remedy in words(world, post(world, world.resident, {"os-stop": None}))

    if "evacuate" in remedy:
        world.api.ok(f"POST /v1/hosts/{world.first.id}/evacuate")
        for _ in range(3):
            world.converge()
    else:
        reconnect(world, world.first)
    assert post(world, world.resident, READS[0][2]).ok
    succeeds(world, world.resident, {"os-stop": None}, "SHUTOFF")


def test_a_revert_while_the_former_host_is_down(moved):
    moved.lose(moved.first)

    said = words(moved, post(moved, moved.resident, {"revertResize": None}))

    assert "former host" in said and "start the machine" in said and "evacuate" not in said
    reconnect(moved, moved.first)
    succeeds(moved, moved.resident, {"revertResize": None}, "ACTIVE")


# Parents.


@pytest.fixture
def stacked(stage):
    """`resident` is the parent of the third host, on which `neighbour` runs."""
    return stage.world(scenes.parent_with_child)


@pytest.mark.parametrize(
    ("is_lost", "remedy", "request_line"),
    [
        (False, "Drain the host", "POST /v1/hosts/{}/drain"),
        (False, "delete them", None),
        (True, "evacuate it", "POST /v1/hosts/{}/evacuate"),
        (True, "reclaim it by force", "DELETE /v1/hosts/{}?force=true"),
    ],
)
def test_deleting_a_parent(stacked, is_lost, remedy, request_line):
    host = stacked.machines[2]
    if is_lost:
        stacked.lose(host)

    said = words(stacked, delete(stacked, stacked.resident))

    assert remedy in said and ("Drain the host" in said) != is_lost
    if request_line:
        stacked.api.ok(request_line.format(host.id))
    else:
        delete(stacked, stacked.neighbour)
    for _ in range(4):
        stacked.converge()
    assert delete(stacked, stacked.resident).ok


def test_shelving_a_parent_that_keeps_the_disk_of_an_unconfirmed_move(stacked):
    stacked.act(stacked.neighbour, "migrate", {"host": stacked.second.name})

    said = words(stacked, post(stacked, stacked.resident, {"shelve": None}))

    assert f"confirm the resize or migration of {stacked.show(stacked.neighbour)['name']}" in said
    assert "Drain" not in said
    stacked.act(stacked.neighbour, "confirmResize")
    succeeds(stacked, stacked.resident, {"shelve": None}, "SHELVED_OFFLOADED")


# The rest.


def test_a_live_migration_of_a_container(world):
    live = {"os-migrateLive": {"host": None, "block_migration": "auto"}}

    assert "Migrate it cold" in words(world, post(world, world.resident, live, who=world.admin))
    succeeds(world, world.resident, MIGRATE, "VERIFY_RESIZE", operator(world))


def test_unpinning(world):
    path, body = f"/servers/{world.resident}", {"server": {"pinned_availability_zone": None}}

    said = words(world, operator(world, "latest").put(path, json=body, raise_exc=False))

    assert "shelve it, and unshelve it with no availability zone" in said
    succeeds(world, world.resident, {"shelve": None}, "SHELVED_OFFLOADED")
    unpinned = {"unshelve": {"availability_zone": None}}
    assert post(world, world.resident, unpinned, who=operator(world)).ok
    assert operator(world).get(path).json()["server"]["pinned_availability_zone"] is None


def test_migrating_a_volume_that_a_child_has(world, monkeypatch, request):
    world.conf.set_override("backends", ["rbd"], "volume")
    request.addfinalizer(lambda: world.conf.clear_override("backends", "volume"))
    volumes = test_volumes.Volumes(world, monkeypatch)
    volume = volumes.attach()
    monkeypatch.setattr(machine.FakeRuntime, "create", lambda _, __, places: places.disk.touch())
    booted = volumes.boot(world.services.glance.container, "image", is_root=True)
    (root,) = (each["id"] for each in world.show(booted)["os-extended-volumes:volumes_attached"])

    def swap(server, old):
        body = {"volumeAttachment": {"volumeId": samples.an_id(5)}}
        path = f"/servers/{server}/os-volume_attachments/{old}"
        return world.admin.put(path, json=body, raise_exc=False)

    assert "migrate a copy" in words(world, swap(booted, root))
    assert "Detach it first" in words(world, swap(world.resident, volume))
    # Cinder migrates a volume that is free without asking Nova.
    volumes.detach(volume)
    assert volumes.state(volume) == test_volumes.FREE


def test_attaching_a_network_that_the_host_does_not_reach(world):
    def attach(network):
        body = {"interfaceAttachment": {"net_id": network}}
        return post(world, world.resident, body, "os-interface")

    assert "Choose another network" in words(world, attach("f" * 8 + fakes.NETWORK[8:]))
    assert attach(fakes.NETWORK).ok


def test_forcing_a_server_onto_a_host_from_another_zone(world):
    def create(zone):
        asked = {"name": "x", "flavorRef": "small", "imageRef": world.services.glance.container}
        asked |= {"networks": "none", "availability_zone": f"{zone}:{world.first.name}"}
        return world.admin.post("/servers", json={"server": asked}, raise_exc=False)

    named = words(world, create("nova")).rpartition(" ")[2].rstrip(".")

    assert named == world.zone["availability_zone"]
    assert create(named).ok


@pytest.mark.parametrize(
    ("text", "remedy", "mended"),
    [
        ("#container-config\nrestrat: always\n", "restart", "#container-config\nrestart: always\n"),
        ("env: {A: b}\n", "its first line", "#container-config\nenv: {A: b}\n"),
    ],
)
def test_a_mistake_in_a_containers_settings(world, text, remedy, mended):
    def rebuild(user_data):
        encoded = base64.b64encode(user_data.encode()).decode()
        return {"rebuild": {"imageRef": world.services.glance.container, "user_data": encoded}}

    assert remedy in words(world, post(world, world.resident, rebuild(text)), 400)

    succeeds(world, world.resident, rebuild(mended), "ACTIVE")
    assert world.first.asked(messages.CreateServer)


# What the dashboard asks, since Horizon drops a refusal's words.


def notes(world, server, *actions, who=None):
    path = names.NOTES_PATH.format(id=server)
    return (who or world.owner).get(path, params={"action": actions}, raise_exc=False)


def test_the_notes_give_the_words_of_a_refusal_and_change_nothing(stacked):
    parent, child, host = stacked.resident, stacked.neighbour, stacked.machines[2]
    assert notes(stacked, child, "delete", "os-stop").json() == {
        "is_child": True,
        "host_id": None,
        "refusal": None,
    }
    stacked.lose(host)

    of_parent, of_child = notes(stacked, parent, "delete"), notes(stacked, child, "os-stop")

    assert of_parent.json()["host_id"] == host.id
    assert of_parent.json()["refusal"] == words(stacked, delete(stacked, parent))
    assert of_child.json()["refusal"] == words(stacked, post(stacked, child, {"os-stop": None}))
    assert stacked.status(child) == "ACTIVE"


def test_the_notes_tell_another_project_nothing(stacked):
    outsider = stacked.services.client("nova", "compute", "2.88", "b" * 32)

    answers = [
        notes(stacked, each, "delete", who=outsider) for each in (stacked.resident, "no-such")
    ]

    assert [each.status_code for each in answers] == [404, 404]
    assert answers[0].text == answers[1].text
