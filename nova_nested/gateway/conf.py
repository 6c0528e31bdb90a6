"""The gateway's options. Its file is its own, since it must hold no cloud credential."""

from oslo_config import cfg

from nova_nested.common import monitoring

GROUP = "gateway"
OPTIONS: list[cfg.Opt] = [
    cfg.HostAddressOpt("bind_host", default="0.0.0.0", help="Where hosts connect."),
    cfg.PortOpt("bind_port", default=8791, help="The port that hosts connect to."),
    cfg.HostAddressOpt(
        "peer_host",
        help="This machine's address on a private network, on which the other gateways and the "
        "tunnel services reach it at peer_port. Only they should be able to. When unset, the "
        "other gateways pass streams on to bind_port, at the address of this machine's default "
        "route or at bind_host.",
    ),
    cfg.PortOpt("peer_port", default=8795, help="The port that goes with peer_host."),
    cfg.StrOpt(
        "certificate_file",
        default="/etc/nova-nested/pki/gateway.pem",
        help="The key and certificate from 'nova-nested-manage pki gateway'.",
    ),
    cfg.StrOpt(
        "authority_file",
        default="/etc/nova-nested/pki/ca.crt",
        help="The certificate of the authority that signs for the hosts.",
    ),
    cfg.StrOpt(
        "compute_socket",
        default="/run/nova-nested/compute.sock",
        help="The socket of the compute worker on this machine.",
    ),
    cfg.StrOpt(
        "user",
        help="A Unix user to become once the port is bound and the key is read. "
        "The gateway refuses to serve as root.",
    ),
    cfg.FloatOpt(
        "quiet_after",
        default=3.5,
        min=1,
        help="Seconds of silence after which a host gets no more servers. An idle link is pinged "
        "a little more often than this.",
    ),
    cfg.FloatOpt(
        "cut_after", default=20, min=1, help="Seconds without an answer after which a link is cut."
    ),
    cfg.IntOpt(
        "strangers_at_once",
        default=200,
        min=2,
        help="Connections that one address, or one IPv6 /64, may make in a burst. One that turns "
        "out to be a delegated host's is not counted. A join takes two.",
    ),
    cfg.IntOpt(
        "strangers_per_minute", default=60, min=1, help="How many more it may make each minute."
    ),
    cfg.IntOpt(
        "links_at_once", default=20, min=1, help="Connections that one host may make in a burst."
    ),
    cfg.IntOpt("links_per_minute", default=6, min=1, help="How many more it may make each minute."),
    cfg.StrOpt(
        "package_dir",
        default="/var/lib/nova-nested-packages",
        help="The folder of 'nova-nested-manage agent build', or a copy of it. Anyone may "
        "download the packages in it.",
    ),
    cfg.IntOpt(
        "downloads_at_once",
        default=64,
        min=1,
        help="Downloads of the agent that may run together. One address, or one IPv6 /64, gets "
        "a quarter of them.",
    ),
    cfg.FloatOpt(
        "download_mb_per_second", default=25, min=0.1, help="The rate of all downloads together."
    ),
    *monitoring.options(),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
