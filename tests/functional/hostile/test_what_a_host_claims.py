import base64
import re
import ssl

import msgspec
import pytest
from websockets.exceptions import InvalidMessage, InvalidStatus

from nova_nested.agent.link import identity
from nova_nested.common import names, pki
from nova_nested.protocol import messages, wire
from tests.functional.harness import until
from tests.functional.hostile.rogue import run

HUGE = messages.Size(2**31 - 1, 2**31 - 1, 2**31 - 1)


def total(cloud, rogue, kind):
    found = cloud.placement(f"/resource_providers/{rogue.host.id}/inventories")["inventories"]
    return found.get(kind, {}).get("total")


@pytest.mark.guard(
    "compute",
    "nova_nested.compute.moves.leftovers:Cleaner._settle="
    "lambda self, context, server_id, *_: self._host.guests.destroy(server_id)",
)
@pytest.mark.slow
def test_reporting_another_hosts_servers_does_nothing_to_them(cloud, make, make_rogue, rogue):
    neighbour = make_rogue()
    living, deleted = make.running(neighbour.zone), make.running(neighbour.zone)
    make.delete_server(deleted)

    rogue.servers = {living.id: messages.Power.STOPPED, deleted.id: messages.Power.RUNNING}
    rogue.disconnect()
    cloud.host_with(rogue.host, "UNAVAILABLE")
    rogue.connect()
    cloud.host_with(rogue.host, "READY")

    assert [s.id for s in (living, deleted) if s.id.encode() in rogue.received] == []
    assert (cloud.server(living).status, cloud.server(living).power_state) == ("ACTIVE", 1)
    assert [each.action for each in cloud.admin.compute.server_actions(living)] == ["create"]


@pytest.mark.guard("compute", "nova_nested.db.tokens:hmac.compare_digest=lambda *_: True")
def test_a_token_joins_only_as_the_host_that_it_was_issued_for(make, make_rogue):
    rogue = make_rogue(connect=False)
    victim = make.host(rogue.zone)

    rogue.invitation = msgspec.structs.replace(rogue.invitation, host_id=victim.id)

    assert run(rogue.join()) == messages.JoinRefused(messages.JoinProblem.UNKNOWN)


@pytest.mark.guard(
    "gateway",
    "nova_nested.gateway.peer:Peer.certificate=property(lambda self: __import__('base64')"
    ".b64decode(self.request.headers.get('Client-Certificate', '')) "
    "or self.transport.get_extra_info('ssl_object').getpeercert(True))",
    "nova_nested.gateway.peer:Peer.identity=1",
)
def test_another_hosts_certificate_is_of_no_use_without_its_key(cloud, make_rogue):
    victim, rogue = make_rogue(connect=False), make_rogue(connect=False)
    der = ssl.PEM_cert_to_DER_cert(victim.credentials.certificate)
    claim = {"additional_headers": {wire.CERTIFICATE_HEADER: base64.b64encode(der).decode()}}
    authorities = rogue.credentials.authorities
    forged_key = pki.new_key()
    forged = pki.Authority.create().certify_host(victim.host.id, forged_key.public_key(), 60)

    with pytest.raises(InvalidStatus, match="401"):
        run(rogue.dial(wire.LINK_PATH, identity.tls_context(authorities), **claim))
    with pytest.raises((OSError, InvalidMessage)):
        own = pki.key_pem(forged_key) + pki.certificate_pem(forged)
        run(rogue.dial(wire.LINK_PATH, identity.tls_context(authorities, own)))
    rogue.gateway = run(rogue.dial(wire.LINK_PATH, **claim))

    assert isinstance(rogue.read(run(rogue.gateway.recv())).request, messages.Describe)
    victim.connect()
    assert cloud.host_with(victim.host, "READY", "InGoodStanding")


@pytest.mark.guard("compute", "nova_nested.sandbox.claims:_capped=lambda size, limit: size")
@pytest.mark.slow
def test_a_host_is_no_larger_than_its_parent(cloud, make, make_rogue):
    rogue = make_rogue(parent_id=make.running(flavor="small").id)

    assert rogue.size.memory_mb > total(cloud, rogue, "MEMORY_MB") == 768


@pytest.mark.guard("compute", "nova_nested.sandbox.claims:room=lambda *_: Size(9999, 10**6, 9999)")
@pytest.mark.slow
def test_a_zones_hosts_together_stay_within_its_quota(cloud, make, make_rogue):
    quota = ("admin", "nested", "quota", "set", "owner", "--zone-vcpus")
    cloud.openstack(*quota, "400")
    make.cleanup.callback(cloud.openstack, *quota, "default")
    first = make_rogue()
    second = make_rogue(first.zone, connect=False)

    second.size = HUGE
    second.connect()
    cloud.host_with(second.host, "READY")

    offered = [cloud.host(each.host).capacity["vcpus"] for each in (first, second)]
    assert (offered, total(cloud, second, "VCPU")) == ([256, 144], 144)


@pytest.mark.guard(
    "compute",
    "nova_nested.sandbox.claims:traits=lambda host: frozenset({names.HOST_TRAIT, *host.runtimes})",
    "nova_nested.sandbox.claims:facts=lambda report, room: records.Facts(agent_version='1', "
    "architecture='x86_64', size=report.size, runtimes=report.runtimes, kvm=False)",
    "nova_nested.common.workloads:HYPERVISORS="
    "__import__('collections').defaultdict(tuple, HYPERVISORS)",
)
def test_a_host_chooses_neither_its_traits_nor_its_name(cloud, make_rogue):
    rogue = make_rogue(connect=False)

    rogue.runtimes = ("container", "HW_CPU_X86_SGX", "CUSTOM_TRUSTED")
    rogue.connect()
    cloud.host_with(rogue.host, "READY", seconds=20)

    provider = f"/resource_providers/{rogue.host.id}"
    traits = set(cloud.placement(f"{provider}/traits")["traits"])
    assert not traits & {"HW_CPU_X86_SGX", "CUSTOM_TRUSTED"}
    assert names.RUNTIME_TRAITS["container"] in traits
    assert cloud.placement(provider)["name"] == f"nested-{rogue.host.id}"


@pytest.mark.guard("compute", "nova_nested.sandbox.text:clean=lambda text, limit=0: str(text)")
@pytest.mark.slow
def test_a_hosts_words_reach_faults_logs_and_tables_as_plain_text(cloud, make, rogue):
    words = "\x1b]0;owned\x07<script>go()</script>%(password)s\r\n2030-01-01 ERROR forged\u202e"

    async def fail(request):
        return messages.Failure(messages.Cause.HOST, words)

    rogue.tricks[messages.CreateServer] = fail
    server = make.server(rogue.zone)
    run(rogue.gateway.send(msgspec.msgpack.encode({"type": "Changed", words[:30]: 1})))
    rogue.closed_with()

    log = cloud.lab.log("nested-compute")
    shown = cloud.openstack("admin", "server", "show", server.id)
    assert "go()" in server.fault["message"]
    for text in (server.fault["message"], shown):
        assert not re.search("[\x1b\x07\u202e]|<script", text)
    until(lambda: f"{rogue.host.id} broke the protocol" in log.read_text())
    assert not re.search("[\x1b\x07\u202e]|<script|\n2030-01-01", log.read_text())
