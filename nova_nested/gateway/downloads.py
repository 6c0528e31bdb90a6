"""Serving the agent's packages to machines that may reach nothing but the gateway."""

import asyncio
import collections
import contextlib
import http
import os
import re
import stat
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import prometheus_client
from websockets.http11 import Response

from nova_nested.common import join_script
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.gateway import connection_limits
from nova_nested.gateway.peer import Peer
from nova_nested.protocol import packages

_DOWNLOADS = prometheus_client.Gauge("nested_gateway_downloads", "Downloads under way")
_CHUNK_BYTES = 64 * 1024
_STALL_SECONDS = 60
_MOST_SECONDS = 1800
# So that one address cannot take every place.
_SHARE_OF_ONE_NETWORK = 1 / 4


class Downloads:
    """Answers plain requests for the files of one folder, a bounded number at a bounded rate."""

    def __init__(self, folder: Path, at_once: int, bytes_per_second: float) -> None:
        self._folder = folder
        self._at_once = at_once
        self._bandwidth = TokenBucket(bytes_per_second, max(bytes_per_second / 10, _CHUNK_BYTES))
        # A slow disk must not hold up the links, which share the loop's thread.
        self._disk = ThreadPoolExecutor(2, "downloads")
        self._turn = asyncio.Lock()
        self._networks: dict[Peer, bytes] = {}

    async def answer(self, peer: Peer, path: str) -> Response:
        """Return a refusal. Or send the file, after which nobody reads the answer."""
        name = urllib.parse.unquote(path.removeprefix(f"{packages.PATH}/"))
        network = connection_limits.network_of(peer.remote_address[0])
        its_own = collections.Counter(self._networks.values())[network]
        if len(self._networks) >= self._at_once or its_own >= self._at_once * _SHARE_OF_ONE_NETWORK:
            busy = peer.respond(http.HTTPStatus.SERVICE_UNAVAILABLE, "Too many downloads. Wait.\n")
            busy.headers["Retry-After"] = "10"
            return busy
        self._networks[peer] = network
        try:
            if (file := await peer.loop.run_in_executor(self._disk, self._open, name)) is None:
                return peer.respond(http.HTTPStatus.NOT_FOUND, "There is no such package.\n")
            peer.allow_seconds(_MOST_SECONDS)
            with file, _DOWNLOADS.track_inprogress(), contextlib.suppress(OSError):
                await self._send(peer, file)
            peer.transport.abort()
            return peer.respond(http.HTTPStatus.OK, "")
        finally:
            del self._networks[peer]

    def cut_all(self) -> None:
        for peer in self._networks:
            peer.transport.abort()

    def _open(self, name: str) -> BinaryIO | None:
        if name in (packages.INDEX, join_script.INSTALLER) or re.match(packages.FILE_PATTERN, name):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((self._folder / name).lstat().st_mode):
                    return (self._folder / name).open("rb")
        return None

    async def _send(self, peer: Peer, file: BinaryIO) -> None:
        peer.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nConnection: close\r\n"
            b"Content-Length: %d\r\n\r\n" % os.fstat(file.fileno()).st_size
        )
        while chunk := await peer.loop.run_in_executor(self._disk, file.read, _CHUNK_BYTES):
            async with self._turn:
                await asyncio.sleep(self._bandwidth.seconds_until(len(chunk)))
                self._bandwidth.spend(len(chunk))
            if peer.connection_lost_waiter.done():
                return
            peer.transport.write(chunk)
            await asyncio.wait_for(peer.drain(), _STALL_SECONDS)
        # The caller hangs up once it has it all. Closing first could drop what is still buffered.
        await asyncio.wait_for(peer.wait_closed(), _STALL_SECONDS)
