"""/v1/servers"""

from nova_nested.api import children
from nova_nested.api.call import Call
from nova_nested.api.schemas import server as schema


def list_servers(call: Call, query: schema.ServerQuery) -> schema.Servers:
    """List the project's servers on delegated hosts, and all on its own, with what they use."""
    page = call.page(query)
    found = children.listed(call, query, page.limit)
    return schema.Servers(found, call.links(page, found))
