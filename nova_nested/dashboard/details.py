"""The page of one zone or host."""

import functools
from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables, tabs

from nova_nested.dashboard import api


class Page(tabs.TabbedTableView):
    """Tabs under the resource's name, and the buttons of its row."""

    template_name = "horizon/common/_detail.html"
    page_title = "{{ subject.name }}"
    index = ""
    table_class: type[tables.DataTable]

    def fetch(self) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def subject(self) -> Any:
        with api.leaving_for(self.request, reverse(self.index)):
            return self.fetch()

    def get_tabs(self, request: Any, **kwargs: Any) -> Any:
        return super().get_tabs(request, subject=self.subject, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        actions = self.table_class(self.request).render_row_actions(self.subject)
        return {**super().get_context_data(**kwargs), "subject": self.subject, "actions": actions}


class Overview(tabs.Tab):
    """The first tab, with the capacity and the flavors that fit."""

    name = _("Overview")
    slug = "overview"

    def fitting(self, client: Any, subject: Any) -> Any:
        raise NotImplementedError

    def get_context_data(self, request: Any, **kwargs: Any) -> dict[str, Any]:
        subject, flavors = self.tab_group.kwargs["subject"], None
        try:
            flavors = list(self.fitting(api.client(request), subject)) if subject.used else None
        except api.ERRORS as error:
            return {"subject": subject, "failure": api.words(error)}
        return {"subject": subject, "flavors": flavors}
