"""The gateway's options. Its file is its own, since it must hold no cloud credential."""

from oslo_config import cfg

from nova_nested.common import monitoring

GROUP = "gateway"
OPTIONS: list[cfg.Opt] = [
    cfg.HostAddressOpt(
        "bind_host", default="0.0.0.0", help="The address on which the gateway listens for hosts."
    ),
    cfg.PortOpt(
        "bind_port",
        default=8791,
        help="The port on which the gateway listens for hosts. Tenants' machines must be able to "
        "reach it.",
    ),
    cfg.HostAddressOpt(
        "peer_host",
        help="This machine's address on a private network. The other gateways and the tunnel "
        "services reach this gateway there, at peer_port. Allow only them to connect. If the "
        "option is not set, the other gateways pass streams on to bind_port: at bind_host, or "
        "if bind_host is a wildcard, at the address of this machine's default route.",
    ),
    cfg.PortOpt(
        "peer_port", default=8795, help="The port on which the gateway listens at peer_host."
    ),
    cfg.StrOpt(
        "certificate_file",
        default="/etc/nova-nested/pki/gateway.pem",
        help="The file with the gateway's key and certificate, which 'nova-nested-manage pki "
        "gateway' writes.",
    ),
    cfg.StrOpt(
        "authority_file",
        default="/etc/nova-nested/pki/ca.crt",
        help="The certificate of the authority that signs the hosts' certificates.",
    ),
    cfg.StrOpt(
        "compute_socket",
        default="/run/nova-nested/compute.sock",
        help="The Unix socket of the worker on this machine. It must equal the worker's [compute] "
        "socket.",
    ),
    cfg.StrOpt(
        "user",
        help="The Unix user that the gateway switches to after it has bound its port and read its "
        "key. The gateway refuses to serve as root, so set this option if root starts the "
        "gateway.",
    ),
    cfg.FloatOpt(
        "quiet_after",
        default=3.5,
        min=1,
        help="Seconds without any data from a host after which the host gets no new servers. The "
        "gateway pings an idle host a little more often than this.",
    ),
    cfg.FloatOpt(
        "cut_after",
        default=20,
        min=1,
        help="Seconds without an answer from a host after which the gateway closes the host's "
        "control connection.",
    ),
    cfg.IntOpt(
        "strangers_at_once",
        default=200,
        min=2,
        help="The most connections that one address, or one IPv6 /64, may make in a burst. A "
        "connection that proves to be from a delegated host is not counted. A join takes two "
        "connections.",
    ),
    cfg.IntOpt(
        "strangers_per_minute",
        default=60,
        min=1,
        help="The connections per minute that one address may make after it has used up "
        "strangers_at_once.",
    ),
    cfg.IntOpt(
        "links_at_once",
        default=20,
        min=1,
        help="The most control connections that one host may make in a burst.",
    ),
    cfg.IntOpt(
        "links_per_minute",
        default=6,
        min=1,
        help="The control connections per minute that one host may make after it has used up "
        "links_at_once.",
    ),
    cfg.StrOpt(
        "package_dir",
        default="/var/lib/nova-nested-packages",
        help="The folder with the agent's packages from 'nova-nested-manage agent build', or a "
        "copy of that folder. Anyone who reaches the gateway may download these packages.",
    ),
    cfg.IntOpt(
        "downloads_at_once",
        default=64,
        min=1,
        help="The most downloads of the agent that may run at the same time. One address, or one "
        "IPv6 /64, may use a quarter of them.",
    ),
    cfg.FloatOpt(
        "download_mb_per_second",
        default=25,
        min=0.1,
        help="The most megabytes per second for all downloads of the agent together.",
    ),
    *monitoring.options(),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
