"""Who may do what with backups and their schedules."""

from nova_nested.api.policies.base import MEMBER, OVERSEER, READER, rule

LIST = "nested:backup:list"
SHOW = "nested:backup:show"
CREATE = "nested:backup:create"
DELETE = "nested:backup:delete"
RESTORE = "nested:backup:restore"

_LISTS = ("GET /v1/backups", "GET /v1/backup-schedules")
# A trust is the caller's own, and an administrator of another project has none to give.
_OWN_MEMBER = "role:member and project_id:%(project_id)s"

RULES = [
    rule(LIST, READER, "List the project's backups and schedules.", *_LISTS),
    rule(f"{LIST}:all_projects", OVERSEER, "List every project's backups and schedules.", *_LISTS),
    rule(
        SHOW,
        READER,
        "See a backup, a schedule or a restore. To others it does not exist.",
        "GET /v1/backups/{backup_id}",
        "GET /v1/backup-schedules/{schedule_id}",
        "GET /v1/restores/{restore_id}",
    ),
    rule(
        CREATE,
        _OWN_MEMBER,
        "Back up the project's servers as the caller, once or by a schedule.",
        "POST /v1/backups",
        "POST /v1/backup-schedules",
    ),
    rule(
        DELETE,
        MEMBER,
        "Delete a backup with its images, or a schedule.",
        "DELETE /v1/backups/{backup_id}",
        "DELETE /v1/backup-schedules/{schedule_id}",
    ),
    rule(RESTORE, _OWN_MEMBER, "Make a server from a backup, as the caller.", "POST /v1/restores"),
]
