"""Keystone's projects and trusts."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from nova_nested.cloud import rest
from nova_nested.common.exceptions import StepFailed

# A user waits for these calls.
_NAME_SECONDS = 5


def project_name(cloud: rest.Cloud, project_id: str) -> str | None:
    """The name of the project with exactly this ID, or None. Keystone answers for domains too."""
    try:
        answer = cloud.keystone.send("GET", f"/projects/{project_id}", timeout=_NAME_SECONDS)
    except rest.NotFound as error:
        # A 404 from a proxy or a wrong endpoint does not name the project.
        if project_id in rest.explanation(error):
            return None
        raise
    found = answer["project"]
    return str(found["name"]) if found["id"] == project_id and not found.get("is_domain") else None


def project_names(cloud: rest.Cloud) -> dict[str, str]:
    """The projects' names by ID. The list may be cut short."""
    listed = cloud.keystone.send("GET", "/projects", timeout=_NAME_SECONDS)["projects"]
    return {each["id"]: each["name"] for each in listed}


def deleted_among(cloud: rest.Cloud, project_ids: Collection[str]) -> set[str]:
    """The projects that are deleted. A list may be cut short, so each gap in it is checked."""
    listed = cloud.keystone.get("/projects", dict[str, Any])["projects"] if project_ids else []
    deleted = set()
    for project_id in set(project_ids) - {each["id"] for each in listed}:
        try:
            cloud.keystone.send("GET", f"/projects/{project_id}")
        except rest.NotFound as error:
            if project_id in rest.explanation(error):
                deleted.add(project_id)
    return deleted


def create_trust(
    cloud: rest.Cloud, token: str, user_id: str, project_id: str, roles: Sequence[str]
) -> str:
    """Make a trust with the user's own token, which is the only one that Keystone takes."""
    trust = {
        "trustor_user_id": user_id,
        "trustee_user_id": cloud.user_id,
        "project_id": project_id,
        "roles": [{"name": each} for each in roles],
        # Key pairs belong to a user.
        "impersonation": True,
    }
    own = {"headers": {"X-Auth-Token": token}, "authenticated": False}
    return str(
        cloud.keystone.send("POST", "/OS-TRUST/trusts", {"trust": trust}, **own)["trust"]["id"]
    )


@contextlib.contextmanager
def acting(cloud: rest.Cloud, trust_id: str | None) -> Iterator[rest.Trustor]:
    """Act as the user who gave a trust. A refusal raises StepFailed, in words for that user."""
    revoked = StepFailed(
        "The trust is revoked, or the user who gave it has lost the role. Ask again, or create "
        "the schedule anew, as a member of the project."
    )
    if trust_id is None:
        raise revoked
    try:
        yield cloud.by_trust(trust_id)
    except rest.Refused as error:
        if "/auth/tokens" in str(error.url):
            raise revoked from None
        raise StepFailed(rest.refusal(error)) from None


def revoke_trust(cloud: rest.Cloud, trust_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.keystone.send("DELETE", f"/OS-TRUST/trusts/{trust_id}")
