"""A process's health and its Prometheus metrics, on a port of their own."""

import socket
import socketserver
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref import simple_server

import prometheus_client
from oslo_config import cfg

from nova_nested.common import threads

HEALTH_PATH = "/healthcheck"


def options() -> list[cfg.Opt]:
    return [
        cfg.HostAddressOpt(
            "monitor_host",
            default="127.0.0.1",
            help="The address on which this service serves /healthcheck and /metrics. Neither path "
            "asks for a credential.",
        ),
        cfg.PortOpt(
            "monitor_port",
            help="The port on which this service serves /healthcheck and /metrics. If it is not "
            "set, they are not served.",
        ),
    ]


class _Quiet(simple_server.WSGIRequestHandler):
    timeout = 10

    def log_message(self, *arguments: Any) -> None:
        """Probes would fill the log."""


def serve(settings: Any, problem: Callable[[], str | None]) -> None:
    """`problem` says what is wrong with the process, if anything is."""
    if settings.monitor_port is None:
        return
    metrics = prometheus_client.make_wsgi_app()

    def application(environ: Any, start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] != HEALTH_PATH:
            return list(metrics(environ, start_response))
        wrong = problem()
        status = "503 Service Unavailable" if wrong else "200 OK"
        start_response(status, [("Content-Type", "text/plain")])
        return [(wrong or "OK").encode()]

    class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
        address_family = socket.AF_INET6 if ":" in settings.monitor_host else socket.AF_INET
        daemon_threads = True

    address = (settings.monitor_host, settings.monitor_port)
    try:
        server = simple_server.make_server(*address, application, Server, _Quiet)
    except OSError as error:
        raise SystemExit(
            f"Cannot listen on {address}: {error}. Check monitor_host and monitor_port."
        ) from None
    threads.start(server.serve_forever, 60)
