"""What is done about each way in which Nova, Cinder and a host can disagree about a volume."""

import itertools

import pytest

from nova_nested.compute.volumes.attachment_plan import Mapping, Remedy, VolumeState, remedy

ATTACHMENTS = (None, "reserved", "attaching", "attached", "detached", "error_attaching")
EVERY_STATE = [
    VolumeState(*each)
    for each in itertools.product(Mapping, ATTACHMENTS, (True, False, None), *[(True, False)] * 3)
]


def states_with(*remedies):
    found = [each for each in EVERY_STATE if remedy(each) in remedies]
    assert found
    return found


def test_a_mapping_that_had_an_attachment_goes_only_on_the_word_of_cinder_and_the_host():
    for state in states_with(Remedy.FORGET):
        is_let_go = (state.attachment, state.is_on_host) == ("detached", False)
        assert is_let_go or (state.mapping is Mapping.REQUESTED and state.awaited_calls > 1)


def test_a_root_volume_is_never_given_a_remedy_that_can_remove_it():
    removing = states_with(Remedy.FORGET, Remedy.FINISH_DETACH, Remedy.FINISH_ATTACH)

    assert not any(each.is_root for each in removing)


def test_a_host_gets_only_a_volume_that_both_nova_and_cinder_have_for_its_server():
    for state in states_with(Remedy.FINISH_ATTACH, Remedy.COMPLETE, Remedy.REATTACH):
        assert state.mapping in (Mapping.RESERVED, Mapping.CONNECTED)
        assert state.attachment in ("reserved", "attaching", "attached")


def test_a_volume_stays_on_its_host_if_only_nova_has_forgotten_it():
    state = VolumeState(Mapping.ABSENT, None, is_on_host=True, has_other_attachment=True)

    assert remedy(state) is Remedy.SHOW


@pytest.mark.parametrize(
    ("state", "waits"),
    [
        (VolumeState(Mapping.RESERVED, "reserved", False), True),
        (VolumeState(Mapping.RESERVED, "attaching", False), False),
        (VolumeState(Mapping.CONNECTED, "attached", True, is_detaching=True), True),
        (VolumeState(Mapping.CONNECTED, "attached", False, is_detaching=True), False),
    ],
)
def test_a_step_whose_message_may_be_on_its_way_is_waited_for(state, waits):
    assert bool(state.awaited_calls) == waits
