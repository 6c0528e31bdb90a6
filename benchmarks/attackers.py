"""Ten hostile hosts, for a bounded time. Arguments: the authority's file; tokens come on stdin.

They run at idle priority: real ones would have processors of their own.
"""

import asyncio
import collections
import contextlib
import os
import sys
import time
from pathlib import Path

from websockets.exceptions import WebSocketException

from nova_nested.agent.link import identity
from nova_nested.lab import layout
from nova_nested.lab.pretender import Pretender
from nova_nested.protocol import frames, messages, wire
from nova_nested.protocol.requests import Request

_LONGEST_SECONDS = 600
_PAUSE = 0.01
_FAILURES = (OSError, EOFError, WebSocketException)
tally: collections.Counter[str] = collections.Counter()


class Attacker(Pretender):
    """A fake host that repeats one kind of misbehaviour."""

    async def attack(self) -> None:
        authorities, certificate = self.credentials.authorities, self.credentials.certificate
        self.known_tls = identity.tls_context(authorities, self.key + certificate)
        self.strange_tls = identity.tls_context(authorities, None)
        while True:
            with contextlib.suppress(*_FAILURES):
                await self.once()
            tally[type(self).__name__] += 1
            await asyncio.sleep(_PAUSE)

    async def once(self) -> None:
        self.gateway = await self.dial(wire.LINK_PATH, self.known_tls)
        await self.serve(self.gateway)


class Staller(Attacker):
    """Takes servers, and never finishes a build."""

    async def answer(self, request: Request) -> frames.Result:
        if isinstance(request, messages.ReceiveImage):
            tally["stalled calls"] += 1
            await asyncio.Event().wait()
        return await super().answer(request)


class Fidget(Attacker):
    """Stays within the protocol, and always has a new size to report."""

    async def answer(self, request: Request) -> frames.Result:
        if isinstance(request, messages.Describe):
            tally["new sizes"] += 1
            self.size = messages.Size(self.size.vcpus + 1, 4096, 100)
            await self.gateway.send(wire.encode(frames.Changed()))
        return await super().answer(request)


class Reconnector(Attacker):
    """Drops its link each second."""

    async def once(self) -> None:
        await asyncio.wait_for(super().once(), 1)


class Flooder(Attacker):
    """Sends pings as fast as it can."""

    async def once(self) -> None:
        gateway = await self.dial(wire.LINK_PATH, self.known_tls)
        gateway.transport.write(b"\x89\x80\0\0\0\0" * 50_000)
        await wire.hang_up(gateway)


class Stranger(Attacker):
    """Sends huge and deeply nested joins, and leaves handshakes hanging."""

    async def once(self) -> None:
        address = (layout.GATEWAY_ADDRESS, layout.GATEWAY_PORT)
        _, hanging = await asyncio.open_connection(*address, local_addr=(self.source, 0))
        hanging.write(b"\x16\x03\x01\x3f\xff")
        asyncio.get_running_loop().call_later(1, hanging.close)
        async with await self.dial(wire.JOIN_PATH, self.strange_tls) as gateway:
            await gateway.send(b"\x91" * (30_000 if tally["Stranger"] % 2 else 500_000))


KINDS = [Staller, Staller, *[Fidget, Reconnector, Flooder, Stranger] * 2]


async def main(authorities: str, tokens: list[str]) -> None:
    attackers = [
        kind(tokens.pop(0), authorities, f"127.66.0.{number}")
        for number, kind in enumerate(KINDS, 1)
    ]
    for attacker in attackers:
        await attacker.join()
    tasks = [asyncio.create_task(each.attack()) for each in attackers]
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(sys.stdin.read), _LONGEST_SECONDS)
    for task in tasks:
        task.cancel()
    print(f"{dict(tally)}, for {time.process_time():.0f} s of their own processor time")


if __name__ == "__main__":
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    # Where Linux shares the processors out by session, that counts only within one.
    os.setsid()
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("19")
    asyncio.run(main(Path(sys.argv[1]).read_text(), [input() for _ in KINDS]))
