"""For Horizon's `local/local_settings.d`: the policy that buttons follow, and a middleware."""

from importlib import resources

# Horizon runs this file within its own settings. The first file holds your overrides, if any.
globals()["POLICY_FILES"]["nested-compute"] = "nested_policy.yaml"
globals()["DEFAULT_POLICY_FILES"]["nested-compute"] = str(
    resources.files("nova_nested.dashboard") / "conf" / "default_policy.yaml"
)
# Last, so that it sees an answer before Django sets X-Frame-Options and stores the messages.
globals()["MIDDLEWARE"] = (
    *globals()["MIDDLEWARE"],
    "nova_nested.dashboard.instances.middleware.InstancePages",
)
