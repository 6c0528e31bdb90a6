"""Staying connected to the gateway, for ever."""

import asyncio
import contextlib
import http
import logging
import ssl
import threading
import time
from collections.abc import Coroutine
from concurrent import futures

from websockets.asyncio import client
from websockets.exceptions import (
    ConnectionClosed,
    InvalidMessage,
    InvalidStatus,
    WebSocketException,
)

from nova_nested.agent.config import Config
from nova_nested.agent.daemon import backoff, service
from nova_nested.agent.daemon.host import Host
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.protocol import frames, messages, wire

LOG = logging.getLogger(__name__)

# Keeps a refused agent within the connections that the gateway allows its host.
_REFUSED_WAIT = 15
_JOIN_POLL_SECONDS = 0.25
_THREADS = 64
# OpenSSL's codes for a certificate that is not yet valid, and one that has expired.
_UNTIMELY = (9, 10)
# How a gateway's refusal of the host's certificate arrives.
_HANG_UPS = (ssl.SSLError, ConnectionResetError, BrokenPipeError, EOFError, InvalidMessage)


class Connection:
    """The agent's end of the link: it takes calls and sends answers and news."""

    def __init__(self, config: Config, host: Host) -> None:
        self._config = config
        self._host = host
        self._threads = futures.ThreadPoolExecutor(_THREADS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._may_announce: client.ClientConnection | None = None
        self._state = ""

    async def keep(self) -> None:
        loop = asyncio.get_running_loop()
        self._host.registry.on_change = lambda: loop.call_soon_threadsafe(self._announce_change)
        waits = backoff.Backoff()
        while True:
            who, state = None, "waiting to join"
            try:
                who = identity.load(self._config)
            except AgentError:
                state = "unable to read its identity. Join again, with a new token for this host"
            if who is None or who.credentials is None:
                self._show(state)
                waits = backoff.Backoff()
                await asyncio.sleep(_JOIN_POLL_SECONDS)
                continue
            started = time.monotonic()
            self._show(f"disconnected: {await self._serve(who, who.credentials)}")
            await asyncio.sleep(waits.after(time.monotonic() - started))

    async def _serve(self, who: identity.Identity, credentials: messages.Credentials) -> str:
        """Return why the connection ended."""
        through = None
        try:
            through = proxy.of(who)
            async with client.connect(
                who.gateway_url.rstrip("/") + wire.LINK_PATH,
                sock=await asyncio.to_thread(proxy.connect, who.gateway_url, through),
                ssl=identity.tls_context(
                    credentials.authorities, who.key + credentials.certificate
                ),
                subprotocols=wire.VERSIONS,
                compression=None,
                max_size=wire.MAX_TO_HOST_BYTES,
                open_timeout=30,
                close_timeout=2,
            ) as gateway:
                with contextlib.suppress(ConnectionClosed):
                    async for frame in gateway:
                        self._show("connected")
                        self._take(gateway, wire.CALLS.read(frame), who)
        except AgentError as error:
            return str(error)
        except (OSError, EOFError, WebSocketException, wire.ProtocolError) as error:
            status = error.response.status_code if isinstance(error, InvalidStatus) else None
            if status == http.HTTPStatus.NOT_ACCEPTABLE:
                return (
                    "the gateway speaks no protocol version that this agent knows. Upgrade the "
                    "agent"
                )
            if problem := _clock_problem(error, credentials):
                return problem
            way = f" through the proxy {proxy.shown(through)}" if through else ""
            why = str(error) or type(error).__name__
            return f"no link to the gateway at {who.gateway_url}{way} ({why})"
        if gateway.close_code == wire.Close.NOT_DELEGATED:
            return f"{gateway.close_reason}. Join again, or run 'nova-nested-agent leave'"
        if gateway.close_code in (wire.Close.CLONED, wire.Close.QUARANTINED):
            self._show(f"disconnected: {gateway.close_reason}")
            await asyncio.sleep(_REFUSED_WAIT)
        return gateway.close_reason or "the gateway closed the connection"

    def _take(
        self, gateway: client.ClientConnection, call: frames.Call, who: identity.Identity
    ) -> None:
        async def answer_in_time() -> None:
            result = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._answer, call, who
            )
            await self._send(gateway, frames.Answer(call.id, result))

        if isinstance(call.request, messages.Describe):
            # At once, so that no change falls between the report and the leave to announce one.
            self._may_announce = gateway
            result = self._host.answer(call.request, who)
            self._spawn(self._send(gateway, frames.Answer(call.id, result)))
        else:
            self._spawn(answer_in_time())

    def _answer(self, call: frames.Call, who: identity.Identity) -> frames.Result:
        # The log shows the thread's name.
        threading.current_thread().name = call.request_id or "-"
        return self._host.answer(call.request, who)

    def _announce_change(self) -> None:
        if gateway := self._may_announce:
            self._may_announce = None
            self._spawn(self._send(gateway, frames.Changed()))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send(self, gateway: client.ClientConnection, message: messages.Message) -> None:
        with contextlib.suppress(ConnectionClosed):
            await gateway.send(wire.encode(message))

    def _show(self, state: str) -> None:
        if state != self._state:
            self._state = state
            LOG.info("The agent is %s", state)
            service.publish_state(self._config, state)


def _clock_problem(error: Exception, credentials: messages.Credentials) -> str | None:
    """Explain a failed connection by the time, if that may be its cause.

    Only the gateway's clock decides whether the host's certificate has expired.
    """
    # No finer, so that the state is not logged anew at each try.
    clock = f"this machine's clock, which says that it is {time.strftime('%F', time.gmtime())}"
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code not in _UNTIMELY:
            return None
        return (
            f"the gateway's certificate is not valid by {clock}. "
            "Correct the clock. If it is right, tell the cloud's operator"
        )
    if isinstance(error, _HANG_UPS) and credentials.expires_at < time.time():
        return (
            f"the certificate has expired by {clock}. If the clock is right, get a token with "
            "'openstack nested host token issue HOST', and join again"
        )
    return None
