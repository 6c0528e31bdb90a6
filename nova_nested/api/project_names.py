"""The names of projects, remembered so that a list costs no call to Keystone for each row."""

import time
from collections.abc import Collection

from oslo_log import log

from nova_nested.cloud import keystone, rest

LOG = log.getLogger(__name__)

_KEEP_SECONDS, _RETRY_SECONDS = 300, 30
# For more than these, all projects are listed in one call.
_MOST_SINGLY = 5


class ProjectNames:
    """A name is only a help to the reader, so no request fails for lack of one."""

    def __init__(self) -> None:
        # By ID: until when it is good, and the name, or None for a project that is gone.
        self._known: dict[str, tuple[float, str | None]] = {}
        self._retry_at = float("-inf")

    def of(self, cloud: rest.Cloud, project_ids: Collection[str]) -> dict[str, str]:
        now = time.monotonic()
        due = {each for each in project_ids if self._known.get(each, (now, None))[0] <= now}
        if due and now >= self._retry_at:
            try:
                self._fetch(cloud, due, now + _KEEP_SECONDS)
            except rest.CloudError as error:
                LOG.warning("Cannot read the names of projects from Keystone: %s", error)
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        found = {each: self._known.get(each, (now, None))[1] for each in project_ids}
        return {each: name for each, name in found.items() if name}

    def _fetch(self, cloud: rest.Cloud, due: set[str], until: float) -> None:
        listed = keystone.project_names(cloud) if len(due) > _MOST_SINGLY else {}
        self._known.update({each: (until, name) for each, name in listed.items()})
        # Keystone may cut its list short. Later requests ask for the rest.
        for each in sorted(due - listed.keys())[:_MOST_SINGLY]:
            self._known[each] = until, keystone.project_name(cloud, each)
