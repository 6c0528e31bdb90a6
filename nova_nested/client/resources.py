"""The API's resources, for openstacksdk."""

from openstack import resource


class _Resource(resource.Resource):
    allow_create = allow_fetch = allow_commit = allow_delete = allow_list = True
    commit_opts = resource.CommitOpts(method="PATCH")
    _max_microversion = "1.0"

    project_id = resource.Body("project_id")
    status = resource.Body("status")
    conditions = resource.Body("conditions", type=list)
    created_at = resource.Body("created_at")
    updated_at = resource.Body("updated_at")


class Zone(_Resource):
    base_path = "/zones"
    resources_key = "zones"
    _query_mapping = resource.QueryParameters("name", "status", "all_projects")

    description = resource.Body("description")
    availability_zone = resource.Body("availability_zone")
    packing = resource.Body("packing")
    prepaid = resource.Body("prepaid", type=bool)
    networks = resource.Body("networks", type=list)


class Host(_Resource):
    base_path = "/hosts"
    resources_key = "hosts"
    _query_mapping = resource.QueryParameters(
        "name", "status", "all_projects", "zone_id", "parent_id"
    )

    zone_id = resource.Body("zone_id")
    parent_id = resource.Body("parent_id")
    depth = resource.Body("depth", type=int)
    compute_host = resource.Body("compute_host")
    quarantined = resource.Body("quarantined", type=bool)
    architecture = resource.Body("architecture")
    runtimes = resource.Body("runtimes", type=list)
    agent_version = resource.Body("agent_version")
    capacity = resource.Body("capacity", type=dict)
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
    # Only in the answer that issues a token.
    join_token = resource.Body("join_token")
    join_token_expires_at = resource.Body("join_token_expires_at")
    agent_package = resource.Body("agent_package")


class Child(resource.Resource):
    base_path = "/hosts/%(host_id)s/servers"
    resources_key = "servers"
    allow_list = True
    _max_microversion = "1.0"

    host_id = resource.URI("host_id")
    project_id = resource.Body("project_id")
    status = resource.Body("status")
    size = resource.Body("size", type=dict)


class Quota(resource.Resource):
    base_path = "/quotas"
    allow_fetch = allow_commit = True
    commit_opts = resource.CommitOpts(method="PATCH")
    _max_microversion = "1.0"

    project_id = resource.Body("project_id", alternate_id=True)
    zones = resource.Body("zones")
    hosts = resource.Body("hosts")
    tokens = resource.Body("tokens")
    zone_vcpus = resource.Body("zone_vcpus")
    zone_memory_mb = resource.Body("zone_memory_mb")
    zone_disk_gb = resource.Body("zone_disk_gb")
