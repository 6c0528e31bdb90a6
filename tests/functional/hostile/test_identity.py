import json
import shutil
import time

import msgspec
import pytest
from cryptography.hazmat.primitives import serialization

from nova_nested.common import pki
from nova_nested.protocol import messages, wire
from tests.functional.harness import until
from tests.functional.hostile.rogue import run, stall


def identity_file(cloud, machine="host-1"):
    return cloud.lab.machine(machine) / "state" / "identity.json"


def credentials(cloud):
    return json.loads(identity_file(cloud).read_text())["credentials"]


def age_certificate(cloud, seconds_left):
    folder = cloud.lab.data / "pki"
    trust = pki.Trust.load(folder / "ca.crt", folder / "ca.key")
    who = json.loads(identity_file(cloud).read_text())
    key = serialization.load_pem_private_key(who["key"].encode(), None).public_key()
    who["credentials"] = msgspec.to_builtins(trust.credentials(who["host_id"], key, seconds_left))
    identity_file(cloud).write_text(json.dumps(who))


@pytest.mark.guard(
    "compute",
    "nova_nested.compute.worker.certificates:CertificateRenewer.renew_if_due=lambda *_: 0",
)
@pytest.mark.slow
def test_a_certificate_near_its_end_is_renewed_over_the_link(cloud, host):
    with cloud.agent_down("host-1"):
        age_certificate(cloud, 600)

    until(lambda: credentials(cloud)["expires_at"] > time.time() + 86400, 20)
    assert credentials(cloud)["expires_at"] < time.time() + 8 * 86400


@pytest.mark.slow
def test_a_host_that_was_off_past_its_expiry_rejoins_and_keeps_its_children(
    cloud, make, zone, host
):
    server = make.running(zone)
    with cloud.agent_down("host-1"):
        age_certificate(cloud, -60)
    until(lambda: "the certificate has expired" in cloud.agent_status("host-1")["agent"])
    assert "Already joined" in cloud.agent("host-1", "join", host.join_token)
    cloud.host_with(host, "UNAVAILABLE")

    cloud.agent("host-1", "join", cloud.owner.nested_compute.issue_token(host).join_token)

    cloud.host_with(host, "READY")
    assert cloud.console(server).count("is up") == 1
    assert cloud.server(server).status == "ACTIVE"


@pytest.mark.guard("compute", "nova_nested.sandbox.authentication:refusal=lambda *_: None")
def test_reclaiming_cuts_even_a_stalling_host_and_refuses_its_certificate(cloud, rogue):
    rogue.tricks = dict.fromkeys((messages.Describe, messages.Release), stall)
    asked = len(rogue.asked(messages.Describe))
    rogue.announce_change()
    until(lambda: len(rogue.asked(messages.Describe)) > asked)

    # With the controller stopped, the host's record and its service are still there.
    with cloud.stopped("nested-controller"):
        cloud.owner.nested_compute.reclaim_host(rogue.host)

        assert rogue.closed_with() == wire.Close.NOT_DELEGATED
        rogue.requests.clear()
        rogue.connect()
        assert rogue.closed_with() == wire.Close.NOT_DELEGATED
        assert rogue.requests == []


@pytest.mark.guard("compute", "nova_nested.sandbox.authentication:refusal=lambda *_: None")
def test_joining_with_a_new_token_cuts_off_the_old_key(cloud, rogue):
    fresh = type(rogue)(cloud, cloud.owner.nested_compute.issue_token(rogue.host))

    run(fresh.join())

    assert rogue.closed_with() == wire.Close.NOT_DELEGATED


@pytest.mark.guard(
    "compute", "nova_nested.compute.worker.listener:_refuse_clone=lambda *_: asyncio.sleep(0)"
)
@pytest.mark.slow
def test_a_cloned_disk_is_noticed_and_shown_and_the_first_machine_stays(cloud, make, zone, host):
    server = make.running(zone)
    make.cleanup.callback(cloud.agent, "host-2", "leave", "--force")

    shutil.copy(identity_file(cloud), identity_file(cloud, "host-2"))

    shown = cloud.host_with(host, "ERROR", "Cloned", seconds=20)
    assert "Two machines have this host's key" in shown.conditions[-1]["message"]
    assert "another machine is connected as this host" in cloud.agent_status("host-2")["agent"]
    assert "is up" in cloud.console(server)

    cloud.agent("host-1", "join", cloud.owner.nested_compute.issue_token(host).join_token)
    cloud.host_with(host, "READY")


@pytest.mark.slow
def test_the_authority_is_rotated_without_any_host_joining_again(
    cloud, make, zone, host, make_rogue
):
    def manage(*words, **options):
        conf = ("--config-file", cloud.lab.etc / "nova-nested.conf")
        return cloud.run("exec", "--", "nova-nested-manage", *conf, "pki", *words, **options)

    def restart():
        for name in ("nested-gateway", "nested-compute"):
            cloud.run("restart", "--kill", name)

    absent, before = make_rogue(connect=False), json.loads(identity_file(cloud).read_text())
    manage("rotate")
    restart()
    until(lambda: credentials(cloud)["authorities"].count("BEGIN") == 2)
    until(lambda: host.id not in manage("retire", ok=False))
    assert absent.host.id in manage("retire", ok=False)

    manage("retire", "--force")
    manage("gateway", cloud.lab.data / "pki" / "gateway.pem")
    restart()

    until(lambda: credentials(cloud)["authorities"].count("BEGIN") == 1)
    cloud.host_with(host, "READY")
    assert credentials(cloud)["authorities"] != before["credentials"]["authorities"]
    assert json.loads(identity_file(cloud).read_text())["key"] == before["key"]
    absent.credentials = msgspec.structs.replace(
        absent.credentials, authorities=credentials(cloud)["authorities"]
    )
    with pytest.raises(Exception, match=r"valid HTTP response|UNKNOWN_CA"):
        absent.connect()
    make.running(zone)
