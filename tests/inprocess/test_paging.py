"""The lists that are worked out as a whole, and have pages since 1.7."""

import pytest

from nova_nested.api import routes
from tests.inprocess.test_members import THIRD, invite

LISTS = {
    "zones/{zone}/members": "members",
    "zones/{zone}/flavors": "flavors",
    "hosts/{host}/flavors": "flavors",
    "hosts/{host}/servers": "servers",
    "hosts/{host}/drain": "servers",
}


def get(world, path, version="1.7"):
    path = path.format(zone=world.zone["id"], host=world.first.id)
    headers = {"X_Auth_Token": "admin", "OpenStack_API_Version": f"nested-compute {version}"}
    return world.api(f"GET /v1/{path}", **headers)


def test_every_list_has_pages():
    listing = [e for e in routes.ROUTES if e.handler.__name__.startswith("list_")]

    assert listing
    for route in listing:
        assert {"limit", "marker"} <= {*route.types["query"].__struct_fields__}, route.path
        assert "links" in route.types["return"].__struct_fields__, route.path


@pytest.mark.parametrize(("path", "key"), LISTS.items())
def test_the_pages_of_a_list_give_each_item_once_and_earlier_versions_give_all(crowded, path, key):
    invite(crowded)
    invite(crowded, THIRD)
    whole, pages, query = get(crowded, path).json[key], [], "limit=1"

    while query:
        page = get(crowded, f"{path}?{query}").json
        pages.append(page[key])
        query = next((e["href"].partition("?")[2] for e in page["links"] if e["rel"] == "next"), "")

    assert len(whole) > 1 and pages == [[each] for each in whole]
    released = get(crowded, f"{path}?limit=1&marker=none&other=1", "1.6").json
    assert list(released) == [key] and len(released[key]) == len(whole)


@pytest.mark.parametrize("query", ["marker=gone", "marker=", "limit=0", "limit=null", "other=1"])
def test_a_page_that_cannot_be_given_is_refused(world, query):
    assert get(world, f"hosts/{{host}}/servers?{query}").status_int == 400
