"""The pages of the dashboard's picture."""

import types

import pytest

pytest.importorskip("django")

from nova_nested.dashboard import paging
from nova_nested.dashboard.layers import window

Row = types.SimpleNamespace
ZONES = [Row(id=name) for name in ("first", "second", "shared")]
HOSTS = [Row(id=name, name=name, zone_id=z.id) for name, z in zip("ab", ZONES, strict=False)]
SERVERS = [Row(id=f"on-{each}", host_id=each) for each in ("a", "b", None)]
CLIENT = Row(
    zones=lambda: ZONES,
    hosts=paging.of_all(lambda: HOSTS),
    servers=lambda host_id=None: [e for e in SERVERS if host_id in (None, e.host_id)],
)


def shown(size, *markers):
    found = window.fetch(CLIENT, paging.Position("layers", None, "", markers), size)
    return [each.id for each in (*found.zones, *found.page.rows, *found.servers)], found.is_whole


def test_hosts_that_fit_one_page_are_drawn_with_everything_else():
    assert shown(2) == (["first", "second", "shared", "a", "b", "on-a", "on-b", "on-None"], True)


def test_each_of_several_pages_has_only_its_hosts_zones_and_servers():
    assert shown(1) == (["first", "a", "on-a"], False)
    assert shown(1, "a") == (["second", "b", "on-b"], False)


def test_a_picture_that_leaves_servers_out_says_so(monkeypatch):
    monkeypatch.setattr(window, "_MOST_SERVERS", 2)

    assert shown(2) == (["first", "second", "shared", "a", "b", "on-a", "on-b"], False)
