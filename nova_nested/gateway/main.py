"""nova-nested-gateway"""

import asyncio
import functools
import logging
import os
import pwd
import signal
import ssl
import sys
from asyncio import sslproto
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from oslo_config import cfg
from oslo_log import log
from oslo_utils import netutils
from websockets.asyncio import server
from websockets.http11 import Request

import nova_nested
from nova_nested.common import files, monitoring, reports
from nova_nested.common.token_bucket import TokenBuckets
from nova_nested.gateway import conf as options
from nova_nested.gateway import connection_limits, peer, relay, silence
from nova_nested.gateway.downloads import Downloads
from nova_nested.gateway.stream_process import StreamProcess
from nova_nested.gateway.stream_server import StreamServer
from nova_nested.protocol import dialing, packages, wire

LOG = logging.getLogger(__name__)

_TLS_RECORD_BYTES = 16 * 1024
_DESCRIPTION = (
    "Run a gateway, which accepts the connections of hosts and passes them to the worker "
    "(nova-nested-compute) on this machine. It also serves the agent's packages. The gateway has "
    "no cloud credential, so give it a file of its own with --config-file, such as "
    "/etc/nova-nested/nova-nested-gateway.conf."
)


def _tls_context(settings: Any) -> ssl.SSLContext:
    # Not the default context: that would also trust the machine's own authorities.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.load_cert_chain(settings.certificate_file)
    tls.load_verify_locations(settings.authority_file)
    # A host that is joining has no certificate yet, and a user's exec has none at all.
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.num_tickets = 0
    return tls


def _serve_links(
    handler: relay.Relay,
    downloads: Downloads,
    entrance: connection_limits.LimitedListener,
    tls: ssl.SSLContext,
) -> Awaitable[server.Server]:
    def screen(caller: Any, request: Request) -> Any:
        if request.path.startswith(f"{packages.PATH}/"):
            return downloads.answer(caller, request.path)
        return handler.screen(caller, request)

    # The library logs a traceback for every stranger who fails a handshake.
    quiet = logging.getLogger(f"{__name__}.connections")
    quiet.disabled = True
    new_peer: Any = functools.partial(peer.Peer, entrance=entrance)
    return server.serve(
        handler.serve,
        sock=entrance,
        create_connection=new_peer,
        ssl=tls,
        process_request=screen,
        subprotocols=wire.VERSIONS,
        compression=None,
        server_header=None,
        open_timeout=None,
        ssl_handshake_timeout=peer.HANDSHAKE_SECONDS,
        close_timeout=2,
        ping_interval=None,
        max_size=wire.MAX_FROM_HOST_BYTES,
        max_queue=2,
        logger=quiet,
        backlog=1024,
    )


def _known_as(settings: Any) -> dict[str, str]:
    """The header that tells the worker where other gateways reach this one."""
    if settings.peer_host:
        return {
            wire.PEER_HEADER: f"{netutils.escape_ipv6(settings.peer_host)}:{settings.peer_port}"
        }
    of_default_route = {"0.0.0.0": netutils.get_my_ipv4, "::": netutils.get_my_ipv6}
    host = of_default_route.get(settings.bind_host, lambda: settings.bind_host)()
    return {wire.ADDRESS_HEADER: f"{netutils.escape_ipv6(host)}:{settings.bind_port}"}


def _leave_root(user: str | None) -> None:
    if user:
        try:
            account = pwd.getpwnam(user)
        except KeyError:
            sys.exit(f"There is no user {user}. Create it, or correct [gateway] user.")
        if account.pw_uid != os.geteuid():
            os.setgroups([])
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
    if os.geteuid() == 0:
        sys.exit("The gateway must not serve as root. Set [gateway] user, or start it as one.")


def _serve(settings: Any) -> None:
    strangers = TokenBuckets(settings.strangers_per_minute / 60, settings.strangers_at_once)
    try:
        authorities = Path(settings.authority_file).read_text()
        link_tls, stream_tls = _tls_context(settings), _tls_context(settings)
        address = (settings.bind_host, settings.bind_port)
        entrance = connection_limits.LimitedListener(*address, strangers)
        peers = None
        if settings.peer_host:
            peers = connection_limits.listening_on(settings.peer_host, settings.peer_port)
    except OSError as error:
        sys.exit(f"Cannot start: {error}. Check the [gateway] address and certificate files.")
    _leave_root(settings.user)
    stream_tls.set_alpn_protocols([dialing.PROTOCOL])
    carrier = StreamProcess(StreamServer(stream_tls, settings.compute_socket), peers, entrance)
    entrance.on_stream = carrier.hand_over
    links = TokenBuckets(settings.links_per_minute / 60, settings.links_at_once)
    quiet_hosts = silence.Silence(settings.quiet_after, settings.cut_after)
    handler = relay.Relay(settings.compute_socket, authorities, links, quiet_hosts)
    downloads = Downloads(
        Path(settings.package_dir),
        settings.downloads_at_once,
        settings.download_mb_per_second * 1e6,
    )

    def refund() -> None:
        try:
            for network in carrier.vouched_for():
                entrance.refund(network)
        except (EOFError, OSError):
            sys.exit("The gateway's process for streams has ended. Start the gateway again.")

    async def run() -> None:
        listener = await _serve_links(handler, downloads, entrance, link_tls)
        loop = asyncio.get_running_loop()

        def close() -> None:
            listener.close()
            downloads.cut_all()

        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, close)
        loop.add_reader(carrier.control, refund)
        monitoring.serve(
            settings, lambda: None if handler.reaches_compute else "No compute worker."
        )
        LOG.info("The gateway is listening on %s port %d", *address)
        async with asyncio.TaskGroup() as group:
            presence = handler.stay_present(_known_as(settings), entrance.note_gateways)
            watches = (presence, quiet_hosts.watch_forever())
            running = [group.create_task(each) for each in watches]
            await listener.wait_closed()
            for each in running:
                each.cancel()

    asyncio.run(run())


def main() -> None:
    conf = cfg.ConfigOpts()
    conf.register_opts(options.OPTIONS, options.GROUP)
    log.register_options(conf)
    try:
        conf(
            sys.argv[1:],
            project="nova-nested-gateway",
            version=nova_nested.__version__,
            description=_DESCRIPTION,
        )
    except cfg.Error as error:
        sys.exit(str(error))
    log.setup(conf, "nova-nested-gateway")
    files.raise_open_limit()
    # asyncio would keep a buffer of 256 KiB for each link.
    sslproto.SSLProtocol.max_size = _TLS_RECORD_BYTES
    reports.enable(conf)
    _serve(conf[options.GROUP])
