"""The tab with the end of a server's log."""

import contextlib
import datetime
import re
from typing import Any

from django.template import loader
from django.utils import timezone
from openstack import exceptions as sdk_errors

from nova_nested.dashboard import api

_LENGTHS = ("100", "1000", "10000")
_TIME = re.compile(r"(?m)^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}\.[0-9]{9}Z(?= )")
# A terminal's colours and cursor moves.
_SEQUENCE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")


def render(request: Any, server: Any, is_refresh: bool) -> str:
    """A refresh leaves the log as it is, since the operator is told of each reading."""
    asked = request.GET.get("lines")
    lines = asked if asked in _LENGTHS else _LENGTHS[0]
    shown: dict[str, Any] = {"lengths": _LENGTHS, "lines": lines}
    if not is_refresh:
        try:
            text = api.client(request).server_log_tail(server, int(lines), timestamps=True)
            shown["log"] = _TIME.sub(_in_local_time, _SEQUENCE.sub("", text))
        except api.ERRORS as error:
            # An error of the stream has its words only as its message.
            is_of_stream = type(error) in (sdk_errors.SDKException, sdk_errors.ResourceTimeout)
            shown["problem"] = str(error) if is_of_stream else api.words(error)
    html: str = loader.render_to_string("nested/_log.html", shown, request)
    return html


def _in_local_time(stamp: re.Match[str]) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        local = timezone.localtime(datetime.datetime.fromisoformat(stamp[0]))
        return f"{local:%Y-%m-%d %H:%M:%S}.{local.microsecond // 1000:03} {local:%Z}"
    return stamp[0]
