"""For `up --ovs`: Neutron's own agents in place of OVN, on the same userspace datapath."""

from collections.abc import Mapping

from nova_nested.lab import layout, ovn
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab

# In place of those for OVN.
SERVER = {
    "service_plugins": "router,trunk",
    "dhcp_agent_notification": True,
    "rpc_workers": 1,
    "rpc_state_report_workers": 0,
}
# No other user can read the leases in the lab's folder.
DNSMASQ = "user=root\n"
ML2 = {
    "ml2": {
        "type_drivers": "flat,vxlan",
        "project_network_types": "vxlan",
        "mechanism_drivers": "openvswitch",
        "extension_drivers": "port_security,dns",
    },
    "ml2_type_vxlan": {"vni_ranges": "1:500"},
}


def agents_file(lab: Lab) -> Mapping[str, Mapping[str, object]]:
    # They are root already, and sudo would not find the lab's programs.
    helper = {"helper_command": "privsep-helper"}
    return {
        "DEFAULT": {
            "host": layout.FAKE_COMPUTE,
            "interface_driver": "openvswitch",
            "enable_metadata_proxy": False,
            "dnsmasq_config_file": lab.etc / "dnsmasq.conf",
        },
        "agent": {"root_helper": "", "tunnel_types": "vxlan", "polling_interval": 1},
        "ovs": {
            "datapath_type": "netdev",
            "bridge_mappings": ovn.MAPPINGS,
            # There is no second node, so no tunnel is ever made.
            "local_ip": "127.0.0.1",
            "ovsdb_connection": "unix:/run/openvswitch/db.sock",
        },
        "securitygroup": {"firewall_driver": "openvswitch"},
        **{
            f"privsep{each}": helper
            for each in ("", "_dhcp_release", "_ovs_vsctl", "_namespace", "_conntrack", "_link")
        },
    }


def rpc_server(lab: Lab) -> Daemon:
    return _neutron(lab, "rpc-server", "Loaded extension: trunk", "plugins/ml2/ml2_conf.ini")


def agents(lab: Lab) -> list[Daemon]:
    """A call that comes before the RPC server listens is lost, and is waited for a minute."""
    ready = {
        "openvswitch-agent": "Agent initialized successfully",
        "dhcp-agent": "DHCP agent started",
        "l3-agent": "L3 agent started",
    }
    return [_neutron(lab, name, words, "neutron-agents.conf") for name, words in ready.items()]


def _neutron(lab: Lab, name: str, ready: str, file: str) -> Daemon:
    files = (f"--config-file={lab.etc / each}" for each in ("neutron.conf", file))
    return Daemon(f"neutron-{name}", [f"neutron-{name}", *files], ready)
