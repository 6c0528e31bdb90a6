"""What the modules share: the connection, check mode, differences and waiting."""

import importlib.util
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ansible.module_utils import basic

_OF_SPEC = ("type", "required", "default", "choices", "elements")
_SECRET_FIELDS = ("join_token", "config", "settings")
# As the collection openstack.cloud names them.
_CONNECTION: dict[str, dict[str, Any]] = {
    "cloud": {"type": "raw", "no_log": True},
    "auth": {"type": "dict", "no_log": True},
    "auth_type": {"type": "str"},
    "region_name": {"type": "str"},
    "interface": {
        "type": "str",
        "choices": ["public", "internal", "admin"],
        "aliases": ["endpoint_type"],
    },
    "validate_certs": {"type": "bool", "aliases": ["verify"]},
    "ca_cert": {"type": "path", "aliases": ["cacert"]},
    "client_cert": {"type": "path", "aliases": ["cert"]},
    "client_key": {"type": "path", "aliases": ["key"], "no_log": False},
    "api_timeout": {"type": "int"},
}
_IN_SDK = {
    "validate_certs": "verify",
    "ca_cert": "cacert",
    "client_cert": "cert",
    "client_key": "key",
}
_COMMON = _CONNECTION | {"timeout": {"type": "int", "default": 600}}
# The names that keystoneauth's plugins give their secrets.
_CREDENTIAL = re.compile("(password|secret|token|code|otp)$")


class Task:
    """One run of a module."""

    def __init__(self, module: Any, params: dict[str, Any], cloud: Any) -> None:
        self.module, self.params = module, params
        self.cloud, self.client = cloud, cloud.nested_compute
        self.result: dict[str, Any] = {"changed": False}

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.params[name] for name in names if self.params[name] is not None}

    def fail(self, message: str) -> NoReturn:
        raise SystemExit(self.module.fail_json(message, **self.result))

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
            self.fail(f"{item.name} is {item.status}. {why}")

    def report(self, key: str, item: Any) -> None:
        self.result[key] = fields_of(item)


def fields_of(item: Any) -> dict[str, Any]:
    """A resource's fields, without those that may hold a secret."""
    fields = item.to_dict(computed=False, ignore_none=True) if item else {}
    return {k: v for k, v in fields.items() if not k.startswith(_SECRET_FIELDS)}


def _take_secrets(module: Any, names: Sequence[str]) -> dict[str, Any]:
    """Take these options out of all that Ansible echoes, and return them.

    Ansible would instead mask their values wherever they occur in a result. With a variable whose
    value is 1, or a project named like a host, that would corrupt it. Only the credentials proper
    stay masked, in case an error quotes one.
    """
    params = module.params
    module.no_log_values = set(_credentials({name: params[name] for name in ("cloud", "auth")}))
    names = (*names, "auth", *["cloud"] * isinstance(params["cloud"], dict))
    secrets = {name: params[name] for name in names if params[name] is not None}
    params.update(dict.fromkeys(secrets, "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER"))
    return secrets


def _credentials(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _credentials(value)
        elif value and _CREDENTIAL.search(name):
            yield str(value)


def _connection(params: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `openstack.connect`. What is not given is left to clouds.yaml."""
    given = {_IN_SDK.get(n, n): params[n] for n in _CONNECTION if params[n] not in (None, "")}
    whole: dict[str, Any] = given.pop("cloud") if isinstance(given.get("cloud"), dict) else {}
    return whole | given


def run(documentation: str, work: Callable[[Task], None], secrets: Sequence[str] = ()) -> None:
    """The options are those of the module's documentation, so that the two cannot differ.

    `work` must put no value of the options in `secrets` into its result.
    """
    if not importlib.util.find_spec("nova_nested") or not importlib.util.find_spec("openstack"):
        raise ImportError(basic.missing_required_lib("nova-nested[client]"))

    import openstack
    import yaml
    from keystoneauth1 import exceptions as transport_errors

    from nova_nested.client import proxy

    options = yaml.safe_load(documentation)["options"]
    spec = {name: {k: each[k] for k in _OF_SPEC if k in each} for name, each in options.items()}
    for name in secrets:
        spec[name]["no_log"] = True
    module = basic.AnsibleModule(spec | _COMMON, supports_check_mode=True)
    params = dict(module.params) | _take_secrets(module, secrets)
    try:
        cloud = openstack.connect(**_connection(params))
        proxy.register(cloud)
        task = Task(module, params, cloud)
        work(task)
    except (openstack.exceptions.SDKException, transport_errors.ClientException) as error:
        module.fail_json(str(getattr(error, "details", None) or error))
    else:
        if "join_script" in task.result:
            # A password may be one of the script's words, and a mask would break the script.
            module.no_log_values.clear()
        module.exit_json(**task.result)
