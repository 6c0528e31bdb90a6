import json
import sqlite3
import textwrap

import pytest

from nova_nested.lab import layout, machines
from tests.functional import proxies
from tests.functional.harness import unique


@pytest.fixture
def invited(make, zone):
    host = make.host(zone)
    make.adopt_host(host, "host-2")
    return host


def test_a_token_pasted_with_spaces_and_line_breaks_works_once(cloud, invited):
    lines = textwrap.wrap(invited.join_token, 30, break_on_hyphens=False)

    assert "Joined as host" in cloud.agent(
        "host-2", "join", f" {lines[0]}\r\n {lines[1]}", *lines[2:]
    )
    assert cloud.host_with(invited, "READY").runtimes == ["container", "vm"]
    assert "Already joined" in cloud.agent("host-2", "join", "-", feed=invited.join_token)
    refused = cloud.agent("host-3", "join", invited.join_token, ok=False)
    assert "has already been used. Get a new one with 'openstack nested host token issue" in refused
    assert cloud.agent_status("host-3")["host"] == "not joined"


@pytest.mark.slow
def test_a_mistyped_an_expired_and_a_replaced_token_each_say_so(cloud, invited):
    token = invited.join_token
    typo = token[:50] + ("A" if token[50] != "A" else "B") + token[51:]
    assert "mistyped or cut short. Copy it again" in cloud.agent("host-2", "join", typo, ok=False)

    with sqlite3.connect(cloud.lab.data / "nova-nested.sqlite", timeout=30) as database:
        database.execute(
            "UPDATE join_tokens SET expires_at = '2020-01-01 00:00:00' WHERE host_id = ?",
            [invited.id],
        )
    assert "has expired. Get a new one" in cloud.agent("host-2", "join", token, ok=False)
    assert cloud.host_with(invited, reason="TokenExpired").status == "PENDING"

    fresh = cloud.openstack(
        "owner", "nested", "host", "token", "issue", invited.name, "-f", "value", "-c", "join_token"
    )
    assert "a newer one has replaced it" in cloud.agent("host-2", "join", token, ok=False)
    cloud.agent("host-2", "join", fresh)
    cloud.host_with(invited, "READY")


@pytest.mark.slow
def test_an_unreachable_gateway_or_a_missing_runtime_does_not_use_up_the_token(cloud, invited):
    with cloud.stopped("nested-gateway"):
        refused = cloud.agent("host-2", "join", invited.join_token, ok=False)
    assert f"Cannot reach the gateway at wss://{layout.GATEWAY_ADDRESS}" in refused
    assert "run the same command again" in refused

    hide = (
        "for each in crun runc qemu-system-x86_64; do mount --bind /dev/null $(which $each); done"
    )
    join = f'{hide}; nova-nested-agent join "$0"'
    refused = cloud.on(
        "host-2", "unshare", "--mount", "sh", "-c", join, invited.join_token, ok=False
    )
    assert "can run no server, so the token was not used" in refused
    assert "crun is missing. Install the package crun." in refused

    cloud.agent("host-2", "join", invited.join_token)
    cloud.host_with(invited, "READY")


@pytest.mark.slow
def test_a_join_whose_answer_was_lost_can_be_repeated_and_makes_one_host(cloud, zone, invited):
    lose_the_answer = """if True:
        import sys
        from nova_nested.agent.cli import main
        from nova_nested.protocol import wire
        wire.JOIN_ANSWERS.read = lambda frame: sys.exit("the answer was lost")
        main.main()
    """
    lost = cloud.on("host-2", "python", "-c", lose_the_answer, "join", invited.join_token, ok=False)
    assert "the answer was lost" in lost
    cloud.host_with(invited, reason="Joined")
    assert "already been used" in cloud.agent("host-3", "join", invited.join_token, ok=False)

    cloud.agent("host-2", "join", invited.join_token)

    cloud.host_with(invited, "READY")
    services = [each for each in cloud.contents()["services"] if "nested" in each]
    assert services == [invited.compute_host]


@pytest.mark.slow
def test_a_machine_is_one_host_at_a_time(cloud, make, zone):
    make.host(zone, "host-2")
    second = make.host(zone)

    refused = cloud.agent("host-2", "join", second.join_token, ok=False)

    assert "This machine is already the host" in refused
    assert cloud.host_with(second, reason="AwaitingJoin").status == "PENDING"


@pytest.mark.slow
def test_duplicate_names_are_refused_with_the_remedy(cloud, zone, invited):
    refused = cloud.openstack("owner", "nested", "zone", "create", zone.name, ok=False)
    assert f"A zone named {zone.name}" in refused
    assert "Choose another name" in refused

    delegate = ("nested", "host", "delegate", zone.name, "--external", invited.name)
    refused = cloud.openstack("owner", *delegate, ok=False)
    assert f"already has a host named {invited.name}. Choose another name" in refused


@pytest.mark.slow
@pytest.mark.in_ci("socks5h")
@pytest.mark.parametrize("scheme", ["socks5h", "http"])
def test_the_agent_works_through_a_proxy(cloud, make, zone, invited, scheme):
    proxy = proxies.start(make)
    setting = f"https_proxy={scheme}://{proxy.address}"

    with cloud.agent_down("host-2"):
        cloud.on("host-2", "env", setting, "nova-nested-agent", "join", invited.join_token)
        cloud.host_with(invited, "READY")
        make.delete_server(make.running(zone, networks="none"))
        cloud.kill_agent("host-2")

    # Two to join, the link, and the image's stream.
    assert len(proxy.asked) == 4


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http://", "socks5h://", ""])
def test_a_dead_proxy_is_named_without_its_password(cloud, invited, scheme):
    setting = f"https_proxy={scheme}me:secret@{layout.GATEWAY_ADDRESS}:9"
    join = ("nova-nested-agent", "join", invited.join_token)

    refused = cloud.on("host-2", "env", setting, *join, ok=False)

    assert f"The proxy {scheme or 'http://'}{layout.GATEWAY_ADDRESS}:9 does not lead" in refused
    assert "secret" not in refused and "Traceback" not in refused


@pytest.mark.slow
def test_delegating_over_ssh_joins_in_one_step(cloud, make, zone):
    options = (
        f"IdentityFile={make.sshd('host-2')}",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
    )
    name = unique("it's a host")

    shown = cloud.openstack(
        *(
            "owner",
            "nested",
            "host",
            "delegate",
            zone.name,
            "--external",
            name,
            "--wait",
            "-f",
            "json",
        ),
        *("--ssh", f"root@{machines.address('host-2')}", *(f"--ssh-option={o}" for o in options)),
    )

    make.adopt_host(cloud.owner.nested_compute.find_host(name), "host-2")
    assert json.loads(shown)["status"] == "READY"
    assert "nn1_" not in shown


@pytest.mark.slow
def test_a_token_that_is_used_on_the_wrong_machine_shows_and_can_be_taken_back(cloud, make):
    zone, ours = make.zone(), cloud.owner.nested_compute
    host = make.host(zone, "host-3")
    server = make.running(zone, script="echo kept >/data; echo written")
    cloud.console_with(server, "written")
    make.cleanup.callback(cloud.agent, "host-4", "leave", "--force")

    cloud.agent("host-4", "join", ours.issue_token(host).join_token)
    cloud.host_with(host, "ERROR", "ServersMissing")
    cloud.settled(server, "ERROR")

    cloud.agent("host-3", "join", ours.issue_token(host).join_token)
    cloud.host_with(host, "READY")
    cloud.settled(server, "ACTIVE")
    assert cloud.in_guest(server, "cat /data") == "kept\n"
