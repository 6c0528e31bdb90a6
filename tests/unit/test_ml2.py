"""Our ML2 driver, with a fake of Neutron's plugins."""

import sys
import types
from unittest import mock

import pytest
from neutron_lib.plugins import directory

from nova_nested.common import names
from tests.unit import samples

# Neutron imports eventlet, which Nova 34 forbids once another test has started it in this process.
FINDERS = [each for each in sys.meta_path if each.__module__ != "nova.monkey_patch"]
with mock.patch.object(sys, "meta_path", FINDERS):
    from nova_nested import ml2

HOST = names.service_name(samples.an_id(1))
PARENT = {"id": "parent", "device_id": "vm", "network_id": "net"}
CHILD = {"id": "port", "device_id": "child", "device_owner": "compute:zone", "binding:host_id": ""}


def bound(host, **port):
    context = mock.Mock(
        host=host, current={"id": "port", **port}, segments_to_bind=[{"id": "segment"}]
    )
    with mock.patch.object(ml2.objects, "load_class"):
        ml2.NestedMechanismDriver().bind_port(context)
    return context.set_binding.call_args


def test_only_ordinary_ports_on_delegated_hosts_are_bound():
    assert bound(HOST).args[0] == "segment"
    assert bound("compute-1") is bound(HOST, **{"binding:vnic_type": "direct"}) is None


@pytest.mark.parametrize(("up_on", "status"), [(HOST, "ACTIVE"), ("elsewhere", "DOWN")])
def test_a_port_is_active_only_on_the_host_where_it_is_up(up_on, status):
    profile = {"binding:profile": {names.UP_ON: f"{up_on}/1"}}

    assert bound(HOST, **profile).kwargs["status"] == status


@pytest.mark.parametrize(
    "carrying",
    [
        {"trunk_details": {"trunk_id": "trunk"}},
        {"allowed_address_pairs": [{"ip_address": "10.0.0.5"}]},
    ],
)
def test_only_an_administrator_takes_a_port_that_carries_children(monkeypatch, carrying):
    plugin = mock.Mock()
    plugin.get_trunk.return_value = {"name": HOST, "sub_ports": []}
    plugin.get_ports.return_value = [CHILD]
    monkeypatch.setattr(directory, "get_plugin", lambda *_: plugin)

    def update(is_admin=False, **changes):
        context = mock.Mock(is_admin=is_admin)
        payload = types.SimpleNamespace(context=context, states=(PARENT | carrying, changes))
        ml2.NestedMechanismDriver()._before_update("port", "update", None, payload)

    update(name="renamed")
    update(is_admin=True, device_id="")
    with pytest.raises(ml2.CarriesServers, match="server child"):
        update(device_id="")
