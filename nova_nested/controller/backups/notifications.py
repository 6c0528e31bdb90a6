"""What the notifications of backups, schedules and restores carry."""

from typing import Any

import msgspec

from nova_nested.common import notify
from nova_nested.db.backups import Backup
from nova_nested.db.restores import Restore
from nova_nested.db.schedules import Schedule

_FIELDS = {
    Backup: ("server_id", "schedule_id", "status", "reason", "parts"),
    Schedule: ("server_id", "zone_id", "every", "at", "keep"),
    Restore: ("backup_id", "server_id", "status", "reason"),
}


def payload(record: Backup | Schedule | Restore, **more: object) -> dict[str, Any]:
    names = ("id", "name", "project_id", *_FIELDS[type(record)])
    fields = msgspec.to_builtins({name: getattr(record, name) for name in names})
    return {"version": notify.VERSION, **fields, **more}
