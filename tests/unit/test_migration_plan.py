import pytest

from nova_nested.compute.migration.migration_plan import MigrationState, Remedy, remedy

NEITHER, CLAIMED, HANDED_OVER = (False, False), (True, False), (True, True)


@pytest.mark.parametrize(
    ("status", "state", "task", "progress", "expected"),
    [
        (None, "active", "resize_prep", NEITHER, Remedy.GIVE_UP),
        ("confirmed", "active", "resize_prep", NEITHER, Remedy.GIVE_UP),
        ("pre-migrating", "active", None, CLAIMED, Remedy.GIVE_UP),
        ("post-migrating", "active", "resize_migrating", CLAIMED, Remedy.GIVE_UP),
        ("error", "error", None, CLAIMED, Remedy.GIVE_UP),
        ("error", "active", None, CLAIMED, Remedy.TIDY),
        ("post-migrating", "active", "resize_migrated", HANDED_OVER, Remedy.GO_BACK),
        ("finished", "active", "resize_finish", HANDED_OVER, Remedy.GO_BACK),
        ("error", "error", None, HANDED_OVER, Remedy.GO_BACK),
        ("reverting", "error", "resize_reverting", HANDED_OVER, Remedy.GO_BACK),
        ("reverted", "resized", "resize_reverting", HANDED_OVER, Remedy.COME_BACK),
        ("reverted", "active", None, HANDED_OVER, Remedy.TIDY),
        ("confirming", "resized", None, HANDED_OVER, Remedy.CONFIRM),
        ("confirmed", "resized", None, HANDED_OVER, Remedy.TIDY),
    ],
)
def test_a_halted_move_has_a_remedy(status, state, task, progress, expected):
    assert remedy(MigrationState(1, status, state, task, *progress)) is expected


@pytest.mark.parametrize(
    ("status", "state", "task", "progress"),
    [
        ("finished", "resized", None, HANDED_OVER),
        ("migrating", "active", "deleting", CLAIMED),
        ("error", "error", None, NEITHER),
        ("error", "active", "rebooting", CLAIMED),
    ],
)
def test_a_server_that_waits_for_its_user_or_has_other_troubles_is_left(
    status, state, task, progress
):
    assert remedy(MigrationState(1, status, state, task, *progress)) is None


@pytest.mark.parametrize("status", ["confirming", "confirmed"])
@pytest.mark.parametrize("state", ["resized", "error"])
def test_a_server_never_goes_back_once_its_old_disk_may_be_gone(status, state):
    assert remedy(MigrationState(1, status, state, None, *HANDED_OVER)) in (
        Remedy.CONFIRM,
        Remedy.TIDY,
    )
