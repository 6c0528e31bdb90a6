"""Passing frames between a host and the compute worker, without reading them."""

import asyncio
import base64
import contextlib
import http
import logging
from collections.abc import Callable
from typing import Any

import prometheus_client
from websockets.asyncio import client
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from nova_nested.common.token_bucket import TokenBuckets
from nova_nested.gateway.peer import Peer
from nova_nested.gateway.silence import Silence
from nova_nested.protocol import wire

LOG = logging.getLogger(__name__)

_LINKS = prometheus_client.Gauge("nested_gateway_links", "Hosts that are connected")
_REFUSALS = prometheus_client.Counter("nested_gateway_refusals", "Requests refused", ["status"])
_JOIN_SECONDS = 10
_FROZEN_SECONDS = 8
# For one frame.
_SEND_SECONDS = 60


class Relay:
    """Screens each request, and joins it to a connection to the worker."""

    def __init__(
        self, compute_socket: str, authorities: str, links: TokenBuckets, silence: Silence
    ) -> None:
        self.silence = silence
        self._compute_socket = compute_socket
        self._authorities = authorities
        self._links = links
        self.reaches_compute = False

    def screen(self, host: Any, request: Request) -> Any:
        refusal: Response | None = None
        if request.path not in (wire.AUTHORITIES_PATH, wire.JOIN_PATH, wire.LINK_PATH):
            refusal = host.respond(http.HTTPStatus.NOT_FOUND, "This is a nova-nested gateway.\n")
        elif request.path == wire.LINK_PATH and not host.certificate:
            refusal = host.respond(http.HTTPStatus.UNAUTHORIZED, "Join first.\n")
        elif request.path == wire.LINK_PATH and not self._links[host.identity].spend():
            refusal = host.respond(http.HTTPStatus.TOO_MANY_REQUESTS, "Connect less often.\n")
        elif not _offers(request) & set(wire.VERSIONS):
            spoken = f"This gateway speaks {', '.join(wire.VERSIONS)}. Upgrade the agent.\n"
            refusal = host.respond(http.HTTPStatus.NOT_ACCEPTABLE, spoken)
        if refusal:
            _REFUSALS.labels(refusal.status_code).inc()
        return refusal

    async def serve(self, host: Any) -> None:
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            if host.request.path == wire.AUTHORITIES_PATH:
                await host.send(self._authorities)
            elif host.request.path == wire.JOIN_PATH:
                await self._join(host)
            else:
                with _LINKS.track_inprogress():
                    await self._link(host)
        await wire.hang_up(host)

    async def stay_present(
        self, headers: dict[str, str], on_gateways: Callable[[list[str]], None]
    ) -> None:
        """Let the worker know that hosts can get in, and hear from it where all gateways are."""
        while True:
            with contextlib.suppress(OSError, WebSocketException):
                address = (self._compute_socket, f"ws://compute{wire.PRESENCE_PATH}")
                async with client.unix_connect(
                    *address,
                    additional_headers=headers,
                    subprotocols=wire.VERSIONS,
                    ping_interval=1,
                    ping_timeout=_FROZEN_SECONDS,
                    close_timeout=0,
                ) as compute:
                    self.reaches_compute = True
                    with contextlib.suppress(ConnectionClosed):
                        async for listed in compute:
                            on_gateways(str(listed).split())
                # A frozen worker keeps its sockets open, and its hosts have to find another.
                if compute.protocol.close_sent and not compute.protocol.close_rcvd:
                    self.silence.cut_all()
            self.reaches_compute = False
            await asyncio.sleep(1)

    async def _join(self, host: Peer) -> None:
        """Compute hears of a stranger only once its one small message is in."""
        frame = await asyncio.wait_for(host.recv(), _JOIN_SECONDS)
        if len(frame) > wire.MAX_JOIN_BYTES:
            await wire.hang_up(host, CloseCode.MESSAGE_TOO_BIG)
        elif compute := await self._dial(host, wire.JOIN_PATH, {}):
            async with compute:
                await compute.send(frame)
                await asyncio.wait_for(_pump(compute, host), _SEND_SECONDS)
                await _pass_on_verdict(compute, host)

    async def _link(self, host: Peer) -> None:
        identity = host.identity
        headers = {wire.CERTIFICATE_HEADER: base64.b64encode(host.certificate).decode()}
        host.meter.recognise()
        compute = await self._dial(host, wire.LINK_PATH, headers)
        if compute is None:
            # Hosts must not have used up their connections by the time compute is back.
            self._links[identity].earn()
            host.meter.source.earn()
            return
        is_welcome = False

        def before_call() -> None:
            nonlocal is_welcome
            if not is_welcome:
                # So a thousand hosts behind one address can all return at once.
                is_welcome = True
                host.meter.source.earn()
            host.expect_answer()

        pumps = [
            asyncio.create_task(_pump(host, compute)),
            asyncio.create_task(_pump(compute, host, before_call)),
        ]
        try:
            with self.silence.watching(host, compute):
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            if host.offence:
                await wire.hang_up(compute, wire.Close.BROKEN_PROTOCOL, host.offence)
            await wire.hang_up(compute)
        if compute.close_code == wire.Close.TRY_AGAIN and not is_welcome:
            # Waiting for a dead worker's lease to run out is no fault of the host's.
            host.meter.source.earn()
        await _pass_on_verdict(compute, host)

    async def _dial(
        self, host: Peer, path: str, headers: dict[str, str]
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
            await wire.hang_up(host, wire.Close.TRY_AGAIN, "the cloud's compute worker is down")
            return None


def _offers(request: Request) -> set[str]:
    lines = request.headers.get_all("Sec-WebSocket-Protocol")
    return {each.strip() for line in lines for each in line.split(",")}


async def _pump(
    source: Connection, sink: Connection, before_each: Callable[[], None] = lambda: None
) -> None:
    """Pass messages on until the source has no more, or the sink has stopped reading."""
    with contextlib.suppress(ConnectionClosed, TimeoutError):
        async for frame in source:
            before_each()
            with contextlib.suppress(ConnectionClosed):
                async with asyncio.timeout(_SEND_SECONDS):
                    await sink.send(_as_bytes(frame))


def _as_bytes(frame: bytes | str) -> bytes:
    """Compute takes text for the gateway's own word."""
    return frame.encode() if isinstance(frame, str) else frame


async def _pass_on_verdict(compute: Connection, host: Peer) -> None:
    """Compute's reasons go to the agent's log. A host's go nowhere."""
    if compute.close_code in tuple(wire.Close):
        await wire.hang_up(host, compute.close_code, compute.close_reason or "")
