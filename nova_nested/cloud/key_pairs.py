"""Nova's key pairs, which belong to a user and not to a project."""

from typing import Any

from nova_nested.cloud import rest


def of_caller(cloud: rest.Cloud, token: str) -> set[str]:
    return _names(cloud.nova, headers={"X-Auth-Token": token}, authenticated=False)


def of_trustor(cloud: rest.Cloud, trust_id: str) -> set[str] | None:
    """The key pairs of the user who gave the trust, or None if the trust no longer works."""
    try:
        return _names(cloud.nova_by_trust(trust_id))
    except rest.Refused:
        return None


def _names(nova: rest.Service, **options: Any) -> set[str]:
    # This microversion gives them all in one page.
    listed = nova.send("GET", "/os-keypairs", microversion="2.1", **options)["keypairs"]
    return {each["keypair"]["name"] for each in listed}
