"""Letting a test host play a server of the fake compute node, by giving it that server's port."""

from typing import Any

from nova_nested.lab import layout, machines, ovn, programs, seed, whole_machine
from nova_nested.lab.layout import Lab, LabError

# The machine's kernel may have no 802.1Q, so a second Open vSwitch does the tagging.
_SWITCH = """
if [ ! -S /run/openvswitch/db.sock ]; then
    mkdir -p /run/openvswitch
    ovsdb-tool create /run/openvswitch/conf.db /usr/share/openvswitch/vswitch.ovsschema
    ovsdb-server /run/openvswitch/conf.db --remote=punix:/run/openvswitch/db.sock --detach
    ovs-vswitchd --detach
fi >/dev/null 2>&1
ovs-vsctl add-br {name} -- set bridge {name} datapath_type=netdev other-config:hwaddr={mac} \\
    -- add-port {name} {wire}
sysctl -qw net.ipv6.conf.{wire}.disable_ipv6=1
ip link set {wire} arp off up
"""


def plug(lab: Lab, host: str, port_name: str, vlans: bool) -> None:
    neutron = seed.connect(lab, "admin").network
    port = _find(neutron, port_name)
    outer, name = _names(host, port.id)
    is_whole = host == layout.MACHINE
    needs_switch = vlans and not is_whole
    wire = f"w{name}" if needs_switch else name
    if not is_whole:
        veth = ("type", "veth", "peer", wire, "netns", machines.holder(lab, host).pid)
        programs.run(lab, "ip", "link", "add", outer, "up", *veth)
    programs.run(lab, "sysctl", "-qw", f"net.ipv6.conf.{outer}.disable_ipv6=1")
    programs.run(
        lab,
        *("ovs-vsctl", "add-port", "br-int", outer),
        *("--", "set", "interface", outer, f"external_ids:iface-id={port.id}"),
        f'external_ids:attached-mac="{port.mac_address}"',
    )
    # The userspace datapath does not finish checksums that were left to the hardware.
    lines = [] if is_whole else [f"ethtool -K {wire} tx off >/dev/null"]
    # The host's bridges are on the provider networks too, and would answer for the port's address.
    lines += [f"sysctl -qew net.ipv4.conf.br-{each}.arp_ignore=1" for each in ovn.WIRES]
    if needs_switch:
        lines.append(_SWITCH.format(name=name, wire=wire, mac=port.mac_address))
    else:
        lines.append(f"ip link set {name} address {port.mac_address}")
    lines.append(f"sysctl -qw net.ipv6.conf.{name}.accept_ra=0 net.ipv6.conf.{name}.accept_dad=0")
    lines.append(f"ip link set {name} mtu {neutron.get_network(port.network_id).mtu} up")
    for fixed in port.fixed_ips:
        length = neutron.get_subnet(fixed["subnet_id"]).cidr.partition("/")[2]
        lines.append(f"ip address add {fixed['ip_address']}/{length} dev {name}")
    if machines.run_on(lab, host, ["sh", "-ec", "\n".join(lines)]):
        raise LabError(f"Cannot set the port up on {host}.")


def unplug(lab: Lab, host: str, port_id: str) -> None:
    outer, name = _names(host, port_id)
    programs.run(lab, "ovs-vsctl", "--if-exists", "del-port", outer)
    script = f"""
        [ ! -S /run/openvswitch/db.sock ] || ovs-vsctl --if-exists del-br {name}
        ip link delete w{name} 2>/dev/null || ip link delete {name} 2>/dev/null
    """
    if host == layout.MACHINE:
        script = f"ip address flush dev {name}; ip link set {name} down"
    machines.run_on(lab, host, ["sh", "-c", script])


def _find(neutron: Any, name: str) -> Any:
    port = neutron.find_port(name)
    if port is None:
        raise LabError(f"There is no port {name}. See 'openstack port list'.")
    return port


def _names(host: str, port_id: str) -> tuple[str, str]:
    if host == layout.MACHINE:
        return whole_machine.PORT_TAP, whole_machine.PORT_DEVICE
    short = "".join(filter(str.isalnum, port_id))[:8]
    return f"tap{short}", f"p{short}"
