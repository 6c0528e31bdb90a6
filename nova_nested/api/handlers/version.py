"""Version discovery."""

from nova_nested.api.call import Call
from nova_nested.api.schemas import common, version


def list_versions(call: Call) -> version.Versions:
    """List the API's versions."""
    link = common.Link("self", f"{call.request.application_url}/v1")
    oldest, newest = version.MICROVERSIONS[0], version.MICROVERSIONS[-1]
    return version.Versions([version.Version("v1.0", "CURRENT", oldest, newest, [link])])
