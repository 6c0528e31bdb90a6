from unittest import mock

import pytest

from nova_nested.compute.moves import states
from nova_nested.compute.moves.states import Kind, MoveState, Remedy, remedy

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
    assert remedy(MoveState(1, status, state, task, *progress)) is expected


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
    assert remedy(MoveState(1, status, state, task, *progress)) is None


@pytest.mark.parametrize("status", ["confirming", "confirmed"])
@pytest.mark.parametrize("state", ["resized", "error"])
def test_a_server_never_goes_back_once_its_old_disk_may_be_gone(status, state):
    assert remedy(MoveState(1, status, state, None, *HANDED_OVER)) in (
        Remedy.CONFIRM,
        Remedy.TIDY,
    )


def state_of(kind, status, task=None, state="active", **facts):
    return MoveState(1, status, state, task, True, True, kind=kind, **facts)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (state_of(Kind.LIVE, None, "migrating"), Remedy.UNDO_LIVE),
        (state_of(Kind.LIVE, "running", "migrating"), Remedy.UNDO_LIVE),
        (state_of(Kind.LIVE, "failed", "migrating"), Remedy.UNDO_LIVE),
        (state_of(Kind.LIVE, "post-migrating", "migrating"), Remedy.FINISH_LIVE),
        (state_of(Kind.LIVE, "post-migrating", is_here=False), Remedy.COMPLETE_LIVE),
        (state_of(Kind.LIVE, "running", "migrating", is_here=False), None),
        (state_of(Kind.LIVE, "running", "deleting"), None),
        (state_of(Kind.COLD, "finished", is_here=False), None),
        (state_of(Kind.COLD, "finished", is_here=False, is_stranded=True), Remedy.TAKE_BACK),
        (state_of(Kind.COLD, "confirmed", is_here=False, is_stranded=True), None),
        (state_of(Kind.EVACUATION, "pre-migrating"), Remedy.MARK_EVACUATED),
        (state_of(Kind.EVACUATION, "done"), None),
    ],
)
def test_every_kind_of_move_has_its_remedies(state, expected):
    assert remedy(state) is expected


@pytest.mark.parametrize(
    "doubt", [{}, {"has_copy": False}, {"is_on_source": False}, {"task": "rebuild_spawning"}]
)
def test_an_interrupted_evacuation_is_kept_only_if_its_server_was_rebuilt(doubt):
    facts = {"is_here": False, "is_on_source": True, "has_copy": True} | doubt

    found = remedy(state_of(Kind.EVACUATION, "pre-migrating", **facts))

    assert found is (Remedy.ABANDON_EVACUATION if doubt else Remedy.ADOPT_EVACUATED)


def test_a_vm_that_was_handed_over_is_not_called_failed_before_it_is_taken_back():
    move = mock.Mock(migration_type="live-migration", status="post-migrating")

    with pytest.raises(RuntimeError, match="cannot go from post-migrating to failed"):
        states.advance(move, "failed")
    move.save.assert_not_called()

    states.advance(move, "running")
    states.advance(move, "failed")
    assert (move.status, move.save.call_count) == ("failed", 2)
