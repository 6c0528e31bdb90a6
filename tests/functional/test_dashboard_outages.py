"""Every page and dialog says so when a service that it needs refuses or hangs."""

import re

import pytest

from tests.functional import browser, pools
from tests.functional.browser import ADMIN, BACKUPS, HOSTS, LAYERS, POOLS, SERVERS, ZONES

pytestmark = pytest.mark.slow

WORDS = {
    "nested-api": "The nested compute service does not answer",
    "nova-api": re.compile("Nova (did not answer|cannot be reached)"),
    "placement": re.compile(
        "Placement (does not give|did not answer|cannot be)|no answer from Placement"
    ),
}
# As many as a browser asks of one server at once.
AT_ONCE = 6


@pytest.fixture(scope="module")
def pages(make_for_module, zone, host):
    """Each page, with the services that it needs beside our API."""
    server = make_for_module.running(zone, networks="none")
    pool = pools.empty(make_for_module, zone)
    of_zone, of_host = f"{ZONES}{zone.id}/", f"{HOSTS}{host.id}/"
    nova, placement = ["nova-api"], ["placement"]
    return {
        **dict.fromkeys((ZONES, HOSTS, f"{of_zone}?tab=zone__hosts"), placement),
        f"{ADMIN}?tab=nested__zones": placement,
        **dict.fromkeys((POOLS, f"{POOLS}{pool.id}/?tab=pool__hosts"), ()),
        **dict.fromkeys((f"{of_zone}?tab=zone__events", f"{of_host}?tab=host__events"), ()),
        **dict.fromkeys((ADMIN, f"{ADMIN}?tab=nested__hosts", f"{ADMIN}?tab=nested__quotas"), ()),
        **dict.fromkeys((f"{of_zone}?tab=zone__servers", f"{of_host}?tab=host__servers"), nova),
        **dict.fromkeys((f"{of_zone}?tab=zone__members", f"{POOLS}{pool.id}/"), nova),
        **dict.fromkeys((SERVERS, f"{SERVERS}{server.id}/"), nova),
        BACKUPS: (),
        **dict.fromkeys((of_zone, of_host, LAYERS), nova + placement),
    }


@pytest.mark.parametrize("fault", ["stopped", "hanging"])
@pytest.mark.parametrize("service", WORDS)
def test_every_page_names_the_service_that_fails(cloud, pages, log_in, service, fault):
    users = {who: log_in(who) for who in ("owner", "admin")}
    paths = [path for path, needs in pages.items() if service in ("nested-api", *needs)]

    with getattr(cloud, fault)(service):
        for start in range(0, len(paths), AT_ONCE):
            tabs = {}
            for path in paths[start : start + AT_ONCE]:
                user = users["admin" if path.startswith(ADMIN) else "owner"]
                tabs[path] = user.page.context.new_page()
                tabs[path].evaluate("url => { location.href = url }", f"{browser.URL}/{path}")
            for path, tab in tabs.items():
                shown = tab.locator("#content_body")
                user.sees(WORDS[service], shown)
                assert "Press " not in shown.inner_text(), path
                assert "once a host has joined" not in shown.inner_text(), path
                tab.close()


@pytest.mark.parametrize("fault", ["stopped", "hanging"])
@pytest.mark.parametrize(
    ("service", "path", "button"),
    [
        ("nested-api", HOSTS, "Edit Host"),
        ("nova-api", HOSTS, "Delegate Host"),
        ("nova-api", POOLS, "Create Pool"),
    ],
)
def test_a_dialog_names_the_service_that_fails(cloud, host, log_in, service, path, button, fault):
    owner = log_in("owner")
    owner.open(path)
    # The page would else take the failure in first, and drop its buttons.
    owner.page.route(f"{browser.URL}/{path}", lambda route: route.abort())

    with getattr(cloud, fault)(service):
        owner.page.locator("a.ajax-modal", has_text=button).first.click()
        owner.sees(WORDS[service], owner.page.locator(".messages").first)
    owner.sees("The dashboard does not answer")


def test_an_open_page_says_when_the_api_goes_and_recovers_with_it(cloud, host, log_in):
    owner = log_in("owner")
    owner.open(f"{HOSTS}{host.id}/")

    with cloud.stopped("nested-api"):
        owner.sees(WORDS["nested-api"])
        assert "Ready" not in owner.page.inner_text("#content_body")

    owner.sees("Ready")
