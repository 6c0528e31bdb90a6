"""A picture of zones, hosts and servers."""

PANEL = "nested_layers"
PANEL_GROUP = "nested"
PANEL_DASHBOARD = "project"
ADD_PANEL = "nova_nested.dashboard.layers.panel.Layers"
