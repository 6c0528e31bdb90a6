"""From Neutron's ports and groups to each host's table of direct paths."""

import msgspec
import pytest

from nova_nested.cloud import neutron
from nova_nested.protocol import messages, wire
from nova_nested.protocol.messages import Policy, Rule
from nova_nested.protocol.peers import Peer
from nova_nested.wiring import direct
from tests.unit.samples import an_id

HERE, THERE, THIRD = (an_id(each) for each in (1, 2, 3))
NETWORK, OTHER_NETWORK = an_id(10), an_id(11)


def port(number, *groups, network=NETWORK, **fields):
    high, low = divmod(number, 256)
    usual = {"fixed_ips": (neutron.Address(f"10.0.{high}.{low}"),), "security_groups": groups}
    mac = f"fa:16:3e:00:{high:02x}:{low:02x}"
    return neutron.Port(an_id(1000 + number), network, mac, **usual | fields)


def table(placed, rules=(), host=HERE, **address_groups):
    """`placed` has each port's host. The group "own" has these rules."""
    groups = {name: neutron.SecurityGroup(name) for name in ("own", "named")}
    groups["own"] = neutron.SecurityGroup("own", tuple(rules))
    listed = {name: neutron.AddressGroup(name, each) for name, each in address_groups.items()}
    facts = direct.Facts({each.id: each for each in placed}, groups, listed)
    networks = direct.networks({each.id: at for each, at in placed.items()}, facts)
    peers = [Peer(each, "0" * 64, (), bytes(32)) for each in direct.neighbours(host, networks)]
    made = direct.table(host, networks, peers)
    assert msgspec.msgpack.decode(wire.encode(made), type=messages.SetDirectPaths) == made
    return made


def policy_of(made, of):
    (network,) = made.networks
    return next(network.policies[each.policy] for each in network.ports if each.id == of.id)


def ingress(**fields):
    return neutron.GroupRule("ingress", "IPv4", **fields)


def test_a_host_learns_only_of_the_networks_on_which_it_has_a_port():
    apart = {port(n, network=OTHER_NETWORK): at for n, at in ((4, THERE), (5, THIRD))}

    made = table({port(2): HERE, port(3): THERE, **apart})

    assert [each.host_id for each in made.peers] == [THERE]
    assert [(each.id, len(each.ports)) for each in made.networks] == [(NETWORK, 2)]


def test_a_port_has_its_fixed_and_link_local_addresses_and_none_of_its_pairs():
    paired = port(2, allowed_address_pairs=(neutron.Address("10.0.0.99", "fa:16:3e:00:00:02"),))

    made = table({paired: HERE, port(3, port_security_enabled=False): HERE})

    one, other = made.networks[0].ports
    assert one.addresses == ("10.0.0.2", "fe80::f816:3eff:fe00:2")
    assert (made.networks[0].policies[one.policy], other.policy) == (Policy(), None)


@pytest.mark.parametrize(
    "rule",
    [
        ingress(remote_ip_prefix="10.0.0.2/31"),
        ingress(remote_group_id="named"),
        ingress(remote_address_group_id="listed"),
    ],
)
def test_a_rule_is_cut_down_to_the_addresses_that_the_host_needs_it_for(rule):
    mine, theirs = port(6, "own"), port(7, "own")
    placed = {port(2, "named"): HERE, port(3, "named"): THIRD, mine: HERE, theirs: THERE}
    placed[port(8, "named", network=OTHER_NETWORK)] = THERE
    secret = ingress(protocol="tcp", remote_ip_prefix="192.0.2.0/24")

    made = table(placed, [rule, secret], listed=("10.0.0.2/31", "198.51.100.7/32"))

    assert policy_of(made, mine).rules == (Rule("ingress", 4, peers=("10.0.0.2", "10.0.0.3")),)
    assert policy_of(made, theirs).rules == (Rule("ingress", 4, peers=("10.0.0.2",)),)


def test_two_ports_that_seem_to_have_one_address_are_both_left_to_neutron():
    twin = port(4, fixed_ips=port(3).fixed_ips)

    made = table({port(2): HERE, port(3): THERE, twin: THIRD, port(5): HERE})

    assert [each.id for each in made.networks[0].ports] == [port(2).id, port(5).id]


def test_a_port_whose_group_could_not_be_read_is_left_to_neutron():
    assert table({port(2): HERE, port(3, "unread"): THERE}) == messages.SetDirectPaths()


def test_a_table_keeps_to_its_limits_and_the_hosts_own_ports_come_first():
    others = {port(n): an_id(100 + n % 70) for n in range(2, 2 + 2 * messages.MAX_DIRECT_PORTS)}

    made = table({**others, (own := port(9000)): HERE})

    (network,) = made.networks
    assert (len(network.ports), network.ports[0].id) == (messages.MAX_DIRECT_PORTS, own.id)
    assert len(made.peers) == messages.MAX_DIRECT_PEERS
