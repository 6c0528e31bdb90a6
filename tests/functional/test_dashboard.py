"""Real Horizon with our plugin, in headless Chromium."""

import re
import subprocess

import pytest

from benchmarks import fleet
from nova_nested.lab import settings
from tests.functional import browser, harness
from tests.functional.browser import ADMIN, HOSTILE, HOSTS, LAYERS, POOLS, SHOWN, ZONES

pytestmark = pytest.mark.slow


@pytest.mark.in_ci
def test_from_an_empty_project_to_a_running_container_and_back(cloud, make, newcomer):
    user, before = newcomer, cloud.contents()
    for path, hint in (
        *((HOSTS, "Press Delegate Host"), (POOLS, "Press Create Pool")),
        *((LAYERS, "Create a zone"), (ZONES, "Press Create Zone")),
    ):
        user.open(path)
        user.sees(hint)
        user.shoot(f"empty-{path.split('_')[1][:-1]}")

    user.press("Create Zone")
    user.submit(stays=True, name="Not A Name")
    user.sees("It must be 1 to 63 lower-case letters", user.dialog)
    user.shoot("failing-create")
    user.submit(name="edge", description=HOSTILE)
    user.sees("Empty", user.row("edge"))
    availability_zone = re.search(r"edge-\w+", user.row("edge").inner_text())[0]

    user.press("Delegate Host", user.row("edge"))
    user.shoot("dialog-delegate")
    user.submit(stays=True, name=HOSTILE)
    command = user.page.locator("#join-command").input_value()
    user.dialog.locator(".nested-copy button").first.click()
    user.sees("Copied", user.dialog)
    user.sees("Pending", user.dialog)
    user.shoot("dialog-join")
    make.cleanup.callback(make._reset, "host-2")
    cloud.on("host-2", "sh", "-c", command.removeprefix("sudo "))
    user.sees("Ready", user.dialog)
    user.dialog.get_by_text("Go to the Host").click()
    user.sees(re.compile(r"tiny: \d+ more"))
    user.sees(SHOWN)
    assert command.split()[-1] not in user.page.content()
    host_page = user.page.url

    browser.launch(user, "hello", availability_zone)

    (server,) = cloud.admin.compute.servers(all_projects=True, availability_zone=availability_zone)
    cloud.console_with(server, "hello is up")
    assert len(server.attached_volumes) == settings.Settings.load(cloud.lab).volumes
    for each in server.attached_volumes:
        make.cleanup.callback(cloud.admin.block_storage.delete_volume, each.id)
    user.open(LAYERS)
    user.sees(SHOWN, user.page.locator(".nested-zone > * > .nested-host"))
    user.sees(re.compile(r"Container\s+hello\s+Active"), user.page.locator(".nested-host"))
    user.page.goto(host_page)
    user.tab("Instances")
    user.sees(re.compile(r"of 128(\.0)?\sMB"), user.row("hello"))
    user.tab("History")
    user.sees("A machine has joined")
    user.open(HOSTS)
    user.press("Reclaim Host", user.row(SHOWN))
    user.submit(stays=True)
    user.sees("still has 1 server(s), hello among them", user.dialog)
    user.shoot("failing-reclaim")

    browser.delete_instance(user, "hello")
    user.open(HOSTS)
    user.press("Reclaim Host", user.row(SHOWN))
    user.submit()
    user.row(SHOWN).wait_for(state="detached")
    user.open(ZONES)
    user.press("Delete Zone", user.row("edge"))
    user.submit()
    user.row(availability_zone).wait_for(state="detached")
    assert cloud.contents() == before
    assert cloud.host_contents("host-2") == []


def test_the_demo_leaves_a_filled_zone(cloud, make, log_in):
    """It needs host-1, which the fixture `host` holds from its first use on."""
    ours = cloud.owner.nested_compute

    @make.cleanup.callback
    def remove_the_zone():
        zone = ours.find_zone("edge")
        for server in ours.servers(zone_id=zone.id):
            make.delete_server(server)
        for host in ours.hosts(zone_id=zone.id):
            ours.reclaim_host(host)
            ours.wait_for_delete(host)
        ours.delete_zone(zone)

    assert "user owner, password" in cloud.run("demo", "--dashboard")

    owner = log_in("owner")
    owner.shoot("filled-zones")
    owner.row("edge").get_by_role("link", name="edge").click()
    owner.sees(re.compile(r"tiny: \d+ more"))
    owner.shoot("filled-zone")
    owner.tab("Instances")
    assert owner.page.locator("#servers tbody tr").count() == 5
    owner.shoot("filled-demo")
    owner.open(LAYERS)
    owner.sees(re.compile(r"Container\s+web\s+Active"))
    owner.shoot("filled-layers")


def test_a_zone_is_shared_between_two_projects(cloud, make, zone, host, log_in):
    owner, other = log_in("owner"), log_in("other")
    project = re.search(r"this project's ID: (\w+)", other.page.inner_text("#invitations"))[1]

    owner.press("Invite Project", owner.row(zone.name))
    owner.submit(project=project, max_vcpus=2)
    owner.sees("Pending", owner.row(project))
    other.open(ZONES)
    other.shoot("filled-invitation")
    other.press("Accept", other.row(zone.name))
    other.sees("The zone's owner has root on its hosts", other.dialog)
    other.submit()
    other.sees(zone.availability_zone, other.page.locator("#zones"))
    assert other.buttons() == {"Create Zone", "Leave Zone"}
    harness.until(lambda: f"nested:member:{project}" in cloud.zone_metadata(zone))
    own = make.running(zone, name="owners-own")
    theirs = make.running(zone, "other", name="theirs")

    other.row(zone.name).get_by_role("link", name=zone.name).click()
    other.tab("Instances")
    other.sees(theirs.name)
    assert not {own.name, host.name, "History"} & set(other.page.inner_text("body").split())
    owner.page.reload()
    owner.sees("1 of 2", owner.row(project))
    owner.shoot("filled-members")
    owner.tab("Instances")
    owner.sees(host.name, owner.row(theirs.name))
    owner.shoot("filled-instances")
    owner.tab("History")
    owner.sees('Changed status from "pending" to "accepted"')
    owner.shoot("filled-history")

    owner.tab("Members")
    owner.press("Edit Share", owner.row(project))
    owner.submit(max_vcpus=3)
    owner.sees("1 of 3", owner.row(project))
    owner.press("Remove Member", owner.row(project))
    owner.submit()
    other.open(ZONES)
    assert zone.name not in other.page.inner_text("body")


def test_a_drain_shows_its_progress_and_an_evacuation_what_it_destroys(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    parent = make.running(name=harness.unique("parent"), flavor="small")
    first = make.host(zone, "host-3")
    child = make.running(zone, name=HOSTILE)

    owner.open(HOSTS)
    owner.press("Drain Host", owner.row(first.name))
    owner.sees(f"{SHOWN}: ", owner.dialog)
    owner.shoot("dialog-drain")
    owner.submit()
    owner.sees("1 server(s) left")
    owner.shoot("filled-host-draining")
    other_tab = log_in("owner")
    other_tab.press("Delegate Host", other_tab.row(zone.name))
    other_tab.submit(stays=True, parent_id=parent.name, wanted_attachment="bridge")
    command = other_tab.page.locator("#join-command").input_value()
    second = cloud.owner.nested_compute.find_host(parent.name)
    make.adopt_host(second, "host-4")
    make.cleanup.callback(make.delete_server, child)
    cloud.on("host-4", "sh", "-c", command.removeprefix("sudo "))

    owner.sees("No server is left on the host")
    assert (second.parent_id, cloud.machine_of(cloud.settled(child))) == (parent.id, "host-4")
    with cloud.agent_down("host-4"):
        cloud.host_with(second, "UNAVAILABLE")
        owner.open(HOSTS)
        owner.shoot("failing-hosts")
        owner.press("Evacuate Host", owner.row(second.name))
        owner.sees("on their local disks is lost", owner.dialog)
        owner.sees(SHOWN, owner.dialog)
        owner.shoot("dialog-evacuate")
    cloud.host_with(second, "READY")
    owner.open(HOSTS)
    owner.press("Enable Host", owner.row(first.name))
    owner.submit()
    owner.sees("New servers can land here")
    owner.shoot("filled-host")


def test_a_forced_reclaim_deletes_only_what_its_dialog_has_listed(cloud, make, log_in):
    zone = make.zone()
    host, owner = make.host(zone, "host-3"), log_in("owner")
    make.running(zone, name="listed", networks="none")
    with cloud.agent_down("host-3"):
        cloud.host_with(host, reason="Disconnected")
        owner.open(HOSTS)
        owner.press("Reclaim Host", owner.row(host.name))
        owner.sees("listed", owner.dialog)
    cloud.host_with(host, "READY")
    late = make.running(zone, name="latecomer", networks="none")

    with cloud.agent_down("host-3"):
        cloud.host_with(host, reason="Disconnected")
        owner.dialog.get_by_text("Reclaim by force").click()
        owner.submit(stays=True)
        owner.sees("not those that you confirmed", owner.dialog)
        owner.sees("latecomer", owner.dialog)
        assert cloud.server(late).status == "ACTIVE"

        owner.submit()
        cloud.owner.nested_compute.wait_for_delete(host)
    assert harness.is_gone(cloud.admin.compute.get_server, late.id)


def test_a_zone_that_stands_on_a_child_is_drawn_inside_it(cloud, make, zone, host, log_in):
    parent, upper = make.running(zone, name="middle", flavor="small"), make.zone()
    inner = make.host(upper, "host-2", parent_id=parent.id)
    make.running(upper, name="innermost", networks="none")
    owner = log_in("owner")

    owner.open(LAYERS)

    box = owner.page.locator(".nested-layers")
    for name in (zone.name, host.name, "middle", upper.name, inner.name, "innermost"):
        box = box.locator(".nested-box", has=owner.page.get_by_role("link", name=name)).first
    owner.sees(re.compile(r"^\s*Container\s+innermost\s+Active\s*$"), box)
    owner.shoot("filled-nested")


def test_a_pool_is_made_changed_and_deleted(cloud, make, log_in):
    zone, owner, name = make.zone(), log_in("owner"), harness.unique("pool")
    owner.open(POOLS)
    owner.press("Create Pool")
    owner.shoot("dialog-pool")
    choices = {
        "zone_id": zone.name,
        "flavor_id": "tiny",
        "image_id": "busybox",
        "network_id": "lab",
    }
    owner.submit(name=name, size=0, **choices)
    owner.sees("Ready", owner.row(name))

    owner.press("Edit Pool", owner.row(name))
    owner.submit(size=1, heal=True)
    owner.sees("Hosts are being booted")
    owner.shoot("filled-pools")
    ours = cloud.owner.nested_compute
    pool = ours.find_pool(name)
    (host,) = harness.until(lambda: [h for h in ours.hosts(pool_id=pool.id) if h.parent_id])
    assert (pool.heal, pool.flavor_id) == (True, cloud.owner.compute.find_flavor("tiny").id)

    owner.open(POOLS)
    owner.press("Delete Pool", owner.row(name))
    owner.sees(host.name, owner.dialog)
    owner.submit()
    owner.row(name).wait_for(state="detached")


def test_an_admin_approves_a_host_and_sets_a_quota(cloud, make, log_in):
    zone, admin, ours = make.zone(), log_in("admin"), cloud.admin.nested_compute
    host = make.host(zone, "host-3")
    admin.open(ADMIN)
    admin.sees("No host waits for approval")
    admin.tab("Zones")
    admin.press("Edit Zone", admin.row(zone.name))
    admin.submit(trusted=True)
    admin.shoot("admin-zones")
    cloud.host_with(host, reason="AwaitingApproval")

    admin.open(ADMIN)
    admin.shoot("admin-approvals")
    admin.press("Approve Host", admin.row(host.name))
    admin.submit()
    assert cloud.host_with(host, "READY").approved
    admin.tab("Hosts")
    admin.shoot("admin-hosts")
    admin.press("Edit Standing", admin.row(host.name))
    admin.submit(quarantined=True)
    assert ours.get_host(host).quarantined

    project = cloud.other.current_project_id
    make.cleanup.callback(ours.update_quota, project, hosts=None)
    admin.tab("Quotas")
    admin.press("Edit Quota", admin.row("other"))
    admin.submit(hosts=7)
    admin.shoot("admin-quotas")
    assert ours.get_quota(project).hosts == 7


def test_a_reader_gets_no_buttons_and_a_member_no_admins_fields(cloud, make, zone, host, log_in):
    identity = cloud.admin.identity
    user = identity.create_user(name=harness.unique("reader"), password="secret")
    make.cleanup.callback(identity.delete_user, user)
    identity.assign_project_role_to_user(zone.project_id, user, identity.find_role("reader"))
    reader, owner = log_in(user.name, "secret"), log_in("owner")

    for path in (ZONES, HOSTS, POOLS, f"{HOSTS}{host.id}/", f"{ZONES}{zone.id}/"):
        reader.open(path)
        assert reader.buttons() == set(), path
    reader.sees(zone.availability_zone)
    owner.press("Edit Zone", owner.row(zone.name))
    assert "Trusted" not in owner.dialog.inner_text()


def test_two_hundred_hosts_are_paged_found_and_drawn(cloud, make, log_in):
    """Fake hosts, in four zones."""
    ours, zones = cloud.admin.nested_compute, []
    # Removing so many hosts takes minutes, and the next test's host would wait behind them.
    make.cleanup.callback(
        harness.until, lambda: all(harness.is_gone(ours.get_zone, z.id) for z in zones), 900
    )
    zones.extend(make.zone() for _ in range(4))
    zone = zones[0]
    limits = dict.fromkeys(("hosts", "tokens", "zone_vcpus", "zone_memory_mb", "zone_disk_gb"))
    ours.update_quota(zone.project_id, **dict.fromkeys(limits, 10**9))
    make.cleanup.callback(ours.update_quota, zone.project_id, **limits)
    hosts = make.cleanup.enter_context(fleet.launched(make))
    for size, each in zip((50, 100, 150, 200), zones, strict=True):
        hosts.grow_to(size, each)
    for _ in range(3):
        make.running(zone, flavor="huge", networks="none")
    owner, last = log_in("owner"), list(ours.hosts(zone_id=zone.id, all_projects=True))[-1]

    owner.sees("3 of 12800", owner.row(zone.name))
    owner.shoot("200-zones")
    owner.open(f"{ZONES}{zone.id}/")
    owner.shoot("200-zone")
    owner.tab("Hosts")
    first_page = owner.page.locator("#hosts tbody tr").all_inner_texts()
    owner.page.locator("#hosts").get_by_text("Next").first.click()
    owner.page.wait_for_url(re.compile("marker="))
    owner.row("Ready").wait_for()
    second_page = owner.page.locator("#hosts tbody tr").all_inner_texts()
    assert len(first_page) == len(second_page) == 20 and not {*first_page} & {*second_page}
    owner.shoot("200-zone-hosts")
    owner.open(HOSTS)
    owner.shoot("200-hosts")
    owner.filter(last.name)
    owner.sees("Ready", owner.row(last.name))
    owner.open(LAYERS)
    assert owner.page.locator(".nested-host").count() == 20
    owner.shoot("200-layers")
    owner.page.locator(".nested-layers").get_by_text("Next").click()
    owner.page.locator(".nested-layers").get_by_text("Previous").wait_for()


def test_the_lab_publishes_horizon_on_the_machines_loopback(cloud, announcement):
    url = re.search(r"http://127\.0\.0\.1:\d+/", announcement)[0]
    fetch = f"import urllib.request as r; print(r.urlopen('{url}auth/login/').read())"
    outside = ["nsenter", f"--net={cloud.outer_network}", "python", "-c", fetch]

    assert "id_username" in subprocess.check_output(outside, env=cloud.lab.environment(), text=True)
    assert f"user owner, password {settings.passwords(cloud.lab)['owner']}" in announcement
