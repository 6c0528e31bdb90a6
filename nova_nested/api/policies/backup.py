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
    rule(LIST, READER, "List the project's backups and backup schedules.", *_LISTS),
    rule(
        f"{LIST}:all_projects",
        OVERSEER,
        "List the backups and backup schedules of all projects.",
        *_LISTS,
    ),
    rule(
        SHOW,
        READER,
        "Show a backup, a backup schedule or a restore. A caller who fails this rule is told that "
        "it does not exist.",
        "GET /v1/backups/{backup_id}",
        "GET /v1/backup-schedules/{schedule_id}",
        "GET /v1/restores/{restore_id}",
    ),
    rule(
        CREATE,
        _OWN_MEMBER,
        "Create a backup or a backup schedule. The backups are stored as the calling user, so by "
        "default an administrator of another project may not.",
        "POST /v1/backups",
        "POST /v1/backup-schedules",
    ),
    rule(
        DELETE,
        MEMBER,
        "Delete a backup with its images, or delete a backup schedule.",
        "DELETE /v1/backups/{backup_id}",
        "DELETE /v1/backup-schedules/{schedule_id}",
    ),
    rule(
        RESTORE,
        _OWN_MEMBER,
        "Restore a backup to a new server, which is created as the calling user.",
        "POST /v1/restores",
    ),
]
