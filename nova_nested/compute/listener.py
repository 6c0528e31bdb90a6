"""The local socket on which the gateway hands over hosts' connections."""

import asyncio
import base64
import contextlib
import fcntl
import functools
import logging
import shutil
import socket
from pathlib import Path

from oslo_log import log
from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed

from nova_nested import pki
from nova_nested.compute import channel as channels
from nova_nested.compute import lane, verdicts
from nova_nested.compute import worker as workers
from nova_nested.conf import ConfigError
from nova_nested.db import records
from nova_nested.protocol import wire
from nova_nested.sandbox import text

LOG = log.getLogger(__name__)

_PRESENCE_SECONDS = 10
# All the links of a gateway may go at once.
_MISSES = lane.Lane(4)


class Listener:
    def __init__(self, path: Path, group: str | None) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock_file = path.with_suffix(".lock").open("w")
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink(missing_ok=True)
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.bind(str(path))
            path.chmod(0o660 if group else 0o600)
            if group:
                shutil.chown(path, group=group)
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
        async with server.unix_serve(
            handle,
            sock=self._socket,
            subprotocols=wire.VERSIONS,
            compression=None,
            ping_interval=None,
            max_size=wire.MAX_FROM_HOST_BYTES,
            max_queue=2,
            logger=chatter,
            backlog=1024,
        ) as listening:
            LOG.info("The compute worker is listening")
            await listening.serve_forever()


async def _presence(worker: workers.Worker, connection: server.ServerConnection) -> None:
    worker.gateways[connection] = records.now()
    try:
        # A frozen gateway keeps its socket open.
        with contextlib.suppress(TimeoutError):
            while True:
                await asyncio.wait_for(await connection.ping(), _PRESENCE_SECONDS)
                await asyncio.sleep(1)
    finally:
        del worker.gateways[connection]


async def _join(worker: workers.Worker, connection: server.ServerConnection) -> None:
    try:
        request = wire.JOINS.read(await connection.recv())
        await connection.send(wire.encode(await asyncio.to_thread(worker.join, request)))
    except (wire.ProtocolError, pki.BadSigningRequest) as error:
        await connection.close(wire.Close.BROKEN_PROTOCOL, text.clean(error, 100))


async def _link(worker: workers.Worker, connection: server.ServerConnection) -> None:
    header = connection.request.headers[wire.CERTIFICATE_HEADER] if connection.request else ""
    channel = channels.Channel(connection, pki.HostCertificate.from_der(base64.b64decode(header)))
    try:
        await _refuse_clone(worker, channel)
        steward = await asyncio.to_thread(worker.attach, channel)
    except verdicts.LinkRefused as refusal:
        await wire.hang_up(connection, refusal.code, str(refusal))
        return
    miss = functools.partial(_MISSES.submit, steward.presence.check)
    try:
        await channel.listen(steward.wake, miss)
    finally:
        miss().add_done_callback(lambda _: steward.wake())
    if channel.offence:
        await asyncio.to_thread(worker.record_offence, steward.lease.host_id, channel.offence)


async def _refuse_clone(worker: workers.Worker, newcomer: channels.Channel) -> None:
    """An agent holds one connection, so two that live are two machines. The first one stays."""
    steward = worker.steward_of(newcomer.certificate.host_id)
    incumbent = steward.link.channel if steward else None
    is_same_key = incumbent and incumbent.certificate.key == newcomer.certificate.key
    if steward and incumbent and is_same_key and await incumbent.responds():
        await asyncio.to_thread(steward.note_clone)
        raise verdicts.LinkRefused(wire.Close.CLONED, "another machine is connected as this host")
