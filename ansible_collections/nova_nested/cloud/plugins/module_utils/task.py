"""What the modules share: the connection, check mode, differences and waiting."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils import basic

_OF_SPEC = ("type", "required", "default", "choices", "elements")
_COMMON = {
    "cloud": {"type": "str"},
    "auth": {"type": "dict", "no_log": True},
    "timeout": {"type": "int", "default": 600},
}


class Task:
    """One run of a module."""

    def __init__(self, module: Any, cloud: Any) -> None:
        self.module, self.params = module, module.params
        self.cloud, self.client = cloud, cloud.nested_compute
        self.result: dict[str, Any] = {"changed": False}

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.params[name] for name in names if self.params[name] is not None}

    def zone(self) -> Any:
        """None if there is none and that is no mistake: an earlier task may be about to make it."""
        may_lack = self.module.check_mode or self.params["state"] == "absent"
        return self.client.find_zone(self.params["zone"], ignore_missing=may_lack)

    def change(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
        """Note a change. True if it is really to be made."""
        self.result["changed"] = True
        diff = self.result.setdefault("diff", {"before": {}, "after": {}})
        diff["before"] |= before
        diff["after"] |= after
        return not self.module.check_mode

    def ensure(
        self,
        present: Any,
        wanted: Mapping[str, Any],
        create: Callable[..., Any],
        update: Callable[..., Any],
    ) -> Any:
        """The resource as it then is, or in check mode was."""
        if present is None:
            return create(**wanted) if self.change({}, {"state": "present", **wanted}) else None
        differing = {name: value for name, value in wanted.items() if present[name] != value}
        if differing and self.change({name: present[name] for name in differing}, differing):
            return update(present, **differing)
        return present

    def remove(self, present: Any, delete: Callable[[Any], object]) -> None:
        is_going = present and present.status in ("DELETING", "RECLAIMING")
        if present and not is_going and self.change({"state": "present"}, {"state": "absent"}):
            delete(present)
        if present and self.params.get("wait") and not self.module.check_mode:
            self.client.wait_for_delete(present, 1, self.params["timeout"])

    def wait(self, item: Any, status: str) -> Any:
        """A failure says which conditions do not hold."""
        from openstack import exceptions

        if item is None or not self.params["wait"] or self.module.check_mode:
            return item
        try:
            return self.client.wait_for_status(item, status, None, 1, self.params["timeout"])
        except (exceptions.ResourceFailure, exceptions.ResourceTimeout):
            why = " ".join(each["message"] for each in item.conditions if not each["status"])
            self.module.fail_json(f"{item.name} is {item.status}. {why}", **self.result)

    def report(self, key: str, item: Any) -> None:
        fields = item.to_dict(computed=False, ignore_none=True) if item else {}
        self.result[key] = {k: v for k, v in fields.items() if not k.startswith("join_token")}


def run(documentation: str, work: Callable[[Task], None]) -> None:
    """The options are those of the module's documentation, so that the two cannot differ."""
    if not importlib.util.find_spec("nova_nested") or not importlib.util.find_spec("openstack"):
        raise ImportError(basic.missing_required_lib("nova-nested[client]"))

    import openstack
    import yaml
    from keystoneauth1 import exceptions as transport_errors

    from nova_nested.client import proxy

    options = yaml.safe_load(documentation)["options"]
    spec = {name: {k: each[k] for k in _OF_SPEC if k in each} for name, each in options.items()}
    module = basic.AnsibleModule(spec | _COMMON, supports_check_mode=True)
    try:
        cloud = openstack.connect(**{k: v for k in ("cloud", "auth") if (v := module.params[k])})
        proxy.register(cloud)
        task = Task(module, cloud)
        work(task)
    except (openstack.exceptions.SDKException, transport_errors.ClientException) as error:
        module.fail_json(str(getattr(error, "details", None) or error))
    else:
        module.exit_json(**task.result)
