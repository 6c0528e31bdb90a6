"""What the dashboard and the commands say of members, pools, servers and room is true."""

import json
import re

import pytest

from tests.functional import harness, pools, volumes
from tests.functional.browser import POOLS, ZONES

pytestmark = pytest.mark.slow

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43


def open_tab(user, zone, title):
    user.open(f"{ZONES}{zone.id}/")
    user.tab(title)


def test_an_invitation_reaches_a_project_or_is_refused(cloud, make, zone, host, log_in):
    owner, other = log_in("owner"), log_in("other")
    project, nobody = cloud.other.current_project_id, "d" * 32
    add = ("owner", "nested", "zone", "add", "project", zone.name)
    assert "No project has the ID" in cloud.openstack(*add, nobody, ok=False)
    assert "Give its ID" in cloud.openstack(*add, "other", ok=False)

    owner.press("Invite Project", owner.row(zone.name))
    # The last is a domain's ID, for which Keystone answers as for a project.
    for wrong in ("other", nobody, project.upper(), "default"):
        owner.submit(stays=True, project=wrong)
        owner.sees(f"No project has the ID {wrong}.", owner.dialog)
    owner.submit(project=project, max_servers=1)
    owner.sees("Pending", owner.row(project))
    other.open(ZONES)
    other.sees(re.compile(r"\bowner\b"), other.row(zone.name))
    other.press("Reject", other.row(zone.name))
    other.submit()

    open_tab(owner, zone, "Members")
    owner.press("Invite Again", owner.row(project))
    owner.submit()
    other.open(ZONES)
    other.press("Accept", other.row(zone.name))
    other.submit()
    open_tab(owner, zone, "Members")
    owner.sees(re.compile(r"\bother\b"), owner.row("Accepted"))

    harness.until(lambda: f"nested:member:{project}" in cloud.zone_metadata(zone))
    other.open(f"{ZONES}{zone.id}/")
    other.sees("tiny: 1 more")
    make.running(zone, "other", networks="none")
    other.page.reload()
    assert not re.search(r"\d+ more", other.page.inner_text("#content_body"))

    cloud.openstack("other", "nested", "zone", "set", "--reject", zone.id)
    assert "pending" in cloud.openstack(*add, project, "--max-servers=2")


def test_a_pool_is_refused_what_it_cannot_honour(cloud, make, log_in):
    identity, name, ours = cloud.admin.identity, harness.unique("pool"), cloud.owner.nested_compute
    user = identity.create_user(name=name, domain_id="default", password="secret")
    make.cleanup.callback(identity.delete_user, user)
    project = cloud.owner.current_project_id
    identity.assign_project_role_to_user(project, user, identity.find_role("member"))
    key = cloud.owner.compute.create_keypair(name=name, public_key=PUBLIC_KEY)
    make.cleanup.callback(cloud.owner.compute.delete_keypair, key)
    usual = ("--flavor=small", "--image=busybox", "--network=lab", "--min=1", "--max=2")
    command = ("owner", "nested", "pool")
    cloud.openstack(*command, "create", make.zone().name, name, *usual, f"--key-name={name}")
    pool = ours.find_pool(name)
    make.cleanup.callback(lambda: pools.delete(cloud, ours.get_pool(pool.id)))
    assert "cannot be 3" in cloud.openstack(*command, "set", name, "--size=3", ok=False)
    assert "no key pair named x" in cloud.openstack(*command, "set", name, "--key-name=x", ok=False)

    # No test host plays its parent, so its host never becomes ready.
    colleague = log_in(name, "secret")
    harness.until(lambda: ours.get_pool(pool.id).host_count)
    colleague.open(POOLS)
    colleague.sees("1, with 0 ready", colleague.row(name))
    shown = json.loads(cloud.openstack(*command, "show", name, "-f", "json"))
    assert [shown[each] for each in ("size", "host_count", "ready_count")] == [1, 1, 0]

    colleague.press("Edit Pool", colleague.row(name))
    colleague.submit(stays=True, size=3)
    colleague.sees("from 1 to 2 hosts, so its size cannot be 3", colleague.dialog)
    colleague.submit(stays=True, size=2, renew_trust=True)
    colleague.sees(f"You have no key pair named {name}", colleague.dialog)
    colleague.submit(key_name="None")

    def parents():
        found = [cloud.server(each) for each in cloud.owner.compute.servers(name=name)]
        return len(found) == 2 and {(each.user_id, each.key_name) for each in found}

    assert harness.until(parents) == {(cloud.owner.current_user_id, name), (user.id, None)}
    cloud.openstack(*command, "set", name, "--renew-trust", f"--key-name={name}")
    cloud.openstack(*command, "set", name, "--no-key-name", "--no-security-group")
    assert ours.get_pool(pool.id).key_name is None


def test_every_instance_shows_once_and_as_it_is(cloud, make, zone, host, log_in):
    image, owner = cloud.admin.image.find_image("busybox"), log_in("owner")
    root = volumes.mapping(image, "image", boot=True, volume_size=1, delete_on_termination=True)
    fill = "dd if=/dev/zero of=/kept bs=1M count=300 conv=fsync; echo filled"
    plain = {"zone": zone, "networks": "none"}
    on_volume = make.request_server(
        **plain, name="on-volume", image=None, script=fill, block_device_mapping=[root]
    )
    ended = make.request_server(**plain, name="ended", config="command: [sh, -c, 'exit 3']")
    make.server(**plain, name="too-large", flavor=make.flavor(ram=500_000))
    shelved = make.running(**plain, name="put-away")
    cloud.owner.compute.shelve_server(shelved)
    cloud.console_with(cloud.settled(on_volume), "filled", 120)
    cloud.settled(ended, "SHUTOFF")
    cloud.settled(shelved, "SHELVED_OFFLOADED")

    with cloud.stopped("nova-conductor"):
        make.request_server(**plain, name="scheduled")
        open_tab(owner, zone, "Instances")
        names = owner.page.locator("#servers tbody tr td:first-child").all_inner_texts()
    assert sorted(map(str.strip, names)) == [
        *("ended", "on-volume", "put-away", "scheduled", "too-large")
    ]
    owner.sees("Error", owner.row("too-large"))
    owner.sees("Shelved", owner.row("put-away"))
    owner.sees(re.compile(r"\s3\s*$"), owner.row("ended"))
    owner.sees(re.compile(r"\b(0\.3|3\d\d(\.\d)?\sMB) of"), owner.row("on-volume"))
    (measured,) = cloud.owner.nested_compute.servers(name="on-volume")
    assert 300 <= measured.usage["root_volume_used_mb"] < 340

    with cloud.agent_down("host-1"):
        cloud.host_with(host, "UNAVAILABLE")
        open_tab(owner, zone, "Instances")
        owner.sees("Unknown", owner.row("on-volume"))
        assert not owner.row("on-volume").locator(".label-success").count()
        owner.open(f"project/nested_hosts/{host.id}/")
        owner.sees("Unavailable")
        assert not re.search(r"\d+ more", owner.page.inner_text("#content_body"))
    cloud.host_with(host, "READY")
    open_tab(owner, zone, "Instances")
    owner.sees("Active", owner.row("on-volume"))
    owner.sees(re.compile(r"\s3\s*$"), owner.row("ended"))
