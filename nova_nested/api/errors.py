"""Errors in the shape of the OpenStack API guidelines."""

import http
from typing import Any

import msgspec
from oslo_middleware import request_id

SERVICE_TYPE = "nested-compute"
# By a quota's name: what it counts, and how to free some of it.
QUOTAS = {
    "zones": ("zones", "Delete a zone"),
    "hosts": ("hosts", "Reclaim a host"),
    "pools": ("pools", "Delete a pool"),
    "tokens": ("unused join tokens", "Join or reclaim a host that has one"),
}


class ErrorView(msgspec.Struct):
    """One error."""

    status: int
    code: str
    title: str
    detail: str
    request_id: str | None


class Errors(msgspec.Struct):
    """The body of an answer that is an error."""

    errors: list[ErrorView]
    # The detail again, where openstacksdk 4.10 looks for it.
    message: str


class ApiError(Exception):
    """An error to answer with. `detail` is for people, and programs match on `code`."""

    def __init__(self, status: int, code: str, detail: str, retry_after: int | None = None) -> None:
        super().__init__(detail)
        self.retry_after = retry_after
        self.status = status
        self.code = code
        self.detail = detail

    def view(self, environ: dict[str, Any]) -> Errors:
        error = ErrorView(
            status=self.status,
            code=f"{SERVICE_TYPE}.{self.code}",
            title=http.HTTPStatus(self.status).phrase,
            detail=self.detail,
            request_id=environ.get(request_id.ENV_REQUEST_ID),
        )
        return Errors([error], self.detail)


def not_found(kind: str) -> ApiError:
    return ApiError(
        404, f"{kind}.not_found", f"No such {kind}. List the {kind}s to see which there are."
    )


def over_quota(name: str, limit: int) -> ApiError:
    things, freeing = QUOTAS[name]
    remedy = f"{freeing}, or ask" if limit else "Ask"
    return ApiError(
        403,
        "over_quota",
        f"The project has reached its quota of {limit} {things}. "
        f"{remedy} an administrator to raise the quota '{name}'.",
    )
