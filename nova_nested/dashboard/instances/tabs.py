"""The tabs of an instance's page. All but one take the place of Horizon's tab of their slug."""

from typing import Any

from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from horizon import tabs as horizon_tabs
from horizon.utils import functions
from openstack_dashboard.dashboards.admin.instances import tabs as admin_tabs
from openstack_dashboard.dashboards.project.instances import tabs

from nova_nested.dashboard import api
from nova_nested.dashboard.instances import nova_calls
from nova_nested.dashboard.servers import summary

# Each costs a call to Nova.
_MOST_EXPLAINED = 10


def no_log(server_id: str) -> str:
    """What Horizon shows in place of a log, in the user's language."""
    return str(_('Unable to get log for instance "%s".') % server_id)


class _Tab:
    request: Any
    tab_group: Any

    @property
    def server_id(self) -> str:
        return str(self.tab_group.kwargs["instance"].id)

    @property
    def notes(self) -> nova_calls.Notes:
        """Our notes on the server. Its log is refused only while its host is down."""
        found: nova_calls.Notes = nova_calls.notes(
            self.request, self.server_id, "os-getConsoleOutput"
        )
        return found


class Overview(_Tab, tabs.OverviewTab):
    """Says above the details that the instance is a host, or that its own host is down."""

    def get_template_name(self, request: Any) -> str:
        is_marked = self.notes.host_id or self.notes.refusal
        return "nested/instances/_overview.html" if is_marked else str(self.template_name)

    def get_context_data(self, request: Any) -> dict[str, Any]:
        horizons = super().get_context_data(request)
        return {**horizons, "nested": self.notes, "horizons_template": self.template_name}


class Log(_Tab, tabs.LogTab):
    """Says why a child has no log."""

    def get_context_data(self, request: Any) -> dict[str, Any]:
        context: dict[str, Any] = super().get_context_data(request)
        if context["console_log"] == no_log(self.server_id) and self.notes.is_child:
            reason = nova_calls.why_no_log(request, self.server_id)
            context["console_log"] = f"{context['console_log']}\n{reason or ''}"
        return context


class Console(_Tab, tabs.ConsoleTab):
    """Says why a child has no console."""

    def get_template_name(self, request: Any) -> str:
        has_reason = self.data.get("reason")
        return "nested/instances/_no_console.html" if has_reason else str(self.template_name)

    def get_context_data(self, request: Any) -> dict[str, Any]:
        context: dict[str, Any] = super().get_context_data(request)
        if not context["console_url"] and self.notes.is_child:
            context["reason"] = nova_calls.why_no_console(request, self.server_id)
        return context


class Nested(_Tab, horizon_tabs.Tab):
    """A child's health, settings and last update. Only this tab needs our API."""

    name = gettext_lazy("Nested Compute")
    slug = "nested"
    template_name = "nested/_live.html"
    preload = False

    def allowed(self, request: Any) -> bool:
        return self.notes.is_child

    def get_context_data(self, request: Any) -> dict[str, Any]:
        timezone.activate(functions.get_timezone(request))
        url = reverse("horizon:project:nested_servers:summary", args=[self.server_id])
        shown = {"request": request, "url": url, "content": summary.TEMPLATE}
        try:
            return shown | summary.load(request, self.server_id)
        except api.ERRORS as error:
            return shown | {"failure": api.words(error)}


class _Audit(_Tab):
    def explained(self, actions: list[Any]) -> list[Any]:
        """Horizon's column Message says only "Error"."""
        failed = [each for each in actions if each.message][:_MOST_EXPLAINED]
        for action in failed if failed and self.notes.is_child else ():
            if reason := nova_calls.why_failed(self.request, self.server_id, action.request_id):
                action.message = f"{action.message}: {reason}"
        return actions


class Audit(_Audit, tabs.AuditTab):
    """Says why a child's actions failed."""

    def get_audit_data(self) -> list[Any]:
        return self.explained(super().get_audit_data())


class AdminAudit(_Audit, admin_tabs.AuditTab):
    """The same, on the administrator's page."""

    def get_audit_data(self) -> list[Any]:
        return self.explained(super().get_audit_data())
