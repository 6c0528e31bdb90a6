"""Horizon, and its static files, for which a real cloud has a web server."""

from typing import Any

from django.conf import settings
from django.core import wsgi
from webob import Request, static

_horizon = wsgi.get_wsgi_application()
_files = static.DirectoryApp(settings.STATIC_ROOT, cache_control="max-age=3600")


def application(environ: dict[str, Any], start_response: Any) -> Any:
    is_static = Request(environ).path_info_pop("static$")
    return (_files if is_static else _horizon)(environ, start_response)
