"""The options of nova-nested.conf, which the API, the controller and compute share."""

import socket
from collections.abc import Sequence

from keystoneauth1 import loading
from oslo_config import cfg, types
from oslo_log import log

import nova_nested
from nova_nested.common import aggregate_metadata, monitoring

SERVICE_AUTH = "service_auth"

_GROUPS: dict[str, list[cfg.Opt]] = {
    "api": [
        cfg.HostAddressOpt("bind_host", default="127.0.0.1", help="Where nova-nested-api listens."),
        cfg.PortOpt("bind_port", default=8790, help="The port of nova-nested-api."),
        cfg.IntOpt("workers", default=2, min=1, help="Processes of nova-nested-api."),
        cfg.IntOpt("max_limit", default=1000, min=1, help="The most items in one page."),
        cfg.IntOpt(
            "max_depth",
            default=3,
            min=1,
            max=aggregate_metadata.DEEPEST,
            help="How many delegated hosts may stand on one another. 1 forbids delegating a child.",
        ),
    ],
    "quota": [
        cfg.IntOpt("zones", default=100, min=0, help="Zones that a project may have."),
        cfg.IntOpt("hosts", default=1000, min=0, help="Hosts that a project may have."),
        cfg.IntOpt("pools", default=100, min=0, help="Pools that a project may have."),
        cfg.IntOpt("tokens", default=200, min=0, help="Unused join tokens that it may have."),
        cfg.IntOpt(
            "zone_vcpus",
            default=1_000_000,
            min=0,
            help="The most vCPUs that one zone's hosts offer together, after their reserves and "
            "allocation ratios.",
        ),
        cfg.IntOpt("zone_memory_mb", default=2**31 - 1, min=0, help="The same for MiB of memory."),
        cfg.IntOpt("zone_disk_gb", default=100_000_000, min=0, help="The same for GiB of disk."),
    ],
    "join": [
        cfg.URIOpt(
            "gateway_url",
            schemes=["wss"],
            max_length=300,
            sample_default="wss://nested.example.com:8791",
            help="The gateway's address as hosts reach it. Every join token carries it.",
        ),
        cfg.Opt(
            "project_gateway_urls",
            type=types.Dict(types.URI(max_length=300, schemes=["wss"])),
            default={},
            help="PROJECT_ID:URL for each project whose hosts join through the gateways of another "
            "cell. Change a project's entry only while it has no hosts.",
        ),
        cfg.IntOpt("token_lifetime", default=3600, min=1, help="Seconds that a join token lasts."),
        cfg.StrOpt(
            "package_dir",
            default="/var/lib/nova-nested-packages",
            help="The folder that 'nova-nested-manage agent build' fills. The API and the "
            "controller read it, and every gateway needs the same files. While it is empty, join "
            "commands work only on machines that already have the agent.",
        ),
        cfg.StrOpt(
            "agent_package",
            deprecated_for_removal=True,
            deprecated_reason="Hosts install the package of 'nova-nested-manage agent build'.",
            sample_default="nova-nested[agent] @ https://example.com/nova_nested.whl",
            help="The pip requirement from which the join scripts of clients before microversion "
            "1.7 install the agent.",
        ),
    ],
    "pki": [
        cfg.StrOpt(
            "authority_file",
            default="/etc/nova-nested/pki/ca.crt",
            help="The certificate of the authority that signs for the gateway and the hosts. "
            "During a rotation it holds two.",
        ),
        cfg.StrOpt(
            "authority_key_file",
            default="/etc/nova-nested/pki/ca.key",
            help="The authority's key. Of the services, only compute reads it.",
        ),
        cfg.IntOpt(
            "certificate_lifetime",
            default=7 * 24 * 3600,
            min=10,
            help="Seconds that a host's certificate lasts. It is renewed at half that.",
        ),
    ],
    "network": [
        cfg.ListOpt(
            "open_physical_networks",
            default=[],
            help="Physical networks whose flat networks the hosts of every zone may put servers "
            "on. A host's owner can send anything there. To allow one zone only, use "
            "'openstack nested zone set --network'.",
        ),
        cfg.IntOpt(
            "max_address_pairs",
            default=10,
            min=0,
            help="Neutron's max_allowed_address_pair, which its API does not tell.",
        ),
        cfg.FloatOpt(
            "poll_interval",
            default=5,
            min=0.5,
            help="Seconds between a worker's looks at its servers' ports and security groups.",
        ),
        cfg.ListOpt(
            "fallback_name_servers",
            item_type=types.IPAddress(),
            default=[],
            help="For a child whose subnet names none, and has no DHCP agent to ask. Neutron gives "
            "its own only by DHCP. With ML2/OVN, repeat its [ovn] dns_servers here.",
        ),
    ],
    "tunnel": [
        cfg.BoolOpt(
            "enabled",
            default=True,
            help="Whether hosts may use tunnels, once a nova-nested-tunnel runs. Set to false for "
            "the controller and the workers, it also cuts off the ports that use one.",
        ),
        cfg.BoolOpt(
            "direct_paths",
            default=True,
            help="Whether tunnelled ports of one zone exchange frames without the cloud. Set it to "
            "false for the workers if Neutron's switch must see all traffic, as for firewall "
            "groups, logging or mirroring.",
        ),
        cfg.StrOpt(
            "host",
            default=socket.gethostname(),
            sample_default="<this machine's name>",
            max_length=255,
            help="The name that 'openstack network agent list' shows for the machine of this "
            "nova-nested-tunnel.",
        ),
        cfg.IntOpt(
            "host_mbps",
            default=1000,
            min=0,
            help="Megabits a second that one host may send through this service, and as many that "
            "it may receive. 0 is no limit.",
        ),
        cfg.IntOpt(
            "lease_lifetime",
            default=6,
            min=3,
            help="Seconds after which a silent service gets no more ports. Those of a host that "
            "has no stream to it then go to another.",
        ),
        cfg.StrOpt(
            "relay_user",
            default="nobody",
            help="The Unix user of the processes that read what hosts send.",
        ),
        cfg.StrOpt(
            "state_dir",
            default="/var/lib/nova-nested-tunnel",
            help="Where the service notes its ports and its relays, for its next start.",
        ),
        *monitoring.options(),
    ],
    "volume": [
        cfg.ListOpt(
            "backends",
            default=[],
            help="The plugins that open Cinder volumes on a worker's machine, in order of "
            "preference: rbd, and os-brick for the rest. With none, children have no volumes.",
        ),
        cfg.StrOpt(
            "ceph_config_dir",
            default="/etc/ceph",
            help="Holds NAME.conf and NAME.client.USER.keyring, for Cinder's RBD user. NAME is the "
            "back end's rbd_secret_uuid if there is such a file, and otherwise its cluster's name.",
        ),
        cfg.StrOpt(
            "root_helper", default="sudo", help="How os-brick starts its privileged helper."
        ),
        cfg.ListOpt(
            "barred_types",
            default=[],
            help="The names of volume types that are never attached on a delegated host.",
        ),
        cfg.IntOpt(
            "exports_per_host",
            default=64,
            min=0,
            max=1024,
            help="Volumes that one host's servers may have. Each is a process beside the worker.",
        ),
        cfg.IntOpt(
            "check_interval",
            default=30,
            min=1,
            help="Seconds between checks that Cinder still has the attachment of each export.",
        ),
    ],
    "pool": [
        cfg.ListOpt(
            "roles",
            default=["member"],
            help="The roles that the trust of a pool or a backup passes on. They must allow "
            "creating servers, images and volumes.",
        ),
        cfg.IntOpt(
            "boot_timeout", default=1800, min=1, help="Seconds that a new parent has to join."
        ),
        cfg.IntOpt(
            "heal_after",
            default=180,
            min=1,
            help="Seconds of silence after which a pool that heals replaces a host, and a zone "
            "that heals starts that host's servers elsewhere.",
        ),
        cfg.IntOpt(
            "scale_interval",
            default=120,
            min=1,
            help="Seconds between two changes of size, for a pool that follows its free capacity.",
        ),
        cfg.IntOpt(
            "standby_hosts",
            default=40,
            min=1,
            help="The most hosts that a pool with bounds registers before they exist, and so the "
            "most that one burst of creates can start. Each is a provider in Placement.",
        ),
    ],
    "controller": [
        cfg.IntOpt(
            "resync_interval",
            default=15,
            min=1,
            help="Seconds between passes when nothing wakes the controller.",
        ),
        cfg.IntOpt(
            "lease_lifetime",
            default=30,
            min=5,
            help="Seconds after which another copy of the controller takes over from a silent one.",
        ),
        cfg.IntOpt(
            "absent_after",
            default=24 * 3600,
            min=60,
            help="Seconds of silence after which a host's compute service is forced down, so that "
            "its old version cannot block an upgrade of Nova. It is lifted when the host returns.",
        ),
        cfg.BoolOpt(
            "enable_new_services",
            default=False,
            help="Enable a delegated host's compute service when Nova has made it disabled, as "
            "Nova's own enable_new_services = false does. Otherwise an administrator enables each.",
        ),
        *monitoring.options(),
    ],
    "compute": [
        cfg.ListOpt(
            "nova_config_files",
            default=["/etc/nova/nova-cpu.conf"],
            help="Nova's configuration for a compute node of this cell: no database section.",
        ),
        cfg.StrOpt(
            "socket",
            default="/run/nova-nested/compute.sock",
            help="Where this worker listens for its gateway. Whoever can open it can pose as any "
            "host, so only the gateway's group should.",
        ),
        cfg.StrOpt(
            "gateway_url",
            help="The URL by which hosts reach this worker. Needed only with [join] "
            "project_gateway_urls, so that a pool's standby hosts are registered in its own cell.",
        ),
        cfg.StrOpt("socket_group", help="The gateway's Unix group, which may open the socket."),
        cfg.IntOpt(
            "lease_lifetime",
            default=15,
            min=5,
            help="Seconds after which a silent worker's hosts may go to another. A worker that "
            "cannot reach the database for nearly as long restarts.",
        ),
        cfg.PortOpt(
            "console_port",
            default=0,
            help="Where Nova's serial proxy reaches this worker, on Nova's [serial_console] "
            "proxyclient_address. 0 takes any free port. With Nova 33, each console has a port "
            "of Nova's [serial_console] port_range instead.",
        ),
        cfg.PortOpt(
            "vnc_port",
            default=0,
            help="Where Nova's noVNC proxy reaches this worker, on Nova's [vnc] "
            "server_proxyclient_address. 0 takes any free port. With Nova 33, each console has "
            "a port from 5900 up instead.",
        ),
        cfg.IntOpt(
            "live_migration_seconds_per_gib",
            default=800,
            min=1,
            help="How long a live migration may take for each GiB of the VM's memory and local "
            "disks, of which it counts at least two. It is then undone.",
        ),
        cfg.IntOpt("builds_per_host", default=4, min=1, help="Concurrent builds on one host."),
        cfg.IntOpt(
            "idle_audit_interval",
            default=14400,
            min=60,
            help="Seconds between Nova's audits of a host on which nothing has been done for five "
            "minutes. Its servers' power states are compared with Nova's four times as often.",
        ),
        cfg.IntOpt(
            "call_timeout",
            default=60,
            min=1,
            help="Seconds that a host has to answer an ordinary request, and that a transfer "
            "may stand still.",
        ),
        cfg.IntOpt(
            "build_timeout",
            default=900,
            min=1,
            help="Seconds that a host has to unpack an image, or to create a server.",
        ),
        cfg.IntOpt(
            "transfers_per_project",
            default=4,
            min=1,
            help="Images that a worker sends to one project's hosts at a time. Each waits whole "
            "in Nova's tempdir meanwhile.",
        ),
        cfg.ListOpt(
            "barred_image_properties",
            default=["nested_barred=true"],
            help="An image with any of these NAME=VALUE is never sent to a delegated host, "
            "and nor is a volume that is made of it.",
        ),
        cfg.IntOpt(
            "quarantine_offences",
            default=5,
            min=1,
            help="Breaches of the protocol that put a host in quarantine.",
        ),
        cfg.IntOpt(
            "quarantine_window",
            default=3600,
            min=1,
            help="Seconds within which they have to fall.",
        ),
        *monitoring.options(),
    ],
}


def new() -> cfg.ConfigOpts:
    """Options of our own: in compute, the global ones are Nova's."""
    conf = cfg.ConfigOpts()
    for group, options in _GROUPS.items():
        conf.register_opts(options, group)
    loading.register_auth_conf_options(conf, SERVICE_AUTH)
    loading.register_session_conf_options(conf, SERVICE_AUTH)
    conf.register_opts(_endpoint_options(), SERVICE_AUTH)
    return conf


def parse(conf: cfg.ConfigOpts, arguments: Sequence[str]) -> None:
    try:
        conf(list(arguments), project="nova-nested", version=nova_nested.__version__)
        # oslo.config would find a wrong value only at its first use, in the middle of a request.
        for group in _GROUPS:
            dict(conf[group])
    except cfg.Error as error:
        raise SystemExit(str(error)) from None


def load_with_logging(arguments: Sequence[str], flags: Sequence[cfg.Opt] = ()) -> cfg.ConfigOpts:
    conf = new()
    conf.register_cli_opts(flags)
    log.register_options(conf)
    parse(conf, arguments)
    log.setup(conf, "nova-nested")
    return conf


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    credentials = [
        *loading.get_auth_common_conf_options(),
        *loading.get_auth_plugin_conf_options("v3password"),
        *loading.get_session_conf_options(),
        *_endpoint_options(),
    ]
    return [*_GROUPS.items(), (SERVICE_AUTH, credentials)]


def _endpoint_options() -> list[cfg.Opt]:
    return [
        cfg.StrOpt("region_name", help="The region of the Nova that hosts are delegated to."),
        cfg.ListOpt(
            "interface",
            default=["internal", "public"],
            help="Which of each service's endpoints to use, in order of preference.",
        ),
    ]
