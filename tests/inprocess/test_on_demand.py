"""A create that fits a pool's next host waits for it, or fails with the cause, leaving nothing."""

import nova.conf
import pytest

from nova_nested.cloud import placement
from nova_nested.cmd import recovery
from nova_nested.common import names
from nova_nested.protocol.messages import Size
from tests.inprocess import on_demand
from tests.inprocess.on_demand import NEWEST, PARENTS
from tests.unit import samples

ADMIN = {"roles": "admin,manager,member,reader"}
MEMBER = "b" * 32


@pytest.fixture
def zone(stage, monkeypatch):
    return on_demand.Zone(stage, stage.world(on_demand.empty_pool), monkeypatch)


def are_active(zone, *server_ids):
    zone.until(lambda: "BUILD" not in map(zone.world.status, server_ids))
    return {zone.world.status(each) for each in server_ids} == {"ACTIVE"}


def fails(zone, server_id):
    zone.until(lambda: zone.world.status(server_id) != "BUILD")
    return zone.fault(server_id)


def as_member(zone, **share):
    path = f"/v1/zones/{zone.world.zone['id']}/members"
    zone.call(f"POST {path}", {"project_id": MEMBER, **share})
    zone.call(f"PATCH {path}/{MEMBER}", {"status": "accepted"}, project=MEMBER)
    zone.step()
    zone.world.owner = zone.world.services.client("nova", "compute", "2.88", MEMBER)


def test_a_create_into_an_empty_pool_waits_for_a_parent_which_goes_when_it_is_idle(zone):
    world = zone.world
    assert (zone.hosts(), zone.parents(), zone.pool()["size"]) == ([], [], 0)
    assert zone.call(f"GET /v1/zones/{world.zone['id']}")["status"] == "READY"
    assert "pool-" not in str(zone.call(f"GET /v1/zones/{world.zone['id']}/events"))

    server = zone.create()
    (host,) = zone.boots(1)
    assert (world.status(server), zone.pool()["waiting_count"]) == ("BUILD", 1)
    assert "waits-for-host: No running host" in world.errors(server)
    joined = zone.join(host)
    assert are_active(zone, server) and world.host_of(server) is joined

    zone.set(idle_minutes=0)
    zone.step(20)
    assert len(zone.parents()) == 1 and zone.hosts()[0]["status"] == "READY"
    world.owner.delete(f"/servers/{server}")
    zone.until(lambda: not zone.hosts() and not zone.parents(), 20000)
    assert zone.pool()["size"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("subset", [1, 3])
def test_a_crowd_starts_as_many_parents_as_it_needs_and_running_hosts_come_first(
    zone, subset, request
):
    request.addfinalizer(
        lambda: nova.conf.CONF.clear_override("host_subset_size", "filter_scheduler")
    )
    nova.conf.CONF.set_override("host_subset_size", subset, "filter_scheduler")
    zone.set(max_size=6)
    zone.until(lambda: zone.pool()["status"] == "READY")

    crowd = [zone.create(), zone.create()]
    zone.create(min_count=3, max_count=3)
    started = zone.boots(3)
    assert (len(started), zone.pool()["waiting_count"]) == (3, 5)
    for host in started:
        zone.join(host)
    assert are_active(zone, *zone.holders(), *crowd)

    assert zone.world.status(zone.create()) == "ACTIVE" and len(zone.parents()) == 3


@pytest.mark.slow
def test_the_smallest_flavor_that_fits_is_started_and_a_booting_parent_is_filled_first(zone):
    zone.add_pool("big", flavor_id="big-parent")

    zone.create(), zone.create()
    zone.boots(1)
    zone.create(flavorRef="heavy")
    zone.boots(2)
    zone.world.run()
    zone.create()
    zone.step()

    flavors = sorted(each["flavor"]["original_name"] for each in zone.parents())
    assert (flavors, zone.pool("big")["waiting_count"]) == (["big-parent", "parent"], 2)


def test_a_create_beyond_the_most_hosts_or_the_largest_fails_with_that_cause(zone):
    assert "large enough" in zone.fault(zone.create(flavorRef="heavy"))
    assert "room for 4 such server(s), not 5. The zone's pool has reached its max" in zone.fault(
        zone.create(min_count=5, max_count=5)
    )
    assert not zone.holders()


@pytest.mark.slow
def test_a_full_quota_fails_the_create_with_that_cause(zone):
    zone.call(f"PATCH /v1/quotas/{samples.OWNER}", {"hosts": 1}, **ADMIN)
    raced = zone.create()

    assert "quota" in fails(zone, raced)
    zone.until(lambda: len(zone.records()) == 1)
    assert "owner's quota is used up" in zone.fault(zone.create())
    assert "allows no more" in zone.trouble() and not zone.holders() and not zone.parents()


@pytest.mark.slow
def test_a_failed_boot_tells_the_owner_why_and_a_member_only_that_it_failed(zone):
    world, own = zone.world, zone.create()
    as_member(zone)
    members = zone.create()
    (host,) = zone.boots(1)

    zone.pass_minutes(31)
    assert f"{host['name']} did not join" in fails(zone, own)
    assert "booted, but did not join" in zone.fault(members) and host["name"] not in zone.fault(
        members
    )
    zone.until(lambda: not zone.hosts() and not zone.parents())
    assert host["id"] not in placement.providers(world.cloud) and not zone.holders()
    assert (zone.pool()["size"], zone.pool()["status"]) == (0, "ERROR")
    assert "did not join" in zone.fault(zone.create())

    zone.pass_minutes(1)
    zone.until(lambda: zone.pool()["status"] == "READY")
    again = zone.create()
    zone.join(*zone.boots(1))
    assert are_active(zone, again) and not zone.trouble()


@pytest.mark.slow
def test_a_revoked_trust_fails_the_create_with_that_cause(zone):
    zone.world.services.keystone.trusts.clear()

    assert "trust is revoked" in fails(zone, zone.create())


@pytest.mark.slow
def test_a_member_beyond_its_share_starts_no_parent(zone):
    as_member(zone, max_memory_mb=10)

    assert "share of the zone is 10 MiB" in fails(zone, refused := zone.create())
    zone.step()
    assert not zone.parents() and not zone.holders()

    zone.world.owner = zone.world.services.client("nova", "compute", "2.88", samples.OWNER)
    own = zone.create()
    zone.join(*zone.boots(1))
    assert are_active(zone, own) and zone.world.status(refused) == "ERROR"


def test_waiting_creates_outlast_a_restart_and_one_can_be_deleted_meanwhile(zone):
    world, kept, deleted = zone.world, zone.create(), zone.create()
    (host,) = zone.boots(1)
    assert "wait in BUILD" in world.api.refused(409, f"DELETE /v1/pools/{zone.pool()['id']}")

    world.owner.delete(f"/servers/{deleted}")
    assert (world.status(deleted), zone.holders()) == ("DELETED", {kept})
    world.age_servers()
    world.restart()
    zone.join(host)

    assert are_active(zone, kept) and zone.holders() == {kept}


@pytest.mark.slow
def test_a_create_whose_order_the_broker_has_lost_fails_with_that_cause(zone):
    zone.world.broker.losing.add("build_and_run_instance")
    lost = zone.create()
    zone.join(*zone.boots(1))

    zone.until(lambda: zone.world.status(lost) != "BUILD", 30)

    assert "was lost while it waited" in zone.fault(lost) and not zone.holders()


@pytest.mark.slow
def test_a_parent_that_is_too_small_takes_what_fits_and_its_size_is_the_next_promise(zone):
    crowd = [zone.create(), zone.create()]
    (first,) = zone.boots(1)

    zone.join(first, Size(1, 360, 4))
    second = next(each for each in zone.boots(2) if each["id"] != first["id"])
    zone.join(second, Size(1, 360, 4))

    assert are_active(zone, *crowd)
    assert {zone.world.host_of(each).id for each in crowd} == {first["id"], second["id"]}
    assert {e.standby.promise.facts.size.memory_mb for e in zone.records() if e.dormant} == {360}


@pytest.mark.slow
def test_a_parent_that_can_run_nothing_fails_its_creates_and_is_deleted(zone):
    server = zone.create()

    unfit = zone.join(*zone.boots(1), runtimes=())

    assert "can run neither" in fails(zone, server)
    zone.until(lambda: not zone.hosts() and not zone.parents(), 20000)
    assert not [each for each in zone.world.broker.waiting if unfit.id in each.queue]


@pytest.mark.slow
def test_a_move_never_goes_to_a_standby(zone):
    server = zone.create()
    zone.join(*zone.boots(1))
    assert are_active(zone, server)

    zone.world.act(server, "migrate")
    zone.step()

    assert zone.world.status(server) == "ACTIVE" and len(zone.parents()) == 1
    assert zone.holders() == {server} and zone.world.errors(server).count("migrate: ")


@pytest.mark.slow
def test_a_container_asks_for_a_parent_that_asks_for_one_of_its_own(zone):
    world, upper = zone.world, zone.world.zone
    world.zone = middle = world.api.ok("POST /v1/zones", {"name": "middle"})
    zone.add_pool("lower", flavor_id="big-parent")
    world.zone = upper
    zone.set(availability_zone=middle["availability_zone"])
    zone.until(lambda: zone.pool()["status"] == "READY")

    server = zone.create()
    zone.until(lambda: len(zone.parents()) == 2)
    world.zone = middle
    zone.join(*zone.boots(2), PARENTS["big-parent"])
    world.zone = upper
    zone.join(*zone.boots(2))

    assert (
        are_active(zone, server)
        and zone.call(f"GET /v1/hosts/{zone.hosts()[0]['id']}")["depth"] == 3
    )


@pytest.mark.slow
def test_headroom_boots_ahead_and_a_create_waits_for_that_parent(zone):
    zone.set(headroom=1, max_size=3)
    (host,) = zone.boots(1)

    server = zone.create()
    zone.join(host)

    assert are_active(zone, server) and zone.world.host_of(server).id == host["id"]
    zone.until(lambda: zone.pool()["size"] == 2, 20)


@pytest.mark.slow
def test_deleting_the_pool_removes_its_standbys(zone):
    zone.call(f"DELETE /v1/pools/{zone.pool()['id']}")

    zone.until(lambda: not zone.pool())

    assert not zone.records()
    assert not placement.providers(zone.world.cloud, required=names.STANDBY_TRAIT)


def test_settings_that_would_have_no_effect_are_refused(zone):
    def refusal(changes, **options):
        line = f"PATCH /v1/pools/{zone.pool()['id']}"
        return zone.world.api.refused(400, line, changes, **options)

    assert "need microversion 1.7" in refusal({"min_size": 0})
    assert "above its maximum, 2" in refusal({"headroom": 3}, **NEWEST)
    unbounded = {"min_size": None, "max_size": None}
    assert "Give it bounds" in refusal(unbounded | {"idle_minutes": 5}, **NEWEST)
    assert refusal({"consolidate": "warm"}, **NEWEST)
    assert "headroom" not in zone.world.api.ok(f"GET /v1/pools/{zone.pool()['id']}")


@pytest.mark.slow
def test_a_parent_that_claims_more_than_its_flavor_makes_no_larger_promise(zone):
    server = zone.create()

    zone.join(*zone.boots(1), Size(1000, 10**7, 10**6))

    assert are_active(zone, server)
    promised = {each.standby.promise.facts.size for each in zone.records() if each.dormant}
    assert promised == {PARENTS["parent"]}


@pytest.mark.slow
def test_a_new_host_on_the_machine_of_an_anti_affinity_groups_server_is_refused(zone):
    group = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    group_id = zone.world.owner.post("/os-server-groups", json=group).json()["server_group"]["id"]

    def create():
        server = {"name": "apart", "flavorRef": "child", "networks": "none"}
        server["imageRef"] = zone.world.services.glance.container
        server["availability_zone"] = zone.world.zone["availability_zone"]
        body = {"server": server, "os:scheduler_hints": {"group": group_id}}
        return zone.world.owner.post("/servers", json=body).json()["server"]["id"]

    first = create()
    joined = zone.join(*zone.boots(1))
    assert are_active(zone, first)
    second = create()
    zone.join(next(each for each in zone.boots(2) if each["id"] != joined.id))

    assert "stands on the same machine" in fails(zone, second) and zone.holders() == {first}


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "hosts_left"), [("live", 2), ("cold", 1)])
def test_a_container_is_stopped_to_save_a_host_only_if_the_owner_chose_that(
    zone, policy, hosts_left
):
    world, crowd = zone.world, [zone.create() for _ in range(3)]
    for host in zone.boots(2):
        zone.join(host, Size(1, 512, 4))
    assert are_active(zone, *crowd)
    world.owner.delete(f"/servers/{crowd[0]}")

    zone.set(idle_minutes=0, consolidate=policy)
    # The pool starts to watch in the past, since a drain's start must not be after Nova's clock.
    world.controller = world.new_controller()
    for minutes in (-9, 3, 3, 3):
        zone.pass_minutes(minutes)
    zone.until(lambda: len(zone.hosts()) == hosts_left, 20000)

    assert are_active(zone, *crowd[1:]) and zone.pool()["size"] == hosts_left
    assert len({world.host_of(each) for each in crowd[1:]}) == hosts_left


@pytest.mark.slow
def test_a_standby_that_was_started_since_a_backup_is_recovered_as_a_host(stage, zone):
    stage.back_up()
    world, server = zone.world, zone.create()
    joined = zone.join(*zone.boots(1))
    assert are_active(zone, server)
    zone.step()
    standbys = {each.id for each in zone.records() if each.dormant}

    stage.restore()
    said = "\n".join(recovery.recover(world.database, world.cloud))
    world.restart()
    zone.until(lambda: standbys.isdisjoint(placement.providers(world.cloud)))
    zone.until(lambda: zone.pool()["status"] == "READY")

    assert [each["id"] for each in zone.hosts()] == [joined.id] and said.count("Recovered") == 1
    assert world.status(server) == "ACTIVE" and len(zone.parents()) == 1


def test_a_pool_is_deleted_though_its_zone_goes_first(zone):
    world = zone.world
    world.zone = world.api.ok("POST /v1/zones", {"name": "brief"})
    zone.add_pool("brief", min_size=None, max_size=None, size=0)

    zone.call(f"DELETE /v1/pools/{zone.pool('brief')['id']}")
    zone.call(f"DELETE /v1/zones/{world.zone['id']}")

    zone.until(lambda: not zone.pool("brief"))
