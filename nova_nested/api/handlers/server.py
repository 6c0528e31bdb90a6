"""/v1/servers"""

from nova_nested.api import children
from nova_nested.api.call import Call
from nova_nested.api.schemas import server as schema


def list_servers(call: Call, query: schema.ServerQuery) -> schema.Servers:
    """List the project's servers, and all servers on its hosts, with their use of resources."""
    page = call.page(query)
    found = children.listed(call, query, page.limit)
    return schema.Servers(found, call.links(page, found))
