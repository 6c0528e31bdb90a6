"""What a handler is given: the caller, and the means to act."""

import contextlib
import dataclasses
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import msgspec
import sqlalchemy as sa
import webob
from oslo_config import cfg
from oslo_context import context
from oslo_db import exception as db_errors
from oslo_policy import policy

from nova_nested.api import errors, history
from nova_nested.api.policies import zone as zone_policy
from nova_nested.api.project_names import ProjectNames
from nova_nested.api.schemas import common
from nova_nested.cloud import rest
from nova_nested.common import notify, worker_rpc
from nova_nested.common.exceptions import MarkerNotFound
from nova_nested.db import engine, events, paging, quotas, records, zones

_WITH_PROJECT_NAMES = (1, 6)


@dataclasses.dataclass(frozen=True)
class Backends:
    """What all requests share."""

    conf: cfg.ConfigOpts
    database: engine.Database
    cloud: rest.Cloud
    enforcer: policy.Enforcer
    wake_controller: Callable[[], None]
    notify: notify.Notify
    open_exec: worker_rpc.OpenExec
    measure: worker_rpc.Measure
    project_names: ProjectNames = dataclasses.field(default_factory=ProjectNames, kw_only=True)


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


_View = TypeVar("_View", bound=msgspec.Struct)
_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class Call(Backends):
    """One request, with its caller."""

    request: webob.Request
    caller: context.RequestContext
    microversion: tuple[int, int] = (1, 0)

    @property
    def project_id(self) -> str:
        if not self.caller.project_id:
            raise errors.ApiError(403, "forbidden", "Use a token that is scoped to a project.")
        return self.caller.project_id

    @property
    def initiator(self) -> dict[str, str | None]:
        return {
            name: getattr(self.caller, name) for name in ("user_id", "project_id", "request_id")
        }

    def may(self, rule: str, project_id: str) -> bool:
        return bool(self.enforcer.authorize(rule, {"project_id": project_id}, self.caller))

    def authorize(self, rule: str, project_id: str) -> None:
        if not self.may(rule, project_id):
            raise errors.ApiError(
                403, "forbidden", f"Policy does not allow you {rule}. Ask for a role that has it."
            )

    def with_project_names(
        self, views: Sequence[_View], acquainted: Iterable[str] = ()
    ) -> list[_View]:
        """Give each view the name of its `project_id`, if the caller may learn it.

        That is the caller's own, any for an administrator, and those that are `acquainted` with
        the caller by an act of their own, such as an invitation.
        """
        if self.microversion < _WITH_PROJECT_NAMES:
            return list(views)
        rows: Sequence[Any] = views
        caller, known = self.caller, set(acquainted)
        others = {each.project_id for each in rows} - {caller.project_id}
        allowed = [each for each in others if each in known or self.may(zone_policy.SHOW, each)]
        names: dict[str | None, str | None] = {caller.project_id: caller.project_name}
        names.update(self.project_names.of(self.cloud, allowed).items())
        return [msgspec.structs.replace(e, project_name=names.get(e.project_id)) for e in rows]

    def holding_quota(
        self, project_id: str
    ) -> contextlib.AbstractContextManager[tuple[sa.Connection, records.Quota]]:
        return quotas.held(self.database, self.conf, project_id)

    def announce(self, event: str, record: records.Record, **more: object) -> None:
        self.notify(event, notify.payload(record, initiator=self.initiator, **more))

    def note(
        self,
        event: str,
        subject: events.Subject,
        before: events.Subject | None = None,
        message: str | None = None,
        **more: object,
    ) -> None:
        """Announce what the caller has done, and add it to the zone's history."""
        self.announce(event, subject, **more)
        if not (told := message or history.describe(event, subject, before)):
            return
        caller = self.caller

        def add(connection: sa.Connection) -> None:
            zone_id = subject.id if isinstance(subject, records.Zone) else subject.zone_id
            if zone := zones.get(connection, zone_id):
                # The names of another project's users are not the owner's to know.
                name = caller.user_name if caller.project_id == zone.project_id else None
                who = {"user_id": caller.user_id, "user_name": name}
                events.add(connection, subject, event, told, **who, request_id=caller.request_id)

        # The change is made, and must not be tried again. The last deadlock has been logged.
        with contextlib.suppress(db_errors.DBDeadlock):
            self.database.run(add)

    def listed_project(self, query: common.ListQuery, rule: str) -> str | None:
        """Authorise a listing. None stands for every project."""
        self.authorize(f"{rule}:all_projects" if query.all_projects else rule, self.project_id)
        return None if query.all_projects else self.project_id

    def page(self, query: common.PageQuery | common.LatePageQuery) -> paging.Page:
        most = self.conf.api.max_limit
        return paging.Page(min(query.limit or most, most), query.marker)

    def links(self, page: paging.Page, items: Sequence[_Identified]) -> list[common.Link]:
        return self._links(items[-1].id if len(items) == page.limit else None)

    def page_of(
        self, query: common.LatePageQuery, items: Sequence[_Item], key: str = "id"
    ) -> tuple[list[_Item], common.LateLinks]:
        """Cut a page, with its links, from a list that can only be worked out as a whole."""
        if self.microversion < query.SINCE:
            return list(items), msgspec.UNSET
        markers, page = [getattr(each, key) for each in items], self.page(query)
        if page.marker is not None and page.marker not in markers:
            raise MarkerNotFound
        start = 0 if page.marker is None else markers.index(page.marker) + 1
        end = start + page.limit
        return list(items[start:end]), self._links(markers[end - 1] if end < len(items) else None)

    def _links(self, marker: str | None) -> list[common.Link]:
        links = [common.Link("self", self.request.url)]
        if marker is not None:
            query = urllib.parse.urlencode({**self.request.GET, "marker": marker})
            links.append(common.Link("next", f"{self.request.path_url}?{query}"))
        return links
