"""The project's delegated hosts."""

PANEL = "nested_hosts"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.hosts.panel.Hosts"
