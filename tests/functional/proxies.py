"""Proxies that lead to one address, whatever they are asked for."""

import contextlib
import socket
import socketserver
import threading

from nova_nested.common import pump
from nova_nested.lab import layout

GATEWAY = layout.GATEWAY_ADDRESS, layout.GATEWAY_PORT


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        tls, plain = self.server.tls, self.request
        with (
            contextlib.suppress(OSError),
            tls.wrap_socket(plain, server_side=True) if tls else plain as client,
        ):
            self.server.asked.append(self._negotiate(client))
            with socket.create_connection(self.server.target) as gateway:
                pump.pump(client, gateway)

    def _negotiate(self, client):
        self.server.heard += (first := client.recv(4096))
        if first.startswith(b"CONNECT"):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return first.split()[1].decode()
        if first.startswith(b"\4"):
            client.sendall(b"\0\x5a" + bytes(6))
            return "socks"
        has_login = 2 in first[2:]
        for answer in (b"\5\2", b"\1\0") if has_login else (b"\5\0",):
            client.sendall(answer)
            self.server.heard += client.recv(4096)
        client.sendall(b"\5\0\0\1" + bytes(6))
        return "socks"


@contextlib.contextmanager
def running(target=GATEWAY, tls=None):
    """It speaks HTTP and SOCKS. `asked` lists what it was asked for, and `heard` has the bytes."""
    with socketserver.ThreadingTCPServer((target[0], 0), _Handler) as proxy:
        proxy.daemon_threads, proxy.target, proxy.tls = True, target, tls
        proxy.asked, proxy.heard, proxy.address = [], b"", "{}:{}".format(*proxy.server_address)
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def start(make):
    return make.cleanup.enter_context(running())
