"""Modal forms that make one call to the API, and the buttons that open them."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from django import http
from django.urls import reverse
from horizon import exceptions, forms, messages, tables
from horizon.utils import http as http_utils
from openstack_dashboard import policy

from nova_nested.client import proxy
from nova_nested.dashboard import api


class Form(forms.SelfHandlingForm):
    """Stays open with the API's words if it refuses. Without fields it is a confirmation."""

    def __init__(
        self, request: Any, submit: Callable[[dict[str, Any]], object], subject: Any, **kwargs: Any
    ) -> None:
        super().__init__(request, **kwargs)
        self._submit, self.subject = submit, subject
        self.prepare()

    def prepare(self) -> None:
        """Fill in the choices."""

    def keep_if_allowed(self, field: str, rule: str) -> None:
        if not policy.check(api.rules(rule), self.request):
            del self.fields[field]

    def handle(self, request: Any, data: dict[str, Any]) -> object:
        try:
            done = self._submit(data)
        except api.ERRORS as error:
            self.api_error(api.words(error))
            return False
        if isinstance(done, http.HttpResponse):
            return done
        messages.success(request, done)
        return True


class Dialog(forms.ModalFormView):
    """A form about one resource, its subject, or about a new one."""

    form_class = Form
    template_name = "nested/dialog.html"
    ajax_template_name = "nested/_dialog.html"
    # The name of the panel's first page.
    index = ""
    description: tuple[str, ...] = ()
    destroys = False

    @property
    def client(self) -> proxy.Proxy:
        found: proxy.Proxy = api.client(self.request)
        return found

    @functools.cached_property
    def subject(self) -> Any:
        return self.fetch()

    def fetch(self) -> Any:
        return None

    def affected(self) -> Iterable[str]:
        """A line for each thing that would be stopped or destroyed."""
        return ()

    def submit(self, data: dict[str, Any]) -> object:
        """Return the words for success, or a response."""
        raise NotImplementedError

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with api.leaving_for(request, reverse(self.index)):
                return super().dispatch(request, *args, **kwargs)
        except exceptions.Http302 as redirect:
            if request.method == "GET" and http_utils.is_ajax(request):
                # The script that opens a modal follows no redirect, but shows a failure's message.
                return http.HttpResponseServerError()
            return http.HttpResponseRedirect(redirect.location)

    def get_initial(self) -> dict[str, Any]:
        fields = self.form_class.base_fields
        return {name: getattr(self.subject, name, each.initial) for name, each in fields.items()}

    def get_form_kwargs(self) -> dict[str, Any]:
        return {**super().get_form_kwargs(), "submit": self.submit, "subject": self.subject}

    def get_success_url(self) -> str:
        return str(reverse(self.index))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        title = str(self.page_title) % {"name": getattr(self.subject, "name", None)}
        return {
            **super().get_context_data(**kwargs),
            **dict.fromkeys(("modal_header", "page_title"), title),
            "submit_url": self.request.path,
            "cancel_url": self.get_success_url(),
            "description": self.description,
            "affected": list(self.affected()),
            "destroys": self.destroys,
        }


class Button(policy.PolicyTargetMixin, tables.LinkAction):
    """Opens a dialog, and shows only to those whom policy lets use it."""

    classes: tuple[str, ...] = ("ajax-modal",)
    policy_target_attrs = (("project_id", "project_id"),)


class DangerButton(Button):
    """Opens a dialog that destroys something."""

    action_type = "danger"
