"""A host whose owner is hostile: a valid certificate, and any behaviour that a test gives it."""

import asyncio
import contextlib
import functools
import random
import socket
import tempfile
import threading
import types

from nova_nested.agent.link import identity
from nova_nested.lab import layout
from nova_nested.lab.pretender import Pretender
from nova_nested.protocol import dialing, extents, frames, messages, wire


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def start(work):
    return asyncio.run_coroutine_threadsafe(work, _loop())


def run(work, seconds=30):
    try:
        return start(asyncio.wait_for(work, seconds)).result()
    except TimeoutError:
        raise AssertionError(f"{work.__qualname__} did not end") from None


def an_address():
    """On the lab's loopback, and of its own, since the gateway limits each address."""
    return "127." + ".".join(str(random.randint(1, 254)) for _ in range(3))


class Rogue(Pretender):
    def __init__(self, cloud, host):
        authorities = (cloud.lab.data / "pki" / "ca.crt").read_text()
        super().__init__(host.join_token, authorities, an_address())
        self.host = host
        self.received = bytearray()
        self.requests = []
        # By type of request: a coroutine function whose result, if any, is the answer.
        self.tricks = {}
        self.gateway = None

    def connect(self):
        self.gateway = run(self.dial(wire.LINK_PATH))
        start(self.serve(self.gateway))

    def disconnect(self):
        if self.gateway:
            run(wire.hang_up(self.gateway))

    def closed_with(self, seconds=10):
        run(self.gateway.wait_closed(), seconds)
        return self.gateway.close_code

    def announce_change(self):
        run(self.gateway.send(wire.encode(frames.Changed())))

    def start_stream(self, ticket, with_certificate=True):
        """The TLS connection, before the ticket's secret."""
        own = self.key + self.credentials.certificate if with_certificate else None
        tls = identity.tls_context(self.credentials.authorities, own)
        tls.set_alpn_protocols(dialing.alpn_offer(ticket.home))
        gateway = (layout.GATEWAY_ADDRESS, layout.GATEWAY_PORT)
        plain = socket.create_connection(gateway, 20, (self.source, 0))
        return tls.wrap_socket(plain, server_hostname=gateway[0])

    def open_stream(self, ticket, **options):
        """None if the gateway refuses."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_welcome:
            stream = unless_welcome.enter_context(self.start_stream(ticket, **options))
            stream.sendall(ticket.secret)
            if stream.recv(1) == dialing.WELCOME:
                unless_welcome.pop_all()
                return stream
        return None

    def asked(self, kind):
        return [each for each in self.requests if isinstance(each, kind)]

    def read(self, frame):
        self.received += frame
        call = super().read(frame)
        self.requests.append(call.request)
        return call

    async def answer(self, request):
        trick = self.tricks.get(type(request))
        if answer := trick and await trick(request):
            return answer
        if isinstance(request, messages.ReceiveImage):
            await asyncio.to_thread(self._receive, request)
        return await super().answer(request)

    def export(self, content, change=lambda sent: sent, size=None):
        """Send this as any server's disk, and call it `size` bytes."""
        parts = []
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(content)
            sink = types.SimpleNamespace(sendall=lambda data: parts.append(bytes(data)))
            extents.send(file, sink)

        async def begin(request):
            return messages.Exported(size or len(content))

        def send(request):
            with self.open_stream(request.ticket) as stream:
                stream.sendall(change(b"".join(parts)))

        self.tricks[messages.BeginExport] = begin
        self.tricks[messages.SendExport] = lambda request: asyncio.to_thread(send, request)

    def _receive(self, request):
        if stream := self.open_stream(request.ticket):
            with stream, contextlib.suppress(extents.BrokenTransfer):
                extents.receive(stream, request.size, lambda data, _: self.received.extend(data))


async def stall(request):
    await asyncio.Event().wait()
