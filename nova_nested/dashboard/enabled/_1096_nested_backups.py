"""The project's backups and their schedules."""

PANEL = "nested_backups"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.backups.panel.Backups"
