"""Each refusal about a host, a zone or a quota is met, and overcome by doing what it says."""

import inspect
import re
import types

import pytest
from msgspec.structs import replace

from nova_nested.api import errors
from nova_nested.api.handlers import host as host_handlers
from nova_nested.api.handlers import quota as quota_handlers
from nova_nested.api.handlers import zone as zone_handlers
from nova_nested.api.refusals import Refusal
from nova_nested.common import server_lists
from nova_nested.db import hosts, tables
from nova_nested.protocol.hardware import Hypervisor
from tests.inprocess import upgrading, users
from tests.inprocess.users import ADMIN, NEW
from tests.unit import fake_api, samples

# By function: the refusals that it meets. The name of a quota stands for its refusal.
CASES = {}


def case(*refusals):
    return lambda function: CASES.setdefault(function, set(refusals))


class Asker(users.User):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.met = set()

    def meets(self, refusal, line, body=None, **options):
        """Return a function that asks again, with any changes to the body, and must succeed."""
        (error,) = self.world.api(line, body, **NEW | options).json["errors"]
        if isinstance(refusal, Refusal):
            pattern = re.sub(r"\\{\w+\\}", ".+", re.escape(refusal.detail))
            assert re.fullmatch(pattern, error["detail"]), error
        else:
            assert f"raise the quota '{refusal}'" in error["detail"]
        self.met.add(refusal)
        self.detail = error["detail"]
        return lambda **changes: self.call(line, body and body | changes, **options)

    def delegating(self, refusal, **fields):
        return self.meets(refusal, "POST /v1/hosts", {"zone_id": self.world.zone["id"], **fields})

    def reclaiming(self, refusal, host, force=False):
        return self.meets(refusal, f"DELETE /v1/hosts/{host.id}?force={force}")


@case(Refusal.NeedsMicroversion, Refusal.NoMachine, Refusal.HostNameTaken, Refusal.ZoneNameTaken)
def mistakes_in_a_request(user, world):
    line, body = f"PATCH /v1/hosts/{world.second.id}", {"wanted_attachment": "tunnel"}
    user.meets(Refusal.NeedsMicroversion, line, body, OpenStack_API_Version="nested-compute 1.0")
    user.call(line, body, OpenStack_API_Version=f"nested-compute {user.detail[-4:-1]}")
    user.delegating(Refusal.NoMachine)(name="web")
    user.delegating(Refusal.HostNameTaken, name="web")(name="db")
    user.meets(Refusal.HostNameTaken, line, {"name": "web"})(name="mail")
    user.meets(Refusal.ZoneNameTaken, "POST /v1/zones", {"name": "edge"})(name="other")


@case("zones", "hosts", "tokens", Refusal.ZoneDeleting)
def quotas(user, world):
    spare = user.call("POST /v1/zones", {"name": "spare"})
    # The scene's machines have joined without using their tokens.
    world.database.run(lambda connection: connection.execute(tables.join_tokens.delete()))
    user.set_quota(zones=2, hosts=2, tokens=0)
    again = user.meets("zones", "POST /v1/zones", {"name": "third"})
    user.call(f"DELETE /v1/zones/{spare['id']}")
    elsewhere = user.delegating(Refusal.ZoneDeleting, zone_id=spare["id"], name="a")
    user.until_gone(spare)
    again()

    user.delegating("hosts", name="a")
    user.reclaim(world.second)
    user.until_gone(world.second)
    user.delegating("tokens", name="a")
    assert "Join or reclaim" not in user.detail
    user.set_quota(hosts=9, tokens=1)
    waiting = user.delegate()
    user.delegating("tokens", name="a")
    user.join(waiting)
    made = types.SimpleNamespace(id=elsewhere(zone_id=world.zone["id"])["id"])
    again = user.delegating("tokens", name="b")
    user.reclaim(made)
    user.until_gone(made)
    again()


@case(Refusal.ParentNotFound, Refusal.ParentNotReady, Refusal.ParentTooDeep)
def unfit_parents(user, world):
    user.delegating(Refusal.ParentNotFound, parent_id=samples.an_id(9))(parent_id=world.server())
    world.act(world.resident, "pause")
    again = user.delegating(Refusal.ParentNotReady, parent_id=world.resident)
    world.act(world.resident, "unpause")
    again()
    child = world.server(on=user.on_parent())
    world.conf.set_override("max_depth", 1, "api")
    try:
        again = user.delegating(Refusal.ParentTooDeep, parent_id=child)
        # Every server here is on a delegated host, so one of the cloud's own is made up.
        (lower := fake_api.FakeNova()).add(10)
        user.patch.setattr(world.cloud, "nova", lower)
        again(parent_id=samples.an_id(10))
    finally:
        world.conf.clear_override("max_depth", "api")


@case(
    *(Refusal.AlreadyDelegated, Refusal.StillDelegated),
    *(Refusal.TokenWhileReclaiming, Refusal.EmptyingReclaimed),
)
def a_server_that_is_a_host_already(user, world):
    host = user.on_parent()
    again = user.delegating(Refusal.AlreadyDelegated, parent_id=host.parent)
    user.join_anew(host)
    user.reclaim(host)
    user.delegating(Refusal.StillDelegated, parent_id=host.parent)
    user.meets(Refusal.TokenWhileReclaiming, f"POST /v1/hosts/{host.id}/token")
    user.meets(Refusal.EmptyingReclaimed, f"POST /v1/hosts/{host.id}/drain")
    user.until_gone(host)
    again()


@case(Refusal.NotJoined, Refusal.KeyChanged, Refusal.KeyWithoutApproval)
def approvals(user, world):
    host = user.delegate()
    line = f"PATCH /v1/hosts/{host.id}"
    again = user.meets(Refusal.NotJoined, line, {"approved": True}, **ADMIN)
    user.join(host)
    seen = {"key_fingerprint": again()["key_fingerprint"]}
    user.meets(Refusal.KeyWithoutApproval, line, seen, **ADMIN)(approved=True)
    user.join_anew(user.machine(host.id, "another"))
    again = user.meets(Refusal.KeyChanged, line, seen | {"approved": True}, **ADMIN)
    assert again(key_fingerprint=user.find(host)["key_fingerprint"])["approved"]


@case(
    *(Refusal.AttachmentInUse, Refusal.EvacuatingConnected),
    *(Refusal.HasServers, Refusal.ServersLeaving),
)
def a_connected_host_with_servers(user, world):
    host, change = world.first, {"wanted_attachment": "tunnel"}
    rewire = user.meets(Refusal.AttachmentInUse, f"PATCH /v1/hosts/{host.id}", change)
    user.meets(Refusal.EvacuatingConnected, f"POST /v1/hosts/{host.id}/evacuate")
    user.reclaiming(Refusal.HasServers, host, force=True)
    user.drain(host)
    reclaim = user.reclaiming(Refusal.ServersLeaving, host)
    user.until_empty(host)
    rewire()
    reclaim()
    user.until_gone(host)


@case(Refusal.AttachmentOfLostHost, Refusal.LostHasServers, Refusal.ServersChanged)
def a_lost_host_that_is_evacuated(user, world):
    world.lose(host := world.first)
    path, change = f"/v1/hosts/{host.id}", {"wanted_attachment": "tunnel"}
    rewire = user.meets(Refusal.AttachmentOfLostHost, f"PATCH {path}", change)
    reclaim = user.reclaiming(Refusal.LostHasServers, host)
    line = f"POST {path}/evacuate?servers_digest="
    user.meets(Refusal.ServersChanged, line + server_lists.digest([]))
    listed = user.call(f"GET {path}/servers")["servers"]
    user.call(line + server_lists.digest(each["id"] for each in listed))
    user.until_empty(host)
    rewire()
    reclaim()
    user.until_gone(host)


@case(Refusal.LostHasServers)
def a_lost_host_that_is_brought_back(user, world):
    world.lose(host := world.first)
    reclaim = user.reclaiming(Refusal.LostHasServers, host)
    host.start_agent()
    user.drain(host)
    user.until_empty(host)
    reclaim()
    assert world.disks(world.resident) == [world.resident]


@case(Refusal.GoneHasServers, Refusal.TokenWithoutParent)
def a_host_whose_parent_is_gone(user, world):
    world.server(on=(host := user.on_parent()))
    user.lose_parent(host)
    user.meets(Refusal.TokenWithoutParent, f"POST /v1/hosts/{host.id}/token")
    user.reclaiming(Refusal.GoneHasServers, host)
    user.reclaim(host, force=True)
    user.until_gone(host)
    user.delegate(parent_id=world.resident)


@case(Refusal.ReclaimedHasServers, Refusal.DrainingReclaimed)
def a_server_that_holds_up_a_reclaim(user, world):
    user.reclaim_too_early(host := world.first, world.resident)
    user.wait()
    user.reclaiming(Refusal.ReclaimedHasServers, host)
    user.meets(Refusal.DrainingReclaimed, f"POST /v1/hosts/{host.id}/drain")
    user.reclaim(host, force=True)
    user.until_gone(host)


@case(Refusal.HasMove)
def a_host_with_the_disk_of_a_move(user, world):
    world.act(world.resident, "migrate")
    again = user.reclaiming(Refusal.HasMove, world.first)
    world.act(world.resident, "confirmResize")
    again()


@case(Refusal.LostHasMove)
def a_lost_host_with_the_disk_of_a_move(user, world):
    world.act(world.resident, "migrate")
    world.lose(world.first)
    user.reclaiming(Refusal.LostHasMove, world.first)
    user.reclaim(world.first, force=True)
    user.wait()
    world.settle()
    user.until_gone(world.first)


@case(Refusal.ZoneHasServers, Refusal.ZoneHasPools, Refusal.ZoneHasHosts)
def a_zone_that_is_in_use(user, world):
    path = f"/v1/zones/{world.zone['id']}"
    again = user.meets(Refusal.ZoneHasServers, f"PATCH {path}", {"prepaid": True}, **ADMIN)
    user.delete_server(world.resident)
    again()
    with user.patch.context() as patch:
        patch.setattr(world.cloud, "keystone", fake_api.FakeKeystone())
        patch.setattr(world.cloud, "user_id", "service", raising=False)
        wanted = {"name": "p", "zone_id": world.zone["id"], "size": 0, **fake_api.POOL}
        pool = user.call("POST /v1/pools", wanted)
    user.meets(Refusal.ZoneHasPools, f"DELETE {path}")
    user.call(f"DELETE /v1/pools/{pool['id']}")
    again = user.meets(Refusal.ZoneHasHosts, f"DELETE {path}")
    for each in world.machines:
        user.reclaim(each)
    again()
    user.until_gone(world.zone)


@case(Refusal.CpuModelLacking)
def a_cpu_model_that_a_host_lacks(user, world):
    qemu = Hypervisor((7, 2, 0), "cpu", ("cpu.Westmere",))
    facts = replace(samples.FACTS, runtimes=("vm",), hypervisor=qemu)
    world.database.run(hosts.update, world.first.id, facts=facts)
    line = f"PATCH /v1/zones/{world.zone['id']}"
    again = user.meets(Refusal.CpuModelLacking, line, {"cpu_model": "EPYC"})
    again(cpu_model=user.detail.split()[-1].rstrip("."))
    again(cpu_model=None)


@case(
    Refusal.NoPackages,
    Refusal.NoPackage,
    Refusal.UpgradeOfLostHost,
    Refusal.UpgradesNotAllowed,
    Refusal.AgentCannotUpgrade,
)
def an_upgrade(user, world):
    host, line = world.second, f"POST /v1/hosts/{world.second.id}/upgrade"
    packages = upgrading.Packages(world, user.patch)
    user.meets(Refusal.NoPackages, line)
    packages.build(architecture="s390x")
    user.meets(Refusal.NoPackage, line)
    packages.build()
    host.kill_agent()
    world.converge()
    user.meets(Refusal.UpgradeOfLostHost, line)
    host.start_agent()
    world.converge()
    again = user.meets(Refusal.UpgradesNotAllowed, line)
    world.database.run(hosts.update, host.id, facts=samples.FACTS)
    user.meets(Refusal.AgentCannotUpgrade, line)
    assert "on the machine: sh -c " in user.detail
    packages.install_on(host)
    assert again()["hosts"][0]["upgrade"]["state"] == "done"


@pytest.mark.parametrize("follow", CASES, ids=lambda each: each.__name__)
def test_a_refusal_is_overcome_by_following_its_remedy(stage, world, monkeypatch, follow):
    user = Asker(stage, world, monkeypatch)

    follow(user, world)

    assert user.met == CASES[follow]


def test_the_refusals_that_all_routes_share_are_overcome_too(world):
    api, quota = world.api, f"PATCH /v1/quotas/{samples.OWNER}"

    assert "Ask for a role that has it" in api.refused(403, quota, {"hosts": 5})
    api.ok(quota, {"hosts": 5}, **ADMIN)
    for kind in ("hosts", "zones"):
        assert f"List the {kind}" in api.refused(404, f"GET /v1/{kind}/{samples.an_id(9)}")
        api.ok(f"GET /v1/{kind}/{api.ok(f'GET /v1/{kind}')[kind][0]['id']}")


def test_every_refusal_has_a_case_and_the_handlers_make_no_others():
    assert {*Refusal, *errors.QUOTAS} - set().union(*CASES.values()) == {"pools"}
    for handlers in (host_handlers, zone_handlers, quota_handlers):
        assert "ApiError(" not in inspect.getsource(handlers)
