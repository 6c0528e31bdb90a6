"""/v1/quotas"""

import msgspec

from nova_nested.api.call import Call
from nova_nested.api.policies import quota as policy
from nova_nested.api.schemas import quota as schema
from nova_nested.api.schemas.common import ProjectId
from nova_nested.db import hosts, quotas


def show_quota(call: Call, project_id: ProjectId) -> schema.Quota:
    """Show a project's quota."""
    call.authorize(policy.SHOW, project_id)
    with call.database.transaction() as connection:
        quota = quotas.get(connection, call.conf, project_id)
    return schema.Quota(project_id, **msgspec.structs.asdict(quota))


def update_quota(call: Call, project_id: ProjectId, body: schema.QuotaChange) -> schema.Quota:
    """Change a project's quota. Nothing that it already has is removed."""
    call.authorize(policy.UPDATE, project_id)
    with call.holding_quota(project_id) as (connection, _):
        quotas.change(connection, project_id, body.given())
        hosts.touch(connection, project_id=project_id)
        quota = quotas.get(connection, call.conf, project_id)
    call.announce("quota.update", quota, project_id=project_id)
    return schema.Quota(project_id, **msgspec.structs.asdict(quota))
