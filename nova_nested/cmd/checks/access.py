"""Checks that try what our services need of the cloud, with their own settings."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import oslo_messaging
import webob
import webob.dec
from keystonemiddleware import auth_token
from oslo_config import cfg

from nova_nested.cloud import rest, servers
from nova_nested.cmd.checks.base import Findings, failure, warning
from nova_nested.common import broker, names, wake
from nova_nested.common.exceptions import ConfigError

_ROLES = ("admin", "service")
_BROKER_SECONDS = 20


def service_user(conf: cfg.ConfigOpts) -> Findings:
    """Check that the service user can log in, and has the roles admin and service."""
    with _blaming("Cannot log in to Keystone", "Check [service_auth]."):
        roles = rest.Cloud(conf).roles
    if missing := [each for each in _ROLES if each not in roles]:
        yield failure(
            f"The service user lacks the role {' and '.join(missing)}. "
            "Add it with 'openstack role add'."
        )


def endpoints(conf: cfg.ConfigOpts) -> Findings:
    """Check that Nova, Placement, Neutron, Glance and Keystone answer the service user."""
    cloud, nobody = rest.Cloud(conf), str(uuid.uuid4())
    reads = {
        "Nova": lambda: cloud.nova.get("/os-services", Any, host=nobody),
        "Placement": lambda: cloud.placement.get("/resource_providers", Any, uuid=nobody),
        "Neutron": lambda: cloud.neutron.get("/v2.0/ports", Any, device_id=nobody),
        "Glance": lambda: cloud.glance.get("/v2/images", Any, name=nobody),
        "Keystone": lambda: cloud.keystone.get("/projects", Any, name=nobody),
        "Nova's list by host": lambda: servers.on_host(cloud, nobody),
    }
    for name, read in reads.items():
        try:
            read()
        except rest.NoEndpoint as error:
            yield failure(f"{name}: {error}. Check [service_auth] interface and region_name.")
        except rest.CloudError as error:
            yield failure(f"{name}: {rest.explanation(error)}")


def tokens(conf: cfg.ConfigOpts) -> Findings:
    """Check that the API's settings can validate a caller's token."""
    request = webob.Request.blank("/", headers={"X-Auth-Token": rest.Cloud(conf).token})
    application = webob.dec.wsgify(lambda _: webob.Response())
    remedy = "Check [keystone_authtoken]: its credentials, interface, cafile and memcached_servers."
    with _blaming("Cannot validate a token", remedy):
        answer = request.get_response(
            auth_token.AuthProtocol(application, {"oslo_config_config": conf})
        )
    if answer.status_int != 200:
        yield failure(f"A valid token is refused with {answer.status}. {remedy}")


def own_broker(conf: cfg.ConfigOpts) -> Findings:
    """Check that a message can be sent through the broker in transport_url."""
    remedy = "Check transport_url, and that [oslo_messaging_rabbit] is as in Nova's file."
    with _blaming("Cannot wake the controller through the broker", remedy):
        wake.client(conf).cast({}, "wake")
    yield from ()


def conductor(conf: cfg.ConfigOpts) -> Findings:
    """Check that Nova's conductor answers through the broker in the worker's nova.conf."""
    nova = cfg.ConfigOpts()
    with _blaming("Nova's conductor does not answer", "Check [compute] nova_config_files."):
        nova([f"--config-file={each}" for each in conf.compute.nova_config_files])
        transport = broker.rpc_transport(nova)
        is_default = nova.get_location("control_exchange").location is cfg.Locations.opt_default
        exchange = "nova" if is_default else nova.control_exchange
        target = oslo_messaging.Target(exchange, "conductor", "baseapi", "1.0")
        client = oslo_messaging.get_rpc_client(transport, target, timeout=_BROKER_SECONDS, retry=0)
        client.call({}, "ping", arg=names.HYPERVISOR_TYPE)
    yield from ()


def bare_metal(conf: cfg.ConfigOpts) -> Findings:
    """Check that Ironic, if the cloud has it, shows its nodes to the service user."""
    cloud = rest.Cloud(conf)
    # From 2.88 on, Nova asks every host for its uptime, and waits for one that has just left.
    listed = cloud.nova.send("GET", "/os-hypervisors/detail", microversion="2.53")["hypervisors"]
    nodes = [each["hypervisor_hostname"] for each in listed if each["hypervisor_type"] == "ironic"]
    if nodes and servers.node_properties(cloud, nodes[0]) is None:
        yield warning(
            "Ironic hides its nodes from the service user, so a bare-metal host can offer only "
            "what its flavor says. Set rbac_service_role_elevated_access = true in ironic.conf."
        )


@contextlib.contextmanager
def _blaming(what: str, remedy: str) -> Iterator[None]:
    """Blame any error on `what`, since these libraries let the errors of many others through."""
    try:
        yield
    except Exception as error:
        raise ConfigError(f"{what}: {str(error) or type(error).__name__}. {remedy}") from None
