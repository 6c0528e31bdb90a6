"""Bars and labels, for templates and tables alike."""

import html as plain_html
from typing import Any

from django import template
from django.template import defaultfilters
from django.urls import reverse
from django.utils import html, safestring, timezone
from django.utils.translation import gettext_lazy as _
from horizon.utils import filters

from nova_nested.dashboard import api

register = template.Library()

RESOURCES = {"vcpus": _("vCPUs"), "memory_mb": _("Memory"), "disk_gb": _("Disk")}
_BYTES = {"memory_mb": 1024**2, "disk_gb": 1024**3}
_LABELS = {
    **dict.fromkeys(("READY", "ACTIVE", "AVAILABLE", "DONE", "HEALTHY", "SUCCEEDED"), "success"),
    **dict.fromkeys(("ERROR", "UNAVAILABLE", "DAMAGED", "UNHEALTHY", "FAILED"), "danger"),
    **dict.fromkeys(("EMPTY", "DISABLED", "SHUTOFF"), "default"),
}
_UNDER_WAY = ("PENDING", "DRAINING", "EVACUATING", "RECLAIMING", "DELETING", "COPYING", "STORING")
_NEARLY_FULL = 80
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def bar(used: float, total: float, text: str) -> str:
    percent = min(round(100 * used / total), 100) if total else 0
    kind = "danger" if percent == 100 else "warning" if percent >= _NEARLY_FULL else "success"
    return _markup(
        '<div class="nested-bar"><div class="progress"><div class="progress-bar progress-bar-{}" '
        'role="progressbar" aria-valuenow="{}" aria-valuemin="0" aria-valuemax="100" '
        'aria-label="{}" style="width: {}%"></div></div><small>{}</small></div>',
        *(kind, percent, text, percent, text),
    )


def amount(number: float, field: str) -> str:
    return str(defaultfilters.filesizeformat(number * _BYTES[field]) if field in _BYTES else number)


def used_of(used: float, total: float, field: str) -> str:
    shown = {"used": amount(used, field) if used else 0, "total": amount(total, field)}
    return bar(used, total, _("%(used)s of %(total)s") % shown)


@register.filter
def capacity_bar(item: Any, field: str) -> str | None:
    """A zone's or a host's bar. None where the user may see no figures, or there are none yet."""
    if not item.capacity or not item.capacity[field]:
        return None
    if item.usage_error:
        return _markup(
            '<span title="{}">{}</span>', item.usage_error, _("Unknown: no answer from Placement")
        )
    return used_of(item.used[field], item.capacity[field], field)


@register.inclusion_tag("nested/_capacity.html")
def capacity(item: Any, flavors: Any) -> dict[str, Any]:
    rows = [
        (title, shown, amount(item.free[field], field))
        for field, title in RESOURCES.items()
        if item.used and (shown := capacity_bar(item, field))
    ]
    devices = [
        {**each, "bar": used_of(each["used"], each["capacity"], "devices")}
        for each in item.devices or ()
        if each["used"] is not None
    ]
    return {"rows": rows, "devices": devices, "flavors": flavors, "usage_error": item.usage_error}


@register.filter
def project(item: Any) -> str:
    """A project's name, where the user may learn that, and its ID."""
    if not item.project_name:
        return str(item.project_id)
    return _markup('{}<br><small class="text-muted">{}</small>', item.project_name, item.project_id)


@register.simple_tag(takes_context=True)
def zone_link(context: Any, item: Any) -> str:
    url = reverse("horizon:project:nested_zones:detail", args=[item.zone_id])
    return _markup('<a href="{}">{}</a>', url, api.zone_name(context["request"], item))


@register.filter
def wanted_size(pool: Any) -> str:
    following = _("%(size)s, between %(min_size)s and %(max_size)s")
    return str(following % pool.to_dict() if pool.max_size else pool.size)


@register.filter
def local_time(moment: str) -> str:
    """A time in the user's time zone, with that zone's name."""
    local = timezone.localtime(filters.parse_isotime(moment))
    return str(defaultfilters.date(local, "Y-m-d H:i:s T"))


@register.filter
def is_under_way(status: str) -> bool:
    return status in _UNDER_WAY


@register.filter
def status_label(status: str) -> str:
    kind = _LABELS.get(status.upper(), "warning")
    return _markup('<span class="label label-{}">{}</span>', kind, status.replace("_", " ").title())


@register.filter
def health_label(server: Any) -> str:
    return status_label(server.health) if server.health else ""


def status_and_health(server: Any) -> str:
    return _markup("{}<br>{}", status_label(server.status), health_label(server))


@register.filter
def period(schedule: Any) -> str:
    """When a schedule is due, with its period written as the command takes it."""
    if schedule.at:
        return str(_("Each day at %s UTC") % schedule.at)
    unit = next(name for name, seconds in _SECONDS.items() if schedule.every % seconds == 0)
    return str(_("Every %s") % f"{schedule.every // _SECONDS[unit]}{unit}")


@register.filter
def verbatim_block(text: str) -> str:
    pattern = '<pre style="white-space: pre-wrap" ng-non-bindable>\n{}</pre>'
    return _markup(pattern, escaped_only(text))


def escaped_only(text: str) -> str:
    """Escape text for an element that has ng-non-bindable, and for no other.

    Horizon's own escaping also rewrites AngularJS's {$ and $}, which would corrupt a password.
    """
    safe: str = safestring.SafeString(plain_html.escape(text))
    return safe


@register.filter
def why_not_ready(item: Any) -> str:
    """A drain's progress goes first."""
    false = [each for each in item.conditions if not each["status"]]
    first = min(false, key=lambda each: each["type"] != "Emptied", default={"message": ""})
    return str(first["message"])


def _markup(pattern: str, *values: object) -> str:
    safe: str = html.format_html(pattern, *values)
    return safe
