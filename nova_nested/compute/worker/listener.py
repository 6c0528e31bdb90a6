"""The local sockets on which the gateway hands over hosts' connections."""

import asyncio
import base64
import contextlib
import datetime
import fcntl
import functools
import logging
import shutil
import socket
from pathlib import Path

from oslo_log import log
from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed

from nova_nested.common import executor, files, grants, pki
from nova_nested.common.exceptions import BadSigningRequest, ConfigError, LinkRefused
from nova_nested.compute.host import channel as channels
from nova_nested.compute.host.connection import Event
from nova_nested.compute.worker import joins, quarantine
from nova_nested.compute.worker import worker as workers
from nova_nested.db import records
from nova_nested.protocol import streams, wire
from nova_nested.sandbox import text

LOG = log.getLogger(__name__)

_PRESENCE_SECONDS = 10
_BACKLOG = 1024
# All the links of a gateway may go at once.
_MISSES = executor.Executor(4)
_GRACE_FOR_EACH, _LONGEST_GRACE = 0.04, 40
# For the gateway's own connection to end too.
_NOTICING_SECONDS = 1.5
_WAITING: set[asyncio.Task[None]] = set()


class Listener:
    """Binds the sockets for links and for streams, and serves the first."""

    def __init__(self, path: Path, group: str | None) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock_file = files.open_lock(path.with_suffix(".lock"))
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._socket = _bound(path, socket.SOCK_STREAM, group)
            second = Path(f"{path}{streams.SOCKET_SUFFIX}")
            self.for_streams = _bound(second, socket.SOCK_SEQPACKET, group)
            self.for_streams.listen(_BACKLOG)
            self.grants = grants.GrantFolder(path).prepare(group)
            # For notes on volumes' exports, which last as long as their grants.
            self.exports = Path(f"{path}.exports")
            self.exports.mkdir(0o700, exist_ok=True)
        except BlockingIOError:
            raise ConfigError(f"Another worker has {path}. Give each its own socket.") from None
        except (OSError, LookupError) as error:
            raise ConfigError(f"Cannot listen on {path}: {error}. Check [compute].") from None

    async def serve(self, worker: workers.Worker) -> None:
        async def handle(connection: server.ServerConnection) -> None:
            path = connection.request.path if connection.request else ""
            serve = {wire.JOIN_PATH: _join, wire.PRESENCE_PATH: _presence}.get(path, _link)
            with contextlib.suppress(ConnectionClosed):
                await serve(worker, connection)

        chatter = logging.getLogger(f"{__name__}.connections")
        chatter.setLevel(logging.WARNING)
        async with await server.unix_serve(
            handle,
            sock=self._socket,
            subprotocols=wire.VERSIONS,
            compression=None,
            ping_interval=None,
            max_size=wire.MAX_FROM_HOST_BYTES,
            max_queue=2,
            logger=chatter,
            backlog=_BACKLOG,
        ) as listening:
            LOG.info("The compute worker is listening")
            await listening.serve_forever()


def _bound(path: Path, kind: socket.SocketKind, group: str | None) -> socket.socket:
    path.unlink(missing_ok=True)
    made = socket.socket(socket.AF_UNIX, kind)
    made.bind(str(path))
    path.chmod(0o660 if group else 0o600)
    if group:
        shutil.chown(path, group=group)
    return made


async def _presence(worker: workers.Worker, connection: server.ServerConnection) -> None:
    keeper = worker.lease_keeper
    keeper.gateways[connection] = records.now()
    issuer = worker.shared.streams
    if request := connection.request:
        issuer.private_address = request.headers.get(wire.PEER_HEADER)
        keeper.peer_address = issuer.private_address or request.headers.get(wire.ADDRESS_HEADER)
    try:
        # A frozen gateway keeps its socket open.
        with contextlib.suppress(TimeoutError):
            while True:
                await asyncio.wait_for(await connection.ping(), _PRESENCE_SECONDS)
                await connection.send(" ".join(filter(None, issuer.peer_addresses.values())))
                await asyncio.sleep(1)
    finally:
        del keeper.gateways[connection]


async def _join(worker: workers.Worker, connection: server.ServerConnection) -> None:
    try:
        request = wire.JOINS.read(await connection.recv())
        answer = await asyncio.to_thread(joins.join, worker.shared, request)
        await connection.send(wire.encode(answer))
    except (wire.ProtocolError, BadSigningRequest) as error:
        await connection.close(wire.Close.BROKEN_PROTOCOL, text.clean(error, 100))


async def _link(worker: workers.Worker, connection: server.ServerConnection) -> None:
    header = connection.request.headers[wire.CERTIFICATE_HEADER] if connection.request else ""
    channel = channels.Channel(connection, pki.HostCertificate.from_der(base64.b64decode(header)))
    try:
        await _refuse_clone(worker, channel)
        session = await asyncio.to_thread(worker.attach, channel)
    except LinkRefused as refusal:
        await wire.hang_up(connection, refusal.code, str(refusal))
        return
    attached_at = records.now()
    miss = functools.partial(_MISSES.submit, session.presence.check)

    def on_quiet(is_quiet: bool) -> None:
        session.connection.fire(Event.FELL_QUIET if is_quiet else Event.HEARD, channel)
        (miss if is_quiet else session.wake)()

    try:
        await channel.listen(session.wake, on_quiet)
    finally:
        waiting = asyncio.create_task(_wait_for_gateway(worker, attached_at))
        waiting.add_done_callback(lambda _: _MISSES.submit(session.note_loss))
        _WAITING.add(waiting)
        waiting.add_done_callback(_WAITING.discard)
    if channel.offence:
        await asyncio.to_thread(
            quarantine.record_offence, worker.shared, session.host.id, channel.offence
        )


async def _wait_for_gateway(worker: workers.Worker, attached_at: datetime.datetime) -> None:
    """Give all the hosts time to come back, if a link went with its gateway.

    Closing them one by one in Placement, and opening them again, would take longer than that.
    """
    grace = min(worker.host_count * _GRACE_FOR_EACH, _LONGEST_GRACE)
    if grace > _NOTICING_SECONDS:
        await asyncio.sleep(_NOTICING_SECONDS)
        if not any(since <= attached_at for since in worker.lease_keeper.gateways.values()):
            await asyncio.sleep(grace)


async def _refuse_clone(worker: workers.Worker, newcomer: channels.Channel) -> None:
    """Refuse a second machine with the same key, since an agent holds one connection."""
    session = worker.session_of(newcomer.certificate.host_id)
    incumbent = session.connection.channel if session else None
    is_same_key = incumbent and incumbent.certificate.key == newcomer.certificate.key
    if session and incumbent and is_same_key and await incumbent.responds():
        await asyncio.to_thread(session.note_clone)
        raise LinkRefused(wire.Close.CLONED, "another machine is connected as this host")
