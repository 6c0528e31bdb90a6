"""Logs in as the openstack command would, and prints what the restapi provider needs."""

from __future__ import annotations

import json
import sys

try:
    import openstack.config
    import openstack.exceptions
    from keystoneauth1 import exceptions as transport_errors
except ImportError:
    sys.exit(f"{sys.executable} has no openstacksdk. Install it, or set the variable python.")

SERVICE_TYPE = "nested-compute"
MICROVERSION = "1.7"


def log_in(cloud: str | None = None, region: str | None = None) -> dict[str, str]:
    config = openstack.config.OpenStackConfig().get_one(cloud, region_name=region)
    session = config.get_session()
    token = session.get_token()
    if not (endpoint := config.get_session_endpoint(SERVICE_TYPE)):
        sys.exit(f"The catalog has no {SERVICE_TYPE} in this region. Choose a cloud that runs it.")
    uri = endpoint.rstrip("/").removesuffix("/v1")
    # The provider would retry an API that is down for minutes, and then not say why.
    (version,) = session.get(f"{uri}/v1", authenticated=False).json()["versions"]
    if _numbers(version["max_version"]) < _numbers(MICROVERSION):
        sys.exit(
            f"These modules need the API's microversion {MICROVERSION}, and the cloud has "
            f"{version['max_version']}. Ask its operator to upgrade nova-nested."
        )
    verify, cert = config.get_requests_verify_args()
    found = {"uri": uri, "token": token, "microversion": MICROVERSION}
    found["insecure"] = json.dumps(verify is False)
    if isinstance(verify, str):
        found["ca_file"] = verify
    if cert:
        found["cert_file"], found["key_file"] = (cert, cert) if isinstance(cert, str) else cert
    return found


def _numbers(version: str) -> list[int]:
    return [int(each) for each in version.split(".")]


if __name__ == "__main__":
    try:
        json.dump(log_in(**json.load(sys.stdin)), sys.stdout)
    except (openstack.exceptions.SDKException, transport_errors.ClientException) as error:
        sys.exit(f"Cannot reach {SERVICE_TYPE}: {error}")
