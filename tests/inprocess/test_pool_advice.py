"""A pool's size and settings, and that the remedy of each refusal and condition works."""

import base64
import datetime

import pytest

from nova_nested.cloud import keystone, rest, servers
from nova_nested.cmd.agent_package import build
from nova_nested.controller import plan
from nova_nested.controller.drain import drain_plan
from nova_nested.db import hosts, pools, records
from nova_nested.protocol import packages
from tests.inprocess import fakes, test_healing
from tests.inprocess.test_members import NEWEST
from tests.unit import samples

COLLEAGUE = "colleague"


class Pool(test_healing.Pool):
    """A pool of one with a child, whose trust the owner has given."""

    def __init__(self, stage):
        super().__init__(stage)
        self.world.cloud.nova_by_trust = stage.services.cloud().nova_by_trust
        self.path = f"/v1/pools/{self.record.id}"
        stage.services.keystone.trusts[self.record.trust_id] = samples.OWNER

    def get(self):
        return self.world.api.ok(f"GET {self.path}", **NEWEST)

    def set(self, user=samples.OWNER, **changes):
        return self.world.api.ok(f"PATCH {self.path}", changes, X_Auth_Token=user, **NEWEST)

    def refuses(self, status=400, user=samples.OWNER, **changes):
        before, options = self.get(), {"X_Auth_Token": user, **NEWEST}
        said = self.world.api.refused(status, f"PATCH {self.path}", changes, **options)
        assert self.get() == before
        return said

    def advice(self, kind):
        self.converge()
        (found,) = (each for each in self.get()["conditions"] if each["type"] == kind)
        assert not found["status"], found
        return found["message"]

    def recovers(self):
        self.converge()
        self.join_newest()
        self.converge()
        assert self.reasons() == {"READY"}

    def why_not_deleted(self):
        return self.world.api.refused(409, f"DELETE {self.path}")

    def is_deleted(self):
        self.world.api.ok(f"DELETE {self.path}")
        self.converge(6)
        return self.world.api(f"GET {self.path}").status_int == 404


@pytest.fixture
def pool(stage):
    return Pool(stage)


def add_key(world, user, name):
    key = {"name": name, "public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43}
    world.services.client("nova", "compute", "2.88", user).post(
        "/os-keypairs", json={"keypair": key}
    )


def test_a_pool_counts_the_hosts_that_it_has_and_those_that_are_ready(pool):
    def counts():
        return [pool.get()[each] for each in ("size", "host_count", "ready_count")]

    pool.set(size=2)
    assert counts() == [2, 1, 1]
    pool.converge()
    assert counts() == [2, 2, 1]
    pool.join_newest()
    assert counts() == [2, 2, 2]
    assert "host_count" not in pool.world.api.ok(f"GET {pool.path}")


def test_a_pools_parent_installs_the_current_package_and_allows_upgrades(pool, tmp_path, request):
    request.addfinalizer(lambda: pool.world.conf.clear_override("package_dir", "join"))
    pool.world.conf.set_override("package_dir", str(tmp_path), "join")
    package = packages.Package("1.0", "x86_64", "nova-nested-agent-1.0.tar.gz", "a" * 64, 1)
    build.publish([package], tmp_path)

    pool.set(size=2)
    pool.converge()

    nova = pool.world.services.client("nova", "compute", "2.88")
    listed = nova.get("/servers/detail?all_tenants=1").json()["servers"]
    script = base64.b64decode(listed[0]["OS-EXT-SRV-ATTR:user_data"]).decode()
    assert package.sha256 in script and script.endswith("/agent --allow-upgrades\n")


def test_any_subset_of_size_and_bounds_is_honoured_or_refused(pool):
    assert "needs both" in pool.refuses(max_size=4)
    assert pool.set(min_size=2, max_size=4)["size"] == 2
    assert "from 2 to 4 hosts, so its size cannot be 5" in pool.refuses(size=5)
    assert "cannot be 1" in pool.refuses(size=1, max_size=3)
    assert "would be 5, which is above its maximum, 4" in pool.refuses(min_size=5)
    assert "needs both" in pool.refuses(min_size=None)
    assert pool.set(size=5, max_size=5)["size"] == 5
    assert pool.set(max_size=3)["size"] == 3
    assert pool.set(size=0, min_size=None, max_size=None)["size"] == 0
    released = {"size": 9, "min_size": 1, "max_size": 2}
    assert pool.world.api.ok(f"PATCH {pool.path}", released)["size"] == 2


def test_a_change_keeps_what_was_written_while_it_waited_for_keystone(pool, monkeypatch):
    def create_trust(*_):
        pool.world.database.run(pools.update, pool.record.id, size=3)
        return "new"

    monkeypatch.setattr(keystone, "create_trust", create_trust)

    assert pool.set(renew_trust=True)["size"] == 3


def test_following_its_use_does_not_undo_what_the_owner_sets_meanwhile(pool, monkeypatch):
    pool.set(min_size=1, max_size=3)
    pool.converge()

    def scaled_size(*_):
        pool.set(min_size=None, max_size=None)
        return 2

    monkeypatch.setattr("nova_nested.controller.pools.pool_plan.scaled_size", scaled_size)
    pool.world.clock.skipped += pool.world.conf.pool.scale_interval
    pool.converge(1)

    assert (pool.get()["max_size"], pool.get()["size"]) == (None, 1)


def test_a_pool_has_only_a_key_pair_of_the_user_who_boots_its_hosts(pool):
    add_key(pool.world, samples.OWNER, "mine")
    add_key(pool.world, COLLEAGUE, "theirs")
    pool.set(key_name="mine")

    said = pool.refuses(user=COLLEAGUE, renew_trust=True)
    assert "You have no key pair named mine" in said and "one of your own, or none" in said
    assert "have them booted as you" in pool.refuses(user=COLLEAGUE, key_name="theirs")
    assert list(pool.world.services.keystone.trusts.values()) == [samples.OWNER]

    assert pool.set(COLLEAGUE, heal=False)["key_name"] == "mine"
    assert pool.set(COLLEAGUE, renew_trust=True, key_name="theirs")["key_name"] == "theirs"
    pool.set(renew_trust=True, key_name=None, size=2)
    pool.recovers()


def test_each_refusal_of_a_new_pool_has_a_remedy(pool, monkeypatch):
    world, api = pool.world, pool.world.api
    body = {"zone_id": world.zone["id"], "name": "pool", "flavor_id": "large", "key_name": "k"}
    body |= {"image_id": pool.record.image_id, "network_id": fakes.NETWORK, "size": 0}
    body |= {"availability_zone": world.zone["availability_zone"], "min_size": 1, "max_size": 2}
    quota, options = f"PATCH /v1/quotas/{samples.OWNER}", {"X_Auth_Token": samples.OWNER, **NEWEST}
    api.ok(quota, {"pools": 1}, roles="admin")

    def refused(status):
        return api.refused(status, "POST /v1/pools", body, **options)

    def deny(*_):
        raise rest.Forbidden

    assert "Choose another availability zone, or none" in refused(400)
    body["availability_zone"] = None
    assert "Give a size in that range" in refused(400)
    body["size"] = 1
    assert "no key pair named k" in refused(400)
    add_key(world, samples.OWNER, "k")
    with monkeypatch.context() as patch:
        patch.setattr(keystone, "create_trust", deny)
        assert "as a user who has them" in refused(403)
    assert "raise the quota 'pools'" in refused(403)
    api.ok(quota, {"pools": 2}, roles="admin")
    assert "Choose another name" in refused(409)
    assert api.ok("POST /v1/pools", body | {"name": "second"}, **options)["key_name"] == "k"


def test_a_pool_with_servers_is_deleted_by_the_steps_that_its_refusal_gives(pool, monkeypatch):
    monkeypatch.setattr(plan, "SETTLING_TIME", datetime.timedelta())
    monkeypatch.setattr(drain_plan, "_RETRY", datetime.timedelta())
    pool.set(min_size=1, max_size=2)
    said = pool.why_not_deleted()
    assert "add a host outside the pool" in said and "remove the pool's bounds" in said

    pool.set(size=0, min_size=None, max_size=None)
    assert pool.show(pool.host)["name"] in pool.advice("AtSize")
    assert "add a host outside the pool" in pool.why_not_deleted()
    assert "size to 0" not in pool.why_not_deleted()
    other = pool.world.host()
    pool.converge(5)

    assert pool.world.host_of(pool.child) is other
    assert pool.is_deleted()


def test_a_pool_whose_host_is_lost_is_not_told_to_drain_it(pool, monkeypatch):
    monkeypatch.setattr(plan, "SETTLING_TIME", datetime.timedelta())
    pool.set(heal=False)
    pool.world.lose(pool.host)

    assert pool.show(pool.host)["name"] in pool.advice("AtSize")
    said = pool.why_not_deleted()
    assert "is not connected" in said and "reclaim it by force" in said and "size" not in said

    pool.world.api.ok(f"DELETE /v1/hosts/{pool.host.id}?force=true")
    pool.converge(5)
    assert pool.is_deleted()


def test_a_pool_that_is_being_deleted_takes_no_change(pool):
    pool.world.owner.delete(f"/servers/{pool.child}")
    pool.world.run()
    pool.world.api.ok(f"DELETE {pool.path}")

    assert "is being deleted" in pool.refuses(409, size=2)


def test_a_host_that_is_not_ready_is_named_with_its_own_remedy(pool):
    host = f"PATCH /v1/hosts/{pool.host.id}"
    pool.world.api.ok(host, {"disabled": True})

    said = pool.advice("AtSize")

    assert f"Host {pool.show(pool.host)['name']} is DISABLED" in said and "nable" in said
    pool.world.api.ok(host, {"disabled": False})
    pool.converge()
    assert pool.reasons() == {"READY"}


def test_healing_goes_on_once_the_gateway_or_most_hosts_are_back(pool):
    keeper, others = pool.world.worker.lease_keeper, [pool.witness(), pool.witness()]
    gateways = dict(keeper.gateways)
    keeper.gateways.clear()
    keeper.lease.renew()
    assert "brought the gateway back" in pool.advice("CanHeal")
    keeper.gateways.update(gateways)
    keeper.lease.renew()

    for each in others:
        each.kill_agent()
    assert "once at least half of them are connected" in pool.advice("CanHeal")
    others[0].start_agent()
    pool.wait()

    assert pool.reasons() == {"READY"}


def test_a_pool_at_the_quota_of_hosts_boots_once_that_is_raised(pool):
    quota = f"PATCH /v1/quotas/{samples.OWNER}"
    pool.world.api.ok(quota, {"hosts": 3}, roles="admin")
    pool.set(size=2)

    said = pool.advice("CanBoot")

    assert "quota of 3 hosts" in said and "ask the operator to raise" in said
    pool.world.api.ok(quota, {"hosts": 4}, roles="admin")
    pool.world.database.run(pools.update, pool.record.id, retry_at=records.now())
    pool.converge()
    assert "Another try is under way" in pool.advice("CanBoot")
    pool.recovers()


def test_a_pool_whose_trust_is_revoked_boots_with_a_new_one(pool):
    pool.world.services.keystone.trusts.clear()
    pool.set(size=2)

    said = pool.advice("CanBoot")

    assert "Boot hosts as me" in said and "pool set --renew-trust pool'" in said
    pool.set(renew_trust=True)
    pool.recovers()


def test_a_setting_that_nova_refuses_or_cannot_place_is_changed(pool):
    huge = {"id": "huge", "name": "huge", "vcpus": 9999, "ram": 64, "disk": 1}
    pool.world.admin.post("/flavors", json={"flavor": huge})

    pool.set(flavor_id="absent")
    assert "Change that setting of the pool" in pool.advice("CanBoot")
    pool.set(flavor_id="huge")
    assert "another flavor, image or availability zone" in pool.advice("CanBoot")

    pool.set(flavor_id="large", size=2)
    pool.recovers()


@pytest.mark.parametrize(
    ("trouble", "advice"),
    [
        ("slow", "an image that runs user data, and a network that reaches the cloud's gateway"),
        ("fails", "No agent. Give the pool another image or network"),
        ("deleted", "was deleted before it joined"),
    ],
)
def test_a_parent_that_does_not_join_is_explained(pool, monkeypatch, trouble, advice):
    world = pool.world
    pool.set(size=2)
    pool.converge()
    (new,) = (each for each in pool.hosts() if each["id"] != pool.host.id)
    with monkeypatch.context() as patch:
        if trouble == "slow":
            long_ago = records.now() - datetime.timedelta(days=1)
            world.database.run(hosts.update, new["id"], created_at=long_ago)
        elif trouble == "fails":
            patch.setattr(
                servers, "console_tail", lambda *_: "nova-nested: the join failed: No agent."
            )
            patch.setattr(
                "nova_nested.controller.pools.booting._CONSOLE_INTERVAL", datetime.timedelta()
            )
        else:
            world.owner.delete(f"/servers/{new['parent_id']}")

        assert advice in pool.advice("CanBoot")

    pool.set(image_id=pool.record.image_id)
    pool.recovers()


def test_a_parent_that_would_be_too_deep_is_booted_once_that_is_allowed(pool):
    conf = pool.world.conf
    conf.set_override("max_depth", 1, "api")
    try:
        pool.set(size=2)
        said = pool.advice("CanBoot")
    finally:
        conf.clear_override("max_depth", "api")

    assert "availability zone of a lower layer" in said and "max_depth" in said
    pool.set(size=2)
    pool.recovers()
