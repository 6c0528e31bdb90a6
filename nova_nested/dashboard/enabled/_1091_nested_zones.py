"""The project's zones."""

PANEL = "nested_zones"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.zones.panel.Zones"
