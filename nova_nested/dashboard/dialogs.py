"""Modal forms that make one call to the API, and the buttons that open them."""

from collections.abc import Callable, Iterable
from typing import Any

from django import http
from django.forms import utils as form_utils
from django.urls import reverse
from django.utils import html
from django.utils.translation import gettext_lazy as _
from horizon import forms, messages, tables
from horizon.utils import http as http_utils
from openstack_dashboard import policy

from nova_nested.dashboard import api, pages
from nova_nested.dashboard.templatetags import nested


class VerbatimTextarea(forms.Textarea):
    """A text area whose text comes back exactly as it was given."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> str:
        fixed = {"name": name, "spellcheck": "false", "autocomplete": "off"}
        attributes = form_utils.flatatt(self.attrs | (attrs or {}) | fixed)
        pattern = '<textarea{} style="font-family: monospace" ng-non-bindable>\n{}</textarea>'
        markup: str = html.format_html(pattern, attributes, nested.escaped_only(value or ""))
        return markup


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

    @property
    def lacking(self) -> dict[str, str]:
        """What to do first, for each field that is needed and has nothing to choose from."""
        return {
            name: each.error_messages["required"]
            for name, each in self.fields.items()
            if each.required and getattr(each, "choices", None) == []
        }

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


class EditForm(Form):
    """Submits only what the user has changed, since the rest may be out of date by then."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shown = {name: self[name].initial for name in self.fields}
        self.fields["shown"] = forms.JSONField(widget=forms.HiddenInput, initial=shown)

    def handle(self, request: Any, data: dict[str, Any]) -> object:
        shown = data.pop("shown")
        changed = {
            name: value
            for name, value in data.items()
            if name in shown and self.fields[name].has_changed(shown[name], self[name].data)
        }
        if changed:
            return super().handle(request, changed)
        messages.info(request, _("You changed nothing."))
        return True


class Dialog(pages.View, forms.ModalFormView):
    """A form about one resource, its subject, or about a new one."""

    form_class = Form
    template_name = "nested/dialog.html"
    ajax_template_name = "nested/_dialog.html"
    # The name of the panel's first page.
    index = ""
    description: tuple[str, ...] = ()
    destroys = False
    # Its fields stand below its description, and not beside it.
    is_wide = False

    def describe(self) -> Iterable[str]:
        return self.description

    def affected(self) -> Iterable[str]:
        """A line for each thing that would be stopped or destroyed."""
        return ()

    def obstacles(self) -> Iterable[str]:
        """A line for each thing that would hold the action up."""
        return ()

    def confirmed(self) -> dict[str, Any]:
        """The hidden fields that name what the dialog shows, so that it acts on nothing else."""
        return {}

    def submit(self, data: dict[str, Any]) -> object:
        """Return the words for success, or a response."""
        raise NotImplementedError

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().dispatch(request, *args, **kwargs)
        except api.ERRORS as error:
            messages.error(request, api.words(error))
            if request.method == "GET" and http_utils.is_ajax(request):
                # The script that opens a modal follows no redirect, but shows a failure's message.
                return http.HttpResponseServerError()
            return http.HttpResponseRedirect(reverse(self.index))

    def get_initial(self) -> dict[str, Any]:
        if issubclass(self.form_class, EditForm):
            return {name: getattr(self.subject, name, None) for name in self.form_class.base_fields}
        return self.confirmed()

    def form_invalid(self, form: Any) -> Any:
        """A dialog that comes back with an error lists anew what it affects, and confirms that."""
        form.data = form.data.copy()
        for name, value in self.confirmed().items():
            form.data[name] = value
        return super().form_invalid(form)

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
            "description": list(self.describe()),
            "affected": list(self.affected()),
            "obstacles": list(self.obstacles()),
            "destroys": self.destroys,
        }


class Button(policy.PolicyTargetMixin, tables.LinkAction):
    """Opens a dialog, and shows only to those whom policy lets use it."""

    classes: tuple[str, ...] = ("ajax-modal",)
    policy_target_attrs = (("project_id", "project_id"),)


class DangerButton(Button):
    """Opens a dialog that destroys something."""

    action_type = "danger"
