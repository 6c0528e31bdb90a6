"""The lab's data plane: OVN with one chassis, on Open vSwitch's userspace datapath."""

from nova_nested.lab import layout, programs
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab

NORTH, SOUTH = "unix:/run/ovn/nb.sock", "unix:/run/ovn/sb.sock"
_DATABASES = {
    "ovn-nb": ("/usr/share/ovn/ovn-nb.ovsschema", NORTH),
    "ovn-sb": ("/usr/share/ovn/ovn-sb.ovsschema", SOUTH),
    "ovsdb": ("/usr/share/openvswitch/vswitch.ovsschema", "unix:/run/openvswitch/db.sock"),
}
# The Linux bridge that joins each physical network to the test hosts.
WIRES = {layout.PHYSICAL_NETWORK: "data", layout.RACK_NETWORK: "rack"}
_PHYSICAL = (*WIRES, layout.PUBLIC_NETWORK)
_LOGGING = ("-vconsole:info", "-vsyslog:off")


def create_databases(lab: Lab) -> None:
    for name, (schema, _) in _DATABASES.items():
        programs.run(lab, "ovsdb-tool", "create", lab.run / f"{name}.db", schema)


def databases(lab: Lab) -> list[Daemon]:
    return [
        Daemon(
            name,
            ["ovsdb-server", lab.run / f"{name}.db", f"--remote=p{address}", *_LOGGING],
            "(Open vSwitch)",
        )
        for name, (_, address) in _DATABASES.items()
    ]


def daemons() -> list[Daemon]:
    northd = ["ovn-northd", f"--ovnnb-db={NORTH}", f"--ovnsb-db={SOUTH}"]
    return [
        Daemon("ovs-vswitchd", ["ovs-vswitchd", "--pidfile", *_LOGGING], "connected"),
        Daemon("ovn-northd", [*northd, *_LOGGING], "connected"),
        Daemon("ovn-controller", ["ovn-controller", *_LOGGING], "connected"),
    ]


def describe_chassis(lab: Lab) -> None:
    settings = {
        "system-id": layout.FAKE_COMPUTE,
        "hostname": layout.FAKE_COMPUTE,
        "ovn-remote": SOUTH,
        # There is no second chassis, so no tunnel is ever made.
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": "127.0.0.1",
        "ovn-bridge-datapath-type": "netdev",
        "ovn-bridge-mappings": ",".join(f"{each}:br-{each}" for each in _PHYSICAL),
        "ovn-cms-options": "enable-chassis-as-gw",
    }
    pairs = (f'external_ids:{name}="{value}"' for name, value in settings.items())
    programs.run(lab, "ovs-vsctl", "--no-wait", "init", "--", "set", "open", ".", *pairs)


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
