"""Every project's hosts, zones and quotas."""

PANEL = "nested_admin"
PANEL_GROUP = "compute"
PANEL_DASHBOARD = "admin"
ADD_PANEL = "nova_nested.dashboard.admin.panel.Admin"
