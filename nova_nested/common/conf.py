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
        cfg.HostAddressOpt(
            "bind_host",
            default="127.0.0.1",
            help="The address on which nova-nested-api listens. It serves plain HTTP, so put a TLS "
            "proxy in front of it.",
        ),
        cfg.PortOpt("bind_port", default=8790, help="The port on which nova-nested-api listens."),
        cfg.IntOpt("workers", default=2, min=1, help="The number of processes of nova-nested-api."),
        cfg.IntOpt(
            "max_limit",
            default=1000,
            min=1,
            help="The most items that the API returns in one page of a list.",
        ),
        cfg.IntOpt(
            "max_depth",
            default=3,
            min=1,
            max=aggregate_metadata.DEEPEST,
            help="The most layers of delegated hosts that may run on one another. With 1, a server "
            "on a delegated host cannot itself be delegated.",
        ),
    ],
    "quota": [
        cfg.IntOpt(
            "zones",
            default=100,
            min=0,
            help="The most zones that a project may have. 'openstack nested quota set' overrides "
            "each default of this section for one project.",
        ),
        cfg.IntOpt(
            "hosts",
            default=1000,
            min=0,
            help="The most hosts that a project may have, in all its zones.",
        ),
        cfg.IntOpt("pools", default=100, min=0, help="The most pools that a project may have."),
        cfg.IntOpt(
            "tokens",
            default=200,
            min=0,
            help="The most unused join tokens that a project may have, which limits how many hosts "
            "can wait to join at once.",
        ),
        cfg.IntOpt(
            "zone_vcpus",
            default=1_000_000,
            min=0,
            help="The most vCPUs that one zone's hosts offer together, after their reserves and "
            "allocation ratios.",
        ),
        cfg.IntOpt(
            "zone_memory_mb",
            default=2**31 - 1,
            min=0,
            help="The most MiB of memory that one zone's hosts offer together, after their "
            "reserves and allocation ratios.",
        ),
        cfg.IntOpt(
            "zone_disk_gb",
            default=100_000_000,
            min=0,
            help="The most GiB of disk that one zone's hosts offer together, after their reserves "
            "and allocation ratios.",
        ),
    ],
    "join": [
        cfg.URIOpt(
            "gateway_url",
            schemes=["wss"],
            max_length=300,
            sample_default="wss://nested.example.com:8791",
            help="The URL at which hosts connect to the gateway, or to the load balancer in front "
            "of several gateways. Every join token contains this URL, and the gateway's "
            "certificate is for its host name.",
        ),
        cfg.Opt(
            "project_gateway_urls",
            type=types.Dict(types.URI(max_length=300, schemes=["wss"])),
            default={},
            help="Pairs of PROJECT_ID:URL. The hosts of each listed project connect to that URL in "
            "place of gateway_url, and so join the Nova cell of those gateways. Change a "
            "project's entry only while the project has no hosts.",
        ),
        cfg.IntOpt(
            "token_lifetime",
            default=3600,
            min=1,
            help="Seconds until an unused join token expires.",
        ),
        cfg.StrOpt(
            "package_dir",
            default="/var/lib/nova-nested-packages",
            help="The folder to which 'nova-nested-manage agent build' writes the agent's "
            "packages. The API and the controller read this folder, and every gateway needs "
            "the same files. While the folder is empty, join commands work only on machines "
            "that already have the agent.",
        ),
        cfg.StrOpt(
            "agent_package",
            deprecated_for_removal=True,
            deprecated_reason="Hosts install the package of 'nova-nested-manage agent build'.",
            sample_default="nova-nested[agent] @ https://example.com/nova_nested.whl",
            help="The pip requirement from which a join script installs the agent, if its client "
            "uses a microversion before 1.7.",
        ),
    ],
    "pki": [
        cfg.StrOpt(
            "authority_file",
            default="/etc/nova-nested/pki/ca.crt",
            help="The certificate of the authority that signs the certificates of gateways and "
            "hosts. During a rotation, the file holds two certificates.",
        ),
        cfg.StrOpt(
            "authority_key_file",
            default="/etc/nova-nested/pki/ca.key",
            help="The private key of the certificate authority. nova-nested-manage and the worker "
            "(nova-nested-compute) read it, and no other service does.",
        ),
        cfg.IntOpt(
            "certificate_lifetime",
            default=7 * 24 * 3600,
            min=10,
            help="Seconds for which a host's certificate is valid. The certificate of a connected "
            "host is renewed after half of this time.",
        ),
    ],
    "network": [
        cfg.ListOpt(
            "open_physical_networks",
            default=[],
            help="The physical networks whose flat networks the hosts of every zone may put "
            "servers on. The owner of a host can send any traffic on such a network. To allow "
            "a network for one zone only, use 'openstack nested zone set --network'.",
        ),
        cfg.IntOpt(
            "max_address_pairs",
            default=10,
            min=0,
            help="The most allowed address pairs that a Neutron port may have. Set it to Neutron's "
            "max_allowed_address_pair, which Neutron's API does not show. It limits the "
            "addresses of the servers on a host with the attachment address-pair.",
        ),
        cfg.FloatOpt(
            "poll_interval",
            default=5,
            min=0.5,
            help="Seconds between a worker's checks for changes to its servers' ports and security "
            "groups.",
        ),
        cfg.ListOpt(
            "fallback_name_servers",
            item_type=types.IPAddress(),
            default=[],
            help="The DNS servers for a server whose subnet has neither name servers nor a DHCP "
            "agent. Neutron gives out its own default only by DHCP. With ML2/OVN, copy "
            "Neutron's [ovn] dns_servers here.",
        ),
    ],
    "tunnel": [
        cfg.BoolOpt(
            "enabled",
            default=True,
            help="Whether hosts may use the attachment tunnel, which also needs a running "
            "nova-nested-tunnel. Setting this option to false for the controller and the "
            "workers cuts off every port that already uses a tunnel.",
        ),
        cfg.BoolOpt(
            "direct_paths",
            default=True,
            help="Whether tunnelled ports of one zone exchange traffic directly between their "
            "hosts, without passing through the cloud. Set this option to false for the "
            "workers if Neutron's switch must see all traffic, for example for firewall "
            "groups, logging or mirroring.",
        ),
        cfg.StrOpt(
            "host",
            default=socket.gethostname(),
            sample_default="<this machine's name>",
            max_length=255,
            help="The name of the machine of this nova-nested-tunnel, as 'openstack network agent "
            "list' shows it. Neutron binds tunnelled ports to this name.",
        ),
        cfg.IntOpt(
            "host_mbps",
            default=1000,
            min=0,
            help="The most megabits per second that one host may send through this tunnel service. "
            "The same limit applies to what the host receives. 0 means no limit.",
        ),
        cfg.IntOpt(
            "lease_lifetime",
            default=6,
            min=3,
            help="Seconds after which a tunnel service that has not renewed its lease gets no new "
            "ports. The ports of each host that has no stream to that service then move to "
            "another tunnel service.",
        ),
        cfg.StrOpt(
            "relay_user",
            default="nobody",
            help="The Unix user of the relay processes, which read the frames that hosts send. It "
            "must not be root.",
        ),
        cfg.StrOpt(
            "state_dir",
            default="/var/lib/nova-nested-tunnel",
            help="The folder in which the tunnel service records its ports and relays, so that it "
            "can take them over after a restart.",
        ),
        *monitoring.options(),
    ],
    "volume": [
        cfg.ListOpt(
            "backends",
            default=[],
            help="The plugins that open Cinder volumes on a worker's machine, in order of "
            "preference: rbd for Ceph, and os-brick for other storage. With an empty list, "
            "servers on delegated hosts cannot have volumes.",
        ),
        cfg.StrOpt(
            "ceph_config_dir",
            default="/etc/ceph",
            help="The folder with NAME.conf and NAME.client.USER.keyring, where USER is Cinder's "
            "RBD user. NAME is the Cinder back end's rbd_secret_uuid if the folder has a file "
            "of that name, and otherwise the Ceph cluster's name.",
        ),
        cfg.StrOpt(
            "root_helper",
            default="sudo",
            help="The command with which os-brick starts its privileged helper.",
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
            help="The most volumes that the servers of one host may have attached. Each volume "
            "takes one process on the worker's machine.",
        ),
        cfg.IntOpt(
            "check_interval",
            default=30,
            min=1,
            help="Seconds between a worker's checks that Cinder still has the attachment of each "
            "volume that the worker serves.",
        ),
    ],
    "pool": [
        cfg.ListOpt(
            "roles",
            default=["member"],
            help="The roles that a user delegates in the Keystone trust of a pool or a backup. The "
            "roles must allow creating servers, images and volumes.",
        ),
        cfg.IntOpt(
            "boot_timeout",
            default=1800,
            min=1,
            help="Seconds that a pool's new parent has to boot and join. After this time, the boot "
            "counts as failed.",
        ),
        cfg.IntOpt(
            "heal_after",
            default=180,
            min=1,
            help="Seconds for which a host must be offline before healing starts. A pool that "
            "heals then replaces the host. A zone that heals then starts the host's servers "
            "on other hosts.",
        ),
        cfg.IntOpt(
            "scale_interval",
            default=120,
            min=1,
            help="The least number of seconds between two changes of size, for a pool that grows "
            "and shrinks with its free capacity.",
        ),
        cfg.IntOpt(
            "standby_hosts",
            default=40,
            min=1,
            help="The most standby hosts of a pool with --min and --max. A standby host is "
            "registered in Nova and Placement before its parent boots. One burst of creates "
            "can start at most this many hosts.",
        ),
    ],
    "controller": [
        cfg.IntOpt(
            "resync_interval",
            default=15,
            min=1,
            help="Seconds between the controller's passes over all zones, hosts and pools, while "
            "no change wakes the controller earlier.",
        ),
        cfg.IntOpt(
            "lease_lifetime",
            default=30,
            min=5,
            help="Seconds after which another copy of the controller takes over from a leader that "
            "has not renewed its lease.",
        ),
        cfg.IntOpt(
            "absent_after",
            default=24 * 3600,
            min=60,
            help="Seconds for which a host must be offline before its compute service is forced "
            "down, so that the service's old version cannot block an upgrade of Nova. The "
            "controller undoes this when the host returns.",
        ),
        cfg.BoolOpt(
            "enable_new_services",
            default=False,
            help="Whether the controller enables the compute service of a new host that Nova has "
            "created as disabled. Nova does that if its own enable_new_services is false. "
            "With false here too, an administrator must enable each host's service.",
        ),
        *monitoring.options(),
    ],
    "compute": [
        cfg.ListOpt(
            "nova_config_files",
            default=["/etc/nova/nova-cpu.conf"],
            help="The Nova configuration files that the worker uses, as for a compute node of the "
            "worker's cell. The files must have no database section.",
        ),
        cfg.StrOpt(
            "socket",
            default="/run/nova-nested/compute.sock",
            help="The Unix socket on which the worker listens for its gateway. Whoever can open "
            "the socket can pose as any host, so give access only to the gateway, with "
            "socket_group.",
        ),
        cfg.StrOpt(
            "gateway_url",
            help="The URL by which hosts reach this worker's gateway. Set it only together with "
            "[join] project_gateway_urls, so that a pool's standby hosts are registered in "
            "the cell of the pool's project.",
        ),
        cfg.StrOpt(
            "socket_group",
            help="The Unix group that may open the worker's socket. Set it to the gateway's group.",
        ),
        cfg.IntOpt(
            "lease_lifetime",
            default=15,
            min=5,
            help="Seconds after which other workers may take over the hosts of a worker that has "
            "not renewed its lease. A worker that cannot reach the database for nearly this "
            "long restarts.",
        ),
        cfg.PortOpt(
            "console_port",
            default=0,
            help="The port on which Nova's serial proxy reaches this worker, at Nova's "
            "[serial_console] proxyclient_address. 0 takes any free port. With Nova 33, each "
            "console has a port from Nova's [serial_console] port_range instead.",
        ),
        cfg.PortOpt(
            "vnc_port",
            default=0,
            help="The port on which Nova's noVNC proxy reaches this worker, at Nova's [vnc] "
            "server_proxyclient_address. 0 takes any free port. With Nova 33, each console "
            "has a port from 5900 up instead.",
        ),
        cfg.IntOpt(
            "live_migration_seconds_per_gib",
            default=800,
            min=1,
            help="Seconds that a live migration may take for each GiB of the VM's memory and local "
            "disks. A VM counts as at least 2 GiB. A migration that takes longer is aborted, "
            "and the VM stays on its host.",
        ),
        cfg.IntOpt(
            "builds_per_host",
            default=4,
            min=1,
            help="The most servers that are built on one host at the same time.",
        ),
        cfg.IntOpt(
            "idle_audit_interval",
            default=14400,
            min=60,
            help="Seconds between Nova's audits of the resources of an idle host. A host is idle "
            "five minutes after its last operation. The power states of its servers are "
            "compared with Nova's records four times in this interval.",
        ),
        cfg.IntOpt(
            "call_timeout",
            default=60,
            min=1,
            help="Seconds that a host has to answer an ordinary request. A transfer that makes no "
            "progress for this long is interrupted too.",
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
            help="The most images that a worker sends to one project's hosts at the same time. "
            "During its transfer, each image takes its full size in Nova's tempdir.",
        ),
        cfg.ListOpt(
            "barred_image_properties",
            default=["nested_barred=true"],
            help="Image properties, each as NAME=VALUE. An image that has any of them is never "
            "sent to a delegated host. The same holds for a volume that was created from such "
            "an image.",
        ),
        cfg.IntOpt(
            "quarantine_offences",
            default=5,
            min=1,
            help="The number of protocol violations within quarantine_window after which a host is "
            "quarantined. A quarantined host cannot connect, and its servers keep running.",
        ),
        cfg.IntOpt(
            "quarantine_window",
            default=3600,
            min=1,
            help="The period, in seconds, over which a host's protocol violations count towards "
            "quarantine_offences.",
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


def parse(conf: cfg.ConfigOpts, arguments: Sequence[str], description: str | None = None) -> None:
    try:
        version = nova_nested.__version__
        conf(list(arguments), project="nova-nested", version=version, description=description)
        # oslo.config would find a wrong value only at its first use, in the middle of a request.
        for group in _GROUPS:
            dict(conf[group])
    except cfg.Error as error:
        raise SystemExit(str(error)) from None


def load_with_logging(
    arguments: Sequence[str], flags: Sequence[cfg.Opt] = (), description: str | None = None
) -> cfg.ConfigOpts:
    conf = new()
    conf.register_cli_opts(flags)
    log.register_options(conf)
    parse(conf, arguments, description)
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
            help="The interfaces of the other services' endpoints to use, in order of preference.",
        ),
    ]
