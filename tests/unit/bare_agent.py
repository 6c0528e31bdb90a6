"""The real agent with no cloud: it takes requests on a socket, and finds volumes in a folder."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import msgspec

from nova_nested.agent import config
from nova_nested.agent.cli import main
from nova_nested.agent.daemon import standby
from nova_nested.agent.link import streams
from nova_nested.agent.volumes import sockets
from nova_nested.protocol import messages
from nova_nested.protocol.requests import Request

FOLDER = Path(os.environ[config.FILE_VARIABLE]).parent
IMAGE = messages.Image("busybox", "rootfs")


class DirectVolumes:
    """A volume's client dials the test's NBD server, with no relay between."""

    is_served = True

    def blockdev(self, server_id, volume, name):
        server = {"type": "unix", "path": f"{FOLDER}/{volume.id}.nbd"}
        return {"driver": "nbd", "node-name": name, "server": server, "export": messages.NBD_EXPORT}

    def size_file(self, server_id, volume_id):
        return FOLDER / f"{volume_id}.size"

    def seconds_stalled(self, server_id, volume_id):
        return 60 * (FOLDER / f"{volume_id}.stalled").exists()

    def open(self, *_):
        pass

    def close(self, *_):
        pass


class Requests:
    """In place of the link."""

    def __init__(self, _, host):
        self._host = host
        self._import(IMAGE, FOLDER / "image.tar")

    def _import(self, image, archive):
        if not self._host._images.has(image):
            request = messages.ReceiveImage(image, None, 0, "container", 1)
            runtime = self._host.servers.runtime("container")
            self._host._images.keep(
                image, archive, lambda *paths: runtime.import_image(request, *paths)
            )

    async def keep(self):
        await (await asyncio.start_unix_server(self._answer, FOLDER / "requests")).serve_forever()

    async def _answer(self, reader, writer):
        request = msgspec.json.decode(await reader.read(), type=Request)
        if isinstance(request, messages.BeginImage):
            await asyncio.to_thread(
                self._import, request.image, FOLDER / f"{request.image.key}.tar"
            )
        writer.write(msgspec.json.encode(await asyncio.to_thread(self._host.answer, request, None)))
        writer.close()


def dial(who, ticket):
    """A ticket names the socket on which the test listens."""
    (stream := socket.socket(socket.AF_UNIX)).connect(str(FOLDER / ticket.home[:8]))
    return stream


streams.dial = dial
sockets.of = lambda _: DirectVolumes()
main.Connection = Requests
standby._MODULE = "tests.unit.bare_agent"
(main if sys.argv[1] == "run" else standby).main()
