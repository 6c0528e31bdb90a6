"""Passing frames between a host and the compute worker, without reading them."""

import asyncio
import base64
import contextlib
import http
import logging

from websockets.asyncio import client, server
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from nova_nested.protocol import wire

LOG = logging.getLogger(__name__)

_JOIN_SECONDS = 30


class Relay:
    def __init__(self, compute_socket: str, authorities: str) -> None:
        self._compute_socket = compute_socket
        self._authorities = authorities

    def screen(self, host: server.ServerConnection, request: Request) -> Response | None:
        if request.path not in (wire.AUTHORITIES_PATH, wire.JOIN_PATH, wire.LINK_PATH):
            return host.respond(http.HTTPStatus.NOT_FOUND, "This is a nova-nested gateway.\n")
        if request.path == wire.LINK_PATH and not _certificate(host):
            return host.respond(http.HTTPStatus.UNAUTHORIZED, "Join first.\n")
        return None

    async def serve(self, host: server.ServerConnection) -> None:
        path = host.request.path if host.request else None
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            if path == wire.AUTHORITIES_PATH:
                await host.send(self._authorities)
            elif path == wire.JOIN_PATH:
                await asyncio.wait_for(self._join(host), _JOIN_SECONDS)
            else:
                await self._link(host)

    async def _join(self, host: server.ServerConnection) -> None:
        """Compute hears of a stranger only once its one small message is in."""
        frame = await host.recv()
        if len(frame) > wire.MAX_JOIN_BYTES:
            await host.close(CloseCode.MESSAGE_TOO_BIG)
        elif compute := await self._dial(host, wire.JOIN_PATH, {}):
            async with compute:
                await compute.send(frame)
                await _pump(compute, host)

    async def _link(self, host: server.ServerConnection) -> None:
        headers = {wire.CERTIFICATE_HEADER: base64.b64encode(_certificate(host)).decode()}
        if compute := await self._dial(host, wire.LINK_PATH, headers):
            async with compute:
                await asyncio.gather(_pump(host, compute), _pump(compute, host))

    async def _dial(
        self, host: server.ServerConnection, path: str, headers: dict[str, str]
    ) -> client.ClientConnection | None:
        try:
            return await client.unix_connect(
                self._compute_socket,
                f"ws://compute{path}",
                additional_headers=headers,
                subprotocols=[host.subprotocol] if host.subprotocol else None,
                compression=None,
                ping_interval=None,
                max_size=wire.MAX_TO_HOST_BYTES,
                max_queue=2,
            )
        except (OSError, WebSocketException) as error:
            LOG.warning("Cannot reach the compute worker at %s: %s", self._compute_socket, error)
            await host.close(wire.Close.TRY_AGAIN, "the cloud's compute worker is down")
            return None


def _certificate(host: server.ServerConnection) -> bytes:
    """Empty unless the TLS handshake has verified one."""
    return host.transport.get_extra_info("ssl_object").getpeercert(binary_form=True) or b""


async def _pump(source: Connection, sink: Connection) -> None:
    with contextlib.suppress(ConnectionClosed):
        async for frame in source:
            await sink.send(frame)
    # Only compute's reasons are passed on, for the agent to log.
    if isinstance(source, client.ClientConnection) and source.close_code in tuple(wire.Close):
        await sink.close(source.close_code, source.close_reason or "")
    else:
        await sink.close()
