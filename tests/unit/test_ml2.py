"""Our ML2 driver, with a fake of Neutron's plugins."""

import itertools
import sys
import types
from unittest import mock

import pytest
from neutron_lib import exceptions
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api

from nova_nested.common import names
from tests.unit import samples

# Neutron imports eventlet, which Nova 34 forbids once another test has started it in this process.
FINDERS = [each for each in sys.meta_path if each.__module__ != "nova.monkey_patch"]
with mock.patch.object(sys, "meta_path", FINDERS):
    from neutron.plugins.ml2 import managers

    from nova_nested import ml2
    from nova_nested.neutron_extensions import nested_members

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
    levels = mock.Mock(**{"get_objects.return_value": [mock.Mock(host=HOST)]})
    monkeypatch.setattr(ml2.objects, "load_class", lambda name: levels)

    def update(is_admin=False, **changes):
        context = mock.Mock(is_admin=is_admin)
        payload = types.SimpleNamespace(context=context, states=(PARENT | carrying, changes))
        ml2.NestedMechanismDriver()._before_update("port", "update", None, payload)

    update(name="renamed")
    update(is_admin=True, device_id="")
    with pytest.raises(ml2.CarriesServers, match="server child"):
        update(device_id="")


class OtherDriver(api.MechanismDriver):
    """A fake, which votes as it is told and whose agent on `near` reaches every segment."""

    def __init__(self, vote=None):
        self.check_vlan_transparency = self.check_vlan_qinq = lambda context: vote

    def initialize(self):
        pass

    def filter_hosts_with_segment_access(self, context, segments, candidate_hosts, agent_getter):
        return candidate_hosts & {"near"}


def manager_of(monkeypatch, drivers):
    """Neutron's own."""
    manager = object.__new__(managers.MechanismManager)
    manager.ordered_mech_drivers = [mock.Mock(obj=each) for each in drivers]
    manager.host_filtering_supported = manager.is_host_filtering_supported()
    monkeypatch.setattr(directory, "get_plugin", lambda: mock.Mock(mechanism_manager=manager))
    return manager


@pytest.mark.parametrize("feature", ["vlan_transparent", "qinq"])
def test_the_other_drivers_alone_decide_on_a_network_that_carries_vlans(monkeypatch, feature):
    def is_accepted(*drivers):
        try:
            manager = manager_of(monkeypatch, drivers)
            manager.create_network_precommit(mock.Mock(current={feature: True}))
        except exceptions.NeutronException:
            return False
        return True

    for count in range(3):
        for votes in itertools.product([True, False, None], repeat=count):
            others = [OtherDriver(each) for each in votes]
            assert is_accepted(ml2.NestedMechanismDriver(), *others) == is_accepted(*others), votes


def test_dhcp_goes_only_to_hosts_that_reach_the_network(monkeypatch):
    manager = manager_of(monkeypatch, [ml2.NestedMechanismDriver(), OtherDriver()])

    assert manager.filter_hosts_with_segment_access(None, [], ["near", "far"], None) == {"near"}


def test_each_default_of_the_driver_interface_that_we_keep_is_known_to_be_neutral():
    """When Neutron adds a method, read what its manager makes of the default."""
    neutral = {
        *("get_workers", "start_rpc_listeners", "supported_extensions"),
        *("is_host_filtering_supported", "provider_network_attribute_updates_supported"),
        *("resource_provider_uuid5_namespace", "responsible_for_ports_allocation"),
    }
    kept = vars(api.MechanismDriver).keys() - vars(ml2.NestedMechanismDriver).keys()

    assert {each for each in kept if each[0] != "_" and not each.endswith("commit")} == neutral


@pytest.mark.parametrize(
    ("drivers", "expected"),
    [("ovn", False), ("openvswitch", True), ("ovn openvswitch", False), ("vendor", False)],
)
def test_address_pairs_are_members_only_where_the_clouds_firewall_says_so(drivers, expected):
    assert nested_members.counts_address_pairs(["nested", *drivers.split()]) == expected
