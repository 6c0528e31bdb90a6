"""A Django middleware, for the pages of instances on which Horizon has no place for a plugin."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages as django_messages
from horizon import messages, tables

from nova_nested.dashboard.instances import nova_calls, tabs

_PANELS = ("horizon:project:instances", "horizon:admin:instances")
# Nova's actions, by the name of the table's action that drops their refusals.
_ACTIONS = {
    "delete": ("delete",),
    "migrate": ("migrate",),
    "pause": ("pause", "unpause"),
    "reboot": ("reboot",),
    "shelve": ("shelve", "unshelve"),
    "soft_reboot": ("reboot",),
    "start": ("os-start",),
    "stop": ("os-stop",),
    "suspend": ("suspend", "resume"),
    "unrescue": ("unrescue",),
}


class InstancePages:
    """Adds to Horizon's answer, once Horizon has checked the login and done the work."""

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response

    def __call__(self, request: Any) -> Any:
        response, match = self._get_response(request), request.resolver_match
        if not match or match.namespace not in _PANELS or not request.user.is_authenticated:
            return response
        if request.method == "POST" and match.url_name == "index":
            _explain_failed_action(request)
        elif response.status_code == 200 and match.url_name == "serial":
            _allow_frame(request, response, match.kwargs["instance_id"])
        elif response.status_code == 200 and match.url_name == "console":
            _explain_missing_log(request, response, match.kwargs["instance_id"])
        return response


def _explain_failed_action(request: Any) -> None:
    """Say why an action failed. Horizon says "Unable to delete instance", and only logs why."""
    pressed = request.POST.get("action", "")
    if tables.base.STRING_SEPARATOR not in pressed:
        return
    _, name, server_id = tables.DataTable.parse_action(pressed)
    if name not in _ACTIONS or not _has_error(request):
        return
    for each in [server_id] if server_id else request.POST.getlist("object_ids"):
        if refusal := nova_calls.notes(request, each, *_ACTIONS[name]).refusal:
            messages.error(request, refusal)


def _has_error(request: Any) -> bool:
    storage = django_messages.get_messages(request)
    found = any(each.level == django_messages.ERROR for each in storage)
    # Reading them would count as showing them.
    storage.used = False
    return found


def _allow_frame(request: Any, response: Any, server_id: str) -> None:
    """Let the Console tab show this page in a frame, which Django's default of DENY forbids."""
    if nova_calls.notes(request, server_id).is_child:
        response.headers.setdefault("X-Frame-Options", "SAMEORIGIN")


def _explain_missing_log(request: Any, response: Any, server_id: str) -> None:
    """Say why a server has no log, for the buttons of the Log tab."""
    is_missing = response.content == tabs.no_log(server_id).encode()
    if is_missing and nova_calls.notes(request, server_id).is_child:
        response.write(f"\n{nova_calls.why_no_log(request, server_id) or ''}")
