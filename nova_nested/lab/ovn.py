"""The lab's data plane: OVN with one chassis, on Open vSwitch's userspace datapath."""

from collections.abc import Mapping

from nova_nested.lab import layout, programs
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab

NORTH, SOUTH = "unix:/run/ovn/nb.sock", "unix:/run/ovn/sb.sock"
SWITCH_SCHEMA = "/usr/share/openvswitch/vswitch.ovsschema"
_DATABASES = {
    "ovn-nb": ("/usr/share/ovn/ovn-nb.ovsschema", NORTH),
    "ovn-sb": ("/usr/share/ovn/ovn-sb.ovsschema", SOUTH),
    "ovsdb": (SWITCH_SCHEMA, "unix:/run/openvswitch/db.sock"),
}
# The Linux bridge that joins each physical network to the test hosts.
WIRES = {layout.PHYSICAL_NETWORK: "data", layout.RACK_NETWORK: "rack"}
_PHYSICAL = (*WIRES, layout.PUBLIC_NETWORK)
MAPPINGS = ",".join(f"{each}:br-{each}" for each in _PHYSICAL)
LOGGING = ("-vconsole:info", "-vsyslog:off")
# OVN gives each connection a NAT that changes nothing, if the switch can do that. The userspace
# conntrack of Open vSwitch 3.1.0 aborts when a packet of such a connection comes after it expired.
_WITHOUT_EMPTY_NAT = """
    until datapath=$(ovs-vsctl get open . datapaths:netdev 2>/dev/null); do sleep 0.1; done
    ovs-vsctl wait-until datapath "$datapath" capabilities:ct_zero_snat=true
    ovs-vsctl set datapath "$datapath" capabilities:ct_zero_snat=false
"""
AVOID_CONNTRACK_CRASH = ("timeout", "120", "sh", "-ec", _WITHOUT_EMPTY_NAT)


def create_databases(lab: Lab) -> None:
    for name, (schema, _) in _DATABASES.items():
        programs.run(lab, "ovsdb-tool", "create", lab.run / f"{name}.db", schema)


def databases(lab: Lab) -> list[Daemon]:
    return [
        Daemon(
            name,
            ["ovsdb-server", lab.run / f"{name}.db", f"--remote=p{address}", *LOGGING],
            "(Open vSwitch)",
        )
        for name, (_, address) in _DATABASES.items()
    ]


def daemons(with_ovn: bool = True) -> list[Daemon]:
    northd = ["ovn-northd", f"--ovnnb-db={NORTH}", f"--ovnsb-db={SOUTH}"]
    ovns = [
        Daemon("ovn-northd", [*northd, *LOGGING], "connected"),
        Daemon("ovn-controller", ["ovn-controller", *LOGGING], "connected"),
    ]
    switch = Daemon("ovs-vswitchd", ["ovs-vswitchd", "--pidfile", *LOGGING], "connected")
    return [switch, *(ovns if with_ovn else ())]


def describe_chassis(lab: Lab) -> None:
    more = {
        "ovn-bridge-mappings": MAPPINGS,
        "ovn-cms-options": "enable-chassis-as-gw",
    }
    programs.run(lab, *chassis_command(layout.FAKE_COMPUTE, "127.0.0.1", more))


def chassis_command(name: str, address: str, more: Mapping[str, str] = {}) -> list[str]:
    settings = {
        "system-id": name,
        "hostname": name,
        "ovn-remote": SOUTH,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": address,
        "ovn-bridge-datapath-type": "netdev",
        **more,
    }
    pairs = (f'external_ids:{name}="{value}"' for name, value in settings.items())
    return ["ovs-vsctl", "--no-wait", "init", "--", "set", "open", ".", *pairs]


def wire(lab: Lab) -> None:
    for bridge in (f"br-{each}" for each in _PHYSICAL):
        programs.run(
            lab,
            "ovs-vsctl",
            "add-br",
            bridge,
            "--",
            "set",
            "bridge",
            bridge,
            "datapath_type=netdev",
        )
    public = f"br-{layout.PUBLIC_NETWORK}"
    lines = [f"link set br-{name} master {bridge} up" for name, bridge in WIRES.items()]
    lines += [f"address add {layout.PUBLIC_PREFIX}.1/24 dev {public}", f"link set {public} up"]
    programs.run(lab, "ip", "-batch", "-", feed="\n".join(lines) + "\n")
