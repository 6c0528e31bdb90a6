"""Pages show what is true now, or say why they cannot."""

import datetime
import re
import zoneinfo

import pytest
from playwright.sync_api import expect

from tests.functional import browser, harness, pools
from tests.functional.browser import ADMIN, HOSTS, LAYERS, POOLS, SERVERS, ZONES

pytestmark = pytest.mark.slow


def test_lists_capacity_and_menus_follow_a_host_without_a_reload(cloud, make, log_in):
    zone = make.zone()
    host = make.host(zone, "host-3")
    listed, shown, drawn = (log_in("owner") for _ in range(3))
    listed.open(HOSTS)
    shown.open(f"{HOSTS}{host.id}/")
    drawn.open(LAYERS)

    server = make.running(zone, networks="none")

    for user in (listed, shown, drawn):
        user.sees(re.compile(r"128(\.0)?\sMB of"))
    drawn.sees(server.name)
    with cloud.agent_down("host-3"):
        for user in (listed, shown):
            user.sees("Unavailable")
            assert {"Evacuate Host", "Drain Host"} & user.buttons() == {"Evacuate Host"}
    listed.sees("Ready", listed.row(host.name))


def test_an_open_menu_and_a_half_typed_filter_last_through_a_change(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    owner.page.locator("#zones .table_search input").fill("half")
    owner.row(zone.name).locator(".dropdown-toggle").click()

    owner.sees(make.zone().name)

    expect(owner.row(zone.name).get_by_text("Edit Zone")).to_be_visible()
    expect(owner.page.locator("#zones .table_search input")).to_have_value("half")


def test_a_page_says_that_the_login_has_ended_and_does_not_extend_it(cloud, make, log_in):
    host, owner = make.host(make.zone(), "host-3"), log_in("owner")
    owner.open(f"{HOSTS}{host.id}/")
    owner.sees("Ready")

    with owner.page.expect_request(re.compile(host.id)) as refresh:
        pass
    again = owner.page.request.get(refresh.value.url, headers=refresh.value.headers)
    assert again.ok and "sessionid" not in again.headers.get("set-cookie", "")
    owner.page.context.clear_cookies()

    owner.sees("Your login has ended")
    expect(owner.page.locator(".nested-content")).to_have_css("filter", "grayscale(1)")
    owner.page.get_by_text("Log in again").click()
    expect(owner.page.locator("#id_username")).to_be_visible()


def test_a_page_shows_nothing_of_a_project_that_another_tab_switched_to(cloud, make, log_in):
    identity, zone, theirs = cloud.admin.identity, make.zone(), make.zone("other")
    user = identity.create_user(name=harness.unique("both"), password="secret")
    make.cleanup.callback(identity.delete_user, user)
    for each in (zone, theirs):
        identity.assign_project_role_to_user(each.project_id, user, identity.find_role("member"))
    both = log_in(user.name, "secret")
    both.page.goto(f"{browser.URL}/auth/switch/{zone.project_id}/?next=/{ZONES}")
    both.sees(zone.name)

    both.page.request.get(f"{browser.URL}/auth/switch/{theirs.project_id}/?next=/{ZONES}")

    both.sees("You have switched to another project")
    assert theirs.name not in both.page.inner_text("body")
    both.page.get_by_text("Reload the page").click()
    both.sees(theirs.name)


def test_a_pool_has_a_page_with_the_hosts_that_it_has_and_wants(cloud, make, log_in):
    pool, owner = pools.empty(make, make.zone()), log_in("owner")
    cloud.owner.nested_compute.update_pool(pool, size=1)
    owner.open(POOLS)
    owner.sees("1, with 0 ready", owner.row(pool.name))

    owner.row(pool.name).get_by_role("link", name=pool.name).click()

    owner.sees(re.compile(r"Flavor\s+tiny\s+Image\s+busybox\s+Network\s+lab"))
    owner.sees(re.compile(r"Hosts\s+1\s+Ready\s+0\s+Wanted\s+1"))
    owner.shoot("filled-pool")
    owner.tab("Hosts")
    owner.sees("Pending", owner.row(pool.name))


def test_a_table_has_previous_and_a_filter_and_keeps_its_tab(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    hosts = [make.host(zone, name=f"{zone.name}-{name}") for name in "abcde"]
    owner.set_cookies(API_RESULT_PAGE_SIZE="2")
    names = owner.page.locator("#hosts tbody a[href*='nested_hosts']:not(.btn)")

    def shows(letters):
        expect(names).to_have_text([f"{zone.name}-{each}" for each in letters])

    hosts.sort(key=lambda each: (each.created_at, each.id))
    order = "".join(each.name[-1] for each in hosts)
    owner.open(f"{ZONES}{zone.id}/")
    owner.tab("Hosts")
    owner.page.reload()
    shows(order[:2])
    for link, letters in (("Next", order[2:4]), ("Next", order[4:]), ("Previous", order[2:4])):
        owner.page.get_by_role("link", name=link).last.click()
        shows(letters)

    # The page started after this host.
    cloud.owner.nested_compute.reclaim_host(hosts[1])
    shows(order[0] + order[2])
    owner.filter(hosts[4].name[-8:].upper())
    shows(order[4])
    owner.filter(browser.HOSTILE)
    owner.sees("Nothing matches the filter")


def test_long_names_push_nothing_off_the_screen(cloud, make, log_in):
    ours = cloud.owner.nested_compute
    zone = ours.create_zone(name=harness.unique("w" * 56), description="w" * 255)
    make.cleanup.callback(harness.start_removing, ours.delete_zone, zone.id)
    host = make.host(zone, "host-3", name="w" * 255)
    server = make.running(zone, name="w" * 255, networks="none")
    ours.invite_member(zone, cloud.admin.current_project_id)
    owner, admin = log_in("owner"), log_in("admin")
    zone_page, host_page = f"{ZONES}{zone.id}/?tab=zone__", f"{HOSTS}{host.id}/?tab=host__"
    pages = [
        *((owner, path) for path in (ZONES, HOSTS, LAYERS, f"{host_page}overview")),
        *((owner, path) for path in (SERVERS, f"{SERVERS}{server.id}/")),
        *((owner, zone_page + tab) for tab in ("overview", "hosts", "servers", "events")),
        *((admin, e) for e in (ZONES, f"{ADMIN}?tab=nested__hosts", f"{ADMIN}?tab=nested__zones")),
    ]

    too_wide = []
    for number, (user, path) in enumerate(pages):
        user.open(path)
        user.sees("w" * 56)
        user.shoot(f"long-{number}")
        if user.page.evaluate("document.documentElement.scrollWidth > window.innerWidth"):
            too_wide.append(path)

    assert not too_wide


def test_a_deadline_is_in_the_users_own_time_zone_and_names_it(cloud, make, log_in):
    host, owner = make.host(make.zone()), log_in("owner")
    owner.set_cookies(django_timezone="Asia/Tokyo")
    owner.open(f"{HOSTS}{host.id}/")
    owner.press("New Join Command")

    owner.submit(stays=True)

    owner.sees(deadline := re.compile(r"before (\S+ \S+) JST"), owner.dialog)
    shown = datetime.datetime.fromisoformat(deadline.search(owner.dialog.inner_text())[1])
    later = cloud.owner.nested_compute.issue_token(host).join_token_expires_at
    gap = datetime.datetime.fromisoformat(later) - shown.replace(
        tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")
    )
    assert abs(gap) < datetime.timedelta(minutes=30)


def test_projects_show_by_name(cloud, make, log_in):
    zone = make.zone()
    cloud.owner.nested_compute.invite_member(zone, cloud.other.current_project_id)
    owner, other, admin = map(log_in, ("owner", "other", "admin"))
    other.sees("owner", other.row(zone.name))
    other.press("Accept", other.row(zone.name))
    other.submit()

    owner.open(f"{ZONES}{zone.id}/?tab=zone__members")
    admin.open(f"{ADMIN}?tab=nested__zones")

    owner.sees("other", owner.row(cloud.other.current_project_id))
    admin.sees("owner", admin.row(zone.name))


def test_a_page_says_that_its_subject_is_gone(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    owner.open(f"{ZONES}{zone.id}/")

    cloud.owner.nested_compute.delete_zone(zone)

    owner.sees("No such zone")
    assert owner.buttons() == set()
