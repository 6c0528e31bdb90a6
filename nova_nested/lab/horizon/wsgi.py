"""Horizon, and its static files, for which a real cloud has a web server."""

import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core import wsgi
from webob import Request, static

from nova_nested.lab import layout

_horizon = wsgi.get_wsgi_application()
_files = static.DirectoryApp(settings.STATIC_ROOT, cache_control="max-age=3600")


def application(environ: dict[str, Any], start_response: Any) -> Any:
    request = Request(environ)
    if request.path_info_pop("static$"):
        return _files(environ, start_response)
    # A browser outside the lab comes through the Unix socket, and so has no address.
    if request.path_info.endswith("/serial") and not request.remote_addr:
        return _with_published_console(request)(environ, start_response)
    return _horizon(environ, start_response)


def _with_published_console(request: Any) -> Any:
    """Nova names the proxy's port in the lab, which may have been taken on the machine."""
    response = request.get_response(_horizon)
    inside = f"ws://127.0.0.1:{layout.CONSOLE_PORT}/".encode()
    outside = Path(os.environ["NESTED_HORIZON_CONSOLE"]).read_bytes()
    response.body = response.body.replace(inside, outside)
    return response
