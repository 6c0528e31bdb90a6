"""The instances on delegated hosts."""

PANEL = "nested_servers"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.servers.panel.Servers"
