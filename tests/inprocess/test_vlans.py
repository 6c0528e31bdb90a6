"""A host that cannot make VLANs is never READY on a trunk."""

from unittest import mock

import pytest
from msgspec.structs import replace

from nova_nested.common import lineage
from nova_nested.protocol import messages
from tests.inprocess import scenes


def delegate(world, has_vlans=False, **fields):
    with mock.patch.object(lineage, "depth_on", lambda *_: 1):
        host = world.host(parent_id=world.resident, **scenes.NO_RESERVES, **fields)
    host.has_vlans = has_vlans
    # The controller chooses an attachment before the machine connects.
    world.controller.converge()
    return host


def standing(world, host):
    world.converge()
    shown = world.api.ok(f"GET /v1/hosts/{host.id}")
    return shown["status"], shown["attachment"]


def test_a_new_host_without_vlans_gets_another_attachment_and_keeps_it(world):
    host = delegate(world)

    assert standing(world, host) == ("READY", "address-pair")
    assert "VLANs" in world.api.ok(f"GET /v1/hosts/{host.id}")["attachment_reason"]
    assert world.neutron.tables["trunks"] == {}
    world.server(with_port=True, on=host)

    host.has_vlans = True
    host.disconnect()
    assert standing(world, host) == ("READY", "address-pair")


@pytest.mark.parametrize("wanted", ["trunk", "auto"])
def test_a_host_cannot_talk_itself_off_a_trunk_that_it_has_or_that_its_owner_chose(world, wanted):
    host = delegate(world, has_vlans=wanted == "auto", wanted_attachment=wanted)
    world.converge()

    host.has_vlans = False
    host.disconnect()

    assert standing(world, host) == ("UNAVAILABLE", "trunk")
    assert set(world.conditions(host)) == {"NoVlans"}


def test_an_agent_that_is_too_old_to_say_keeps_its_trunk(world):
    def older(request):
        del host.tricks[messages.Describe]
        report = host.answer(request)
        host.tricks[messages.Describe] = older
        known = tuple(each for each in report.capabilities if "vlan" not in each)
        return replace(report, capabilities=known)

    host = delegate(world)
    host.tricks[messages.Describe] = older

    assert standing(world, host) == ("READY", "trunk")
