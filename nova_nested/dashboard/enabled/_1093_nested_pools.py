"""The project's pools."""

PANEL = "nested_pools"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.pools.panel.Pools"
