"""A fake host: it speaks the real protocol over real TLS, and runs nothing."""

import asyncio
import contextlib
import ssl
import time
import urllib.parse
from typing import Any

from websockets.asyncio import client
from websockets.exceptions import ConnectionClosed, WebSocketException

from nova_nested.agent.cli import join as joining
from nova_nested.agent.daemon import backoff
from nova_nested.agent.link import identity
from nova_nested.common import pki
from nova_nested.lab import layout
from nova_nested.protocol import frames, messages, token, wire
from nova_nested.protocol.devices import Device
from nova_nested.protocol.report import Report
from nova_nested.protocol.requests import Request


class Pretender:
    """A fake agent, which keeps its servers in a dict."""

    def __init__(self, join_token: str, authorities: str, source: str) -> None:
        """`source` is the address to connect from."""
        self.invitation = token.JoinToken.parse(join_token)
        self.source = source
        self.key = pki.key_pem(pki.new_key())
        self.credentials = messages.Credentials("", authorities, 0)
        self.size = messages.Size(64, 256 * 1024, 2000)
        self.runtimes: tuple[str, ...] = ("container", "vm")
        self.capabilities: tuple[str, ...] = (messages.Capability.STREAMS.value,)
        self.devices: tuple[Device, ...] = ()
        self.servers: dict[str, messages.Power] = {}
        self._images: set[str] = set()
        self._may_announce: client.ClientConnection | None = None

    async def dial(
        self, path: str, tls: ssl.SSLContext | None = None, **options: Any
    ) -> client.ClientConnection:
        own = self.key + self.credentials.certificate if path == wire.LINK_PATH else None
        return await client.connect(
            urllib.parse.urljoin(self.invitation.gateway_url, path),
            ssl=tls or identity.tls_context(self.credentials.authorities, own),
            subprotocols=wire.VERSIONS,
            compression=None,
            proxy=None,
            max_size=wire.MAX_TO_HOST_BYTES,
            local_addr=(self.source, 0),
            **options,
        )

    async def join(self) -> messages.Message:
        invitation = self.invitation
        request = joining.signing_request(self.key)
        async with await self.dial(wire.JOIN_PATH) as gateway:
            await gateway.send(
                wire.encode(messages.Join(invitation.host_id, invitation.secret, request))
            )
            answer = wire.JOIN_ANSWERS.read(await gateway.recv())
        if isinstance(answer, messages.Credentials):
            self.credentials = answer
        return answer

    async def keep_serving(self) -> None:
        waits = backoff.Backoff()
        while True:
            started = time.monotonic()
            with contextlib.suppress(OSError, EOFError, WebSocketException):
                await self.serve(await self.dial(wire.LINK_PATH, open_timeout=30))
            await asyncio.sleep(waits.after(time.monotonic() - started))

    async def serve(self, gateway: client.ClientConnection) -> None:
        async def respond(call: frames.Call) -> None:
            if isinstance(call.request, messages.Describe):
                self._may_announce = gateway
            answer = frames.Answer(call.id, await self.answer(call.request))
            with contextlib.suppress(ConnectionClosed):
                await gateway.send(wire.encode(answer))

        pending: set[asyncio.Task[None]] = set()
        try:
            with contextlib.suppress(ConnectionClosed):
                async for frame in gateway:
                    pending.add(task := asyncio.create_task(respond(self.read(frame))))
                    task.add_done_callback(pending.discard)
        finally:
            gateway.transport.abort()
            for task in pending:
                task.cancel()

    async def announce_change(self) -> None:
        gateway, self._may_announce = self._may_announce, None
        with contextlib.suppress(ConnectionClosed):
            if gateway:
                await gateway.send(wire.encode(frames.Changed()))

    def read(self, frame: bytes | str) -> frames.Call:
        return wire.CALLS.read(frame)

    async def answer(self, request: Request) -> frames.Result:
        match request:
            case messages.Describe():
                servers = dict(self.servers)
                return Report(
                    "fake",
                    "x86_64",
                    self.size,
                    self.runtimes,
                    False,
                    servers,
                    (layout.PHYSICAL_NETWORK,),
                    capabilities=self.capabilities,
                    devices=self.devices,
                )
            case messages.BeginImage(image) if image.key not in self._images:
                return messages.ImageWanted()
            case messages.ReceiveImage(image):
                self._images.add(image.key)
            case messages.CreateServer(spec):
                self.servers[spec.id] = messages.Power.RUNNING
            case messages.StartServer(server_id):
                self.servers[server_id] = messages.Power.RUNNING
            case messages.StopServer(server_id):
                self.servers[server_id] = messages.Power.STOPPED
            case messages.DestroyServer(server_id):
                self.servers.pop(server_id, None)
            case messages.SetAside(server_id):
                self.servers.pop(server_id, None)
            case messages.BringBack(server_id):
                self.servers.setdefault(server_id, messages.Power.STOPPED)
            case messages.DescribePorts():
                return messages.PortSlots({})
            case messages.MeasureAll():
                return messages.Measured(dict.fromkeys(self.servers, messages.Consumption(0)))
            case messages.ReadConsole():
                return messages.ConsoleOutput(b"This server is a fake.\n")
            case messages.Credentials():
                self.credentials = request
        return messages.Done()
