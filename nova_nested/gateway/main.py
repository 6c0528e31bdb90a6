"""nova-nested-gateway"""

import asyncio
import functools
import logging
import os
import pwd
import resource
import signal
import ssl
import sys
from asyncio import sslproto
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from oslo_config import cfg
from oslo_log import log
from websockets.asyncio import server

import nova_nested
from nova_nested import monitoring
from nova_nested.budget import Budgets
from nova_nested.gateway import conf as options
from nova_nested.gateway import door, peer, relay, silence
from nova_nested.protocol import wire

LOG = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_TLS_RECORD_BYTES = 16 * 1024


def listen(settings: Any) -> tuple[Awaitable[server.Server], relay.Relay]:
    authorities = Path(settings.authority_file).read_text()
    # Not the default context: that would also trust the machine's own authorities.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.load_cert_chain(settings.certificate_file)
    tls.load_verify_locations(cadata=authorities)
    # A host that is only joining has no certificate yet.
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.num_tickets = 0
    # The library logs a traceback for every stranger who fails a handshake.
    quiet = logging.getLogger(f"{__name__}.connections")
    quiet.disabled = True
    links = Budgets(settings.links_per_minute / 60, settings.links_at_once)
    strangers = Budgets(settings.strangers_per_minute / 60, settings.strangers_at_once)
    quiet_hosts = silence.Silence(settings.quiet_after, settings.cut_after)
    handler = relay.Relay(settings.compute_socket, authorities, links, quiet_hosts)
    entrance = door.Door(settings.bind_host, settings.bind_port, strangers)
    new_peer: Any = functools.partial(peer.Peer, entrance=entrance)
    return server.serve(
        handler.serve,
        sock=entrance,
        create_connection=new_peer,
        ssl=tls,
        process_request=handler.screen,
        subprotocols=wire.VERSIONS,
        compression=None,
        server_header=None,
        open_timeout=_HANDSHAKE_SECONDS,
        close_timeout=2,
        ping_interval=None,
        max_size=wire.MAX_FROM_HOST_BYTES,
        max_queue=2,
        logger=quiet,
        backlog=1024,
        start_serving=False,
    ), handler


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


async def _run(settings: Any) -> None:
    try:
        opening, handler = listen(settings)
        listener = await opening
    except OSError as error:
        sys.exit(f"Cannot start: {error}. Check the [gateway] address and certificate files.")
    _leave_root(settings.user)
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, listener.close)
    await listener.start_serving()
    LOG.info("The gateway is listening on %s port %d", settings.bind_host, settings.bind_port)
    monitoring.serve(settings, lambda: None if handler.reaches_compute else "No compute worker.")
    watches = asyncio.gather(handler.stay_present(), handler.silence.watch_forever())
    await listener.wait_closed()
    watches.cancel()


def main() -> None:
    conf = cfg.ConfigOpts()
    conf.register_opts(options.OPTIONS, options.GROUP)
    log.register_options(conf)
    try:
        conf(sys.argv[1:], project="nova-nested-gateway", version=nova_nested.__version__)
    except cfg.Error as error:
        sys.exit(str(error))
    log.setup(conf, "nova-nested-gateway")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # asyncio would keep a buffer of 256 KiB for each link.
    sslproto.SSLProtocol.max_size = _TLS_RECORD_BYTES
    asyncio.run(_run(conf[options.GROUP]))
