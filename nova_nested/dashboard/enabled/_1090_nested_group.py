"""The project's group of panels, and what all the panels need."""

from django.utils.translation import gettext_lazy as _

PANEL_GROUP = "nested"
PANEL_GROUP_NAME = _("Nested Compute")
PANEL_GROUP_DASHBOARD = "project"

ADD_INSTALLED_APPS = ["nova_nested.dashboard"]
ADD_JS_FILES = ["nested/nested.js"]
ADD_SCSS_FILES = ["nested/nested.scss"]
