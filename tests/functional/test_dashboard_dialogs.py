"""A dialog acts on what its user saw, and leads somewhere."""

import re
from concurrent import futures

import pytest
import requests

from tests.functional import browser, harness, pools
from tests.functional.browser import ADMIN, HOSTS, POOLS, ZONES

pytestmark = pytest.mark.slow


def test_two_users_who_load_pages_at_once_get_only_their_own(cloud, make, log_in):
    users = {who: log_in(who) for who in ("owner", "other")}
    zones = {who: make.zone(who) for who in users}
    member = cloud.admin.current_project_id
    for who, zone in zones.items():
        getattr(cloud, who).nested_compute.invite_member(zone, member)
        make.host(zone, who=who, name=f"host-of-{who}")
        users[who].open(HOSTS)
        users[who].filter(f"host-of-{who}")
    cookies = {
        who: {each["name"]: each["value"] for each in user.page.context.cookies()}
        for who, user in users.items()
    }
    filtered = {who: user.page.url for who, user in users.items()}

    def strays(who):
        (stranger,) = users.keys() - {who}
        page = f"{browser.URL}/{ZONES}{zones[who].id}/?tab=zone__"
        urls = (f"{page}members", f"{page}hosts", filtered[who])
        text = "".join(requests.get(e, cookies=cookies[who], timeout=120).text for e in urls)
        assert f"{member}/remove/" in text and f"host-of-{who}" in text
        return re.findall(f"{zones[stranger].id}|host-of-{stranger}", text)

    with futures.ThreadPoolExecutor(6) as threads:
        loading = threads.map(strays, [*users] * 12)
        owner = users["owner"]
        owner.open(f"{ZONES}{zones['owner'].id}/?tab=zone__members")
        assert not [each for found in loading for each in found]
    owner.press("Remove Member", owner.row(member))
    owner.submit()

    members = {who: list(cloud.admin.nested_compute.members(z)) for who, z in zones.items()}
    assert member not in [each.project_id for each in members["owner"]]
    assert member in [each.project_id for each in members["other"]]


def test_edit_host_leaves_a_drain_that_began_meanwhile(cloud, make, log_in):
    host, owner = make.host(make.zone(), "host-3"), log_in("owner")
    owner.open(HOSTS)
    owner.press("Edit Host", owner.row(host.name))
    cloud.owner.nested_compute.drain_host(host)

    # What was shown at first still counts after a refusal.
    owner.submit(stays=True, name="a\u2028b")
    owner.sees("It must be one line", owner.dialog)
    owner.submit(name=host.name, reserved_vcpus=1)

    assert (cloud.host(host).disabled, cloud.host(host).reserved_vcpus) == (True, 1)


def test_edit_pool_leaves_a_size_that_grew_meanwhile(cloud, make, log_in):
    ours, owner = cloud.owner.nested_compute, log_in("owner")
    pool = pools.empty(make, make.zone())
    owner.open(POOLS)
    owner.press("Edit Pool", owner.row(pool.name))
    ours.update_pool(pool, size=1)

    owner.submit(heal=True)

    assert (ours.get_pool(pool).size, ours.get_pool(pool).heal) == (1, True)


def test_edit_zone_and_edit_share_leave_what_changed_meanwhile(cloud, make, log_in):
    zone, ours, owner = make.zone(), cloud.owner.nested_compute, log_in("owner")
    project = cloud.other.current_project_id
    ours.invite_member(zone, project, max_servers=5, max_vcpus=5)
    owner.open(f"{ZONES}{zone.id}/")
    owner.press("Edit Zone")
    ours.update_zone(zone, packing="pack")
    owner.submit(description="new")
    owner.open(f"{ZONES}{zone.id}/?tab=zone__members")
    owner.press("Edit Share", owner.row(project))
    ours.update_member(zone, project, max_servers=1)
    owner.submit(max_vcpus="")

    (member,) = (each for each in ours.members(zone) if each.project_id == project)
    assert (ours.get_zone(zone).packing, ours.get_zone(zone).description) == ("pack", "new")
    assert (member.max_servers, member.max_vcpus) == (1, None)
    owner.press("Edit Share", owner.row(project))
    owner.submit()
    owner.sees("You changed nothing")


def test_edit_quota_leaves_a_limit_that_changed_meanwhile(cloud, make, log_in):
    admin, ours = log_in("admin"), cloud.admin.nested_compute
    project = cloud.other.current_project_id
    make.cleanup.callback(ours.update_quota, project, hosts=None, pools=None)
    admin.open(f"{ADMIN}?tab=nested__quotas")
    admin.press("Edit Quota", admin.row("other"))
    ours.update_quota(project, pools=1)

    admin.submit(hosts=7)

    assert (ours.get_quota(project).hosts, ours.get_quota(project).pools) == (7, 1)


def test_edit_standing_leaves_an_approval_that_came_meanwhile(cloud, make, log_in):
    host, admin = make.host(make.zone(), "host-3"), log_in("admin")
    admin.open(f"{ADMIN}?tab=nested__hosts")
    admin.press("Edit Standing", admin.row(host.name))
    cloud.admin.nested_compute.update_host(host, approved=True)

    admin.submit(quarantined=True)

    assert (cloud.host(host).approved, cloud.host(host).quarantined) == (True, True)
    cloud.admin.nested_compute.update_host(host, quarantined=False)


def test_approve_host_approves_only_the_key_that_it_shows(cloud, make, log_in):
    zone, admin = make.zone(), log_in("admin")
    host = make.host(zone, "host-3")
    cloud.admin.nested_compute.update_zone(zone, trusted=True)
    first = cloud.host_with(host, reason="AwaitingApproval").key_fingerprint
    admin.open(ADMIN)
    admin.press("Approve Host", admin.row(host.name))
    make.cleanup.callback(make._reset, "host-4")
    cloud.agent("host-4", "join", cloud.owner.nested_compute.issue_token(host).join_token)
    second = cloud.host(host).key_fingerprint
    assert second not in (first, None)

    admin.submit(stays=True)

    admin.sees(second, admin.dialog)
    assert not cloud.host(host).approved
    admin.submit()
    assert cloud.host(host).approved


def test_an_administrator_delegates_to_the_tenants_zone(cloud, make, log_in):
    make.zone("admin")
    zone, admin = make.zone(), log_in("admin")
    parent = make.running(networks="none")
    admin.open(f"{ZONES}{zone.id}/?tab=zone__hosts")
    admin.press("Delegate Host", admin.page.locator("#hosts"))

    admin.submit(stays=True, name=(name := harness.unique("host")))

    admin.page.locator("#join-command").wait_for()
    (host,) = cloud.admin.nested_compute.hosts(all_projects=True, name=name)
    make.adopt_host(host)
    assert (host.zone_id, host.project_id) == (zone.id, zone.project_id)
    admin.page.reload()
    admin.press("Delegate Host", admin.page.locator("#hosts"))
    assert parent.name in admin.dialog.locator("#id_parent_id").text_content()


def test_buttons_work_after_a_refusal_and_after_the_join_dialog(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    owner.press("Create Zone")
    owner.submit(stays=True, name="Not A Name")
    owner.sees("It must be", owner.dialog)
    owner.dialog.get_by_text("Cancel").click()

    owner.press("Delegate Host", owner.row(zone.name))
    owner.submit(stays=True, name=(name := harness.unique("host")))
    owner.page.locator("#join-command").wait_for()
    make.adopt_host(cloud.owner.nested_compute.find_host(name))
    owner.dialog.locator(".close").click()

    owner.press("Edit Zone", owner.row(zone.name))
    owner.sees(f"Edit Zone {zone.name}", owner.dialog)


def test_a_project_without_a_zone_is_sent_to_create_one(newcomer):
    for path, button in ((POOLS, "Create Pool"), (HOSTS, "Delegate Host")):
        newcomer.open(path)
        newcomer.page.locator("a.ajax-modal", has_text=button).click()
        newcomer.sees("This project has no zone", newcomer.dialog)
        newcomer.dialog.get_by_text("Go to Zones").click()
        newcomer.sees("Press Create Zone")


def test_a_project_that_left_is_invited_again_with_its_share(cloud, make, log_in):
    zone, project = make.zone(), cloud.other.current_project_id
    make.member(zone, max_vcpus=2)
    owner, other = log_in("owner"), log_in("other")
    other.press("Leave Zone", other.row(zone.name))
    other.submit()
    owner.open(f"{ZONES}{zone.id}/?tab=zone__members")

    owner.press("Invite Again", owner.row(project))
    owner.submit()

    owner.sees(re.compile(r"Pending.*0 of 2", re.DOTALL), owner.row(project))
    other.sees(zone.name, other.page.locator("#invitations"))


def test_reclaim_host_advises_what_works_for_a_lost_host(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    host = make.host(zone, "host-3")
    make.running(zone, networks="none")
    owner.open(f"{HOSTS}{host.id}/")
    owner.press("Reclaim Host")
    owner.sees("Drain the host first", owner.dialog)

    with cloud.agent_down("host-3"):
        cloud.host_with(host, reason="Disconnected")
        owner.page.reload()
        owner.press("Reclaim Host")
        owner.sees("or evacuate it", owner.dialog)
        assert "Evacuate Host" in owner.buttons()
    cloud.host_with(host, "READY")
