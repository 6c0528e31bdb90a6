"""The API's resources, for openstacksdk."""

from typing import cast

from openstack import resource

NEWEST = "1.7"


class _Patched(resource.Resource):
    # Later releases of openstacksdk read only the second.
    commit_method = "PATCH"
    if _commit_opts := getattr(resource, "CommitOpts", None):
        commit_opts = _commit_opts(method="PATCH")


class _Resource(_Patched):
    allow_create = allow_fetch = allow_commit = allow_delete = allow_list = True
    _max_microversion = "1.0"

    project_id = resource.Body("project_id")
    project_name = resource.Body("project_name")
    status = resource.Body("status")
    conditions = resource.Body("conditions", type=list)
    created_at = resource.Body("created_at")
    updated_at = resource.Body("updated_at")


class Zone(_Resource):
    """A project's group of hosts."""

    base_path = "/zones"
    resources_key = "zones"
    _max_microversion = NEWEST
    _query_mapping = resource.QueryParameters("name", "status", "all_projects", "member_status")

    description = resource.Body("description")
    availability_zone = resource.Body("availability_zone")
    packing = resource.Body("packing")
    cpu_model = resource.Body("cpu_model")
    prepaid = resource.Body("prepaid", type=bool)
    networks = resource.Body("networks", type=list)
    public = resource.Body("public", type=bool)
    trusted = resource.Body("trusted", type=bool)
    heal = resource.Body("heal", type=bool)
    capacity = resource.Body("capacity")
    used = resource.Body("used")
    free = resource.Body("free")
    usage_error = resource.Body("usage_error")
    devices = resource.Body("devices")


class Host(_Resource):
    """A delegated machine."""

    base_path = "/hosts"
    resources_key = "hosts"
    _max_microversion = NEWEST
    _query_mapping = resource.QueryParameters(
        "name", "status", "all_projects", "zone_id", "parent_id", "pool_id"
    )

    zone_id = resource.Body("zone_id")
    parent_id = resource.Body("parent_id")
    depth = resource.Body("depth", type=int)
    compute_host = resource.Body("compute_host")
    quarantined = resource.Body("quarantined", type=bool)
    disabled = resource.Body("disabled", type=bool)
    approved = resource.Body("approved", type=bool)
    # In a change, the key that `approved=True` is for.
    key_fingerprint = resource.Body("key_fingerprint")
    pool_id = resource.Body("pool_id")
    architecture = resource.Body("architecture")
    runtimes = resource.Body("runtimes", type=list)
    agent_version = resource.Body("agent_version")
    bare_metal = resource.Body("bare_metal", type=bool)
    agent_lacks = resource.Body("agent_lacks")
    allows_upgrades = resource.Body("allows_upgrades", type=bool)
    upgrade = resource.Body("upgrade")
    peers = resource.Body("peers")
    features = resource.Body("features")
    missing_features = resource.Body("missing_features")
    capacity = resource.Body("capacity", type=dict)
    used = resource.Body("used")
    free = resource.Body("free")
    usage_error = resource.Body("usage_error")
    devices = resource.Body("devices")
    wanted_attachment = resource.Body("wanted_attachment")
    attachment = resource.Body("attachment")
    attachment_reason = resource.Body("attachment_reason")
    networks = resource.Body("networks")
    free_addresses = resource.Body("free_addresses")
    reserved_vcpus = resource.Body("reserved_vcpus")
    reserved_memory_mb = resource.Body("reserved_memory_mb")
    reserved_disk_gb = resource.Body("reserved_disk_gb")
    cpu_ratio = resource.Body("cpu_ratio")
    memory_ratio = resource.Body("memory_ratio")
    disk_ratio = resource.Body("disk_ratio")
    members_may_publish = resource.Body("members_may_publish", type=bool)
    # Only in the answer that issues a token.
    join_token = resource.Body("join_token")
    join_token_expires_at = resource.Body("join_token_expires_at")
    agent_package = resource.Body("agent_package")
    agent_download = resource.Body("agent_download")


class Member(_Patched):
    """A project that is invited to a zone."""

    base_path = "/zones/%(zone_id)s/members"
    resources_key = "members"
    allow_create = allow_commit = allow_delete = allow_list = True
    _max_microversion = NEWEST

    zone_id = resource.URI("zone_id")
    project_id = resource.Body("project_id", alternate_id=True)
    project_name = resource.Body("project_name")
    status = resource.Body("status")
    max_servers = resource.Body("max_servers")
    max_vcpus = resource.Body("max_vcpus")
    max_memory_mb = resource.Body("max_memory_mb")
    servers = resource.Body("servers")
    vcpus = resource.Body("vcpus")
    memory_mb = resource.Body("memory_mb")


class Pool(_Resource):
    """A number of hosts that are booted and joined for their owner."""

    base_path = "/pools"
    resources_key = "pools"
    _max_microversion = NEWEST
    _query_mapping = resource.QueryParameters("name", "status", "all_projects", "zone_id")

    zone_id = resource.Body("zone_id")
    flavor_id = resource.Body("flavor_id")
    image_id = resource.Body("image_id")
    network_id = resource.Body("network_id")
    availability_zone = resource.Body("availability_zone")
    key_name = resource.Body("key_name")
    security_groups = resource.Body("security_groups")
    wanted_attachment = resource.Body("wanted_attachment")
    root_volume_gb = resource.Body("root_volume_gb")
    size = resource.Body("size")
    host_count = resource.Body("host_count")
    ready_count = resource.Body("ready_count")
    min_size = resource.Body("min_size")
    max_size = resource.Body("max_size")
    headroom = resource.Body("headroom")
    idle_minutes = resource.Body("idle_minutes")
    consolidate = resource.Body("consolidate")
    waiting_count = resource.Body("waiting_count")
    heal = resource.Body("heal")
    trust_id = resource.Body("trust_id")
    # Only in a change.
    renew_trust = resource.Body("renew_trust")


class Child(resource.Resource):
    """A server on a host."""

    base_path = "/hosts/%(host_id)s/servers"
    resources_key = "servers"
    allow_list = True
    _max_microversion = NEWEST

    host_id = resource.URI("host_id")
    project_id = resource.Body("project_id")
    status = resource.Body("status")
    size = resource.Body("size", type=dict)


class _Listed(resource.Resource):
    allow_list = True
    _max_microversion = NEWEST


class Server(_Listed):
    """A server on a delegated host, with what that host says of it."""

    base_path = "/servers"
    resources_key = "servers"
    _query_mapping = resource.QueryParameters(
        "name", "status", "all_projects", "zone_id", "host_id"
    )

    project_id = resource.Body("project_id")
    status = resource.Body("status")
    size = resource.Body("size", type=dict)
    zone_id = resource.Body("zone_id")
    host_id = resource.Body("host_id")
    host_name = resource.Body("host_name")
    project_name = resource.Body("project_name")
    boots_from_volume = resource.Body("boots_from_volume", type=bool)
    runtime = resource.Body("runtime")
    usage = resource.Body("usage")
    exit_status = resource.Body("exit_status")
    out_of_memory = resource.Body("out_of_memory", type=bool)
    restarts = resource.Body("restarts", type=int)
    health = resource.Body("health")
    # Only from `get_server`.
    image_id = resource.Body("image_id")
    config = resource.Body("config")
    settings = resource.Body("settings")
    last_update = resource.Body("last_update")
    host_addresses = resource.Body("host_addresses")


class Event(_Listed):
    """One thing that has happened to a zone, or to one of its hosts."""

    resources_key = "events"

    created_at = resource.Body("created_at")
    zone_id = resource.Body("zone_id")
    host_id = resource.Body("host_id")
    type = resource.Body("type")
    message = resource.Body("message")
    user_id = resource.Body("user_id")
    user_name = resource.Body("user_name")
    request_id = resource.Body("request_id")

    @property
    def user(self) -> str | None:
        """Who did it: by name if that is a user of the zone's own project."""
        return cast(str | None, self.user_name or self.user_id)


class Flavor(_Listed):
    """One of Nova's flavors, and how many more servers of it there is room for."""

    resources_key = "flavors"

    size = resource.Body("size", type=dict)
    room = resource.Body("room", type=int)


class Quota(_Patched):
    """A project's limits."""

    base_path = "/quotas"
    allow_fetch = allow_commit = True
    _max_microversion = "1.0"

    project_id = resource.Body("project_id", alternate_id=True)
    zones = resource.Body("zones")
    hosts = resource.Body("hosts")
    tokens = resource.Body("tokens")
    pools = resource.Body("pools")
    zone_vcpus = resource.Body("zone_vcpus")
    zone_memory_mb = resource.Body("zone_memory_mb")
    zone_disk_gb = resource.Body("zone_disk_gb")
