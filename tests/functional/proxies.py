"""Proxies that lead to the lab's gateway, whatever they are asked for."""

import contextlib
import select
import socket
import socketserver
import threading

from nova_nested.lab import layout


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        first = self.request.recv(4096)
        if first.startswith(b"CONNECT"):
            self.server.asked.append(first.split()[1].decode())
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.request.sendall(b"\5\0")
            self.request.recv(4096)
            self.server.asked.append("socks")
            self.request.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection((layout.GATEWAY_ADDRESS, layout.GATEWAY_PORT)) as gateway:
            ends = {self.request: gateway, gateway: self.request}
            with contextlib.suppress(OSError):
                while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[source].sendall(data)


def start(make):
    """It speaks HTTP and SOCKS 5. `asked` lists what it was asked for."""
    proxy = socketserver.ThreadingTCPServer((layout.GATEWAY_ADDRESS, 0), _Handler)
    proxy.asked, proxy.address = [], "{}:{}".format(*proxy.server_address)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    make.cleanup.callback(proxy.socket.close)
    make.cleanup.callback(proxy.shutdown)
    return proxy
