"""What the plugin adds to Horizon's own pages of instances."""

FEATURE = "nested_instances"

ADD_ANGULAR_MODULES = ["horizon.dashboard.nested.launch"]
ADD_JS_FILES = ["nested/launch.js"]

_HORIZONS = "openstack_dashboard.dashboards"
_OURS = "nova_nested.dashboard.instances.tabs"
_SHARED = (f"{_OURS}.Overview", f"{_OURS}.Log", f"{_OURS}.Console", f"{_OURS}.Nested")
EXTRA_TABS = {
    f"{_HORIZONS}.project.instances.tabs.InstanceDetailTabs": (*_SHARED, f"{_OURS}.Audit"),
    f"{_HORIZONS}.admin.instances.tabs.AdminInstanceDetailTabs": (*_SHARED, f"{_OURS}.AdminAudit"),
}
