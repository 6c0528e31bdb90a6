"""What a host can do to a user who copies files from it."""

import contextlib
import stat
from concurrent import futures

import pytest
from openstack import exceptions

from nova_nested.protocol import messages
from nova_nested.protocol.exec_frames import Channel
from nova_nested.protocol.user_streams import CopyFiles
from tests.functional.harness import until
from tests.unit.test_file_trees import HOSTILE, entry, listing

pytestmark = pytest.mark.slow


@pytest.mark.guard("here", "nova_nested.common.file_trees:_is_name=lambda _: True")
def test_a_hosts_copy_writes_nothing_outside_the_target(cloud, make, make_rogue, tmp_path):
    async def agree(request):
        return messages.Done()

    rogue = make_rogue(capabilities=[messages.Capability.FILES.value])
    rogue.tricks |= dict.fromkeys((messages.BeginImage, CopyFiles), agree)
    server = make.running(rogue.zone)
    (tmp_path / "old").write_text("the user's")
    (target := tmp_path / "there").mkdir()
    tricks = [HOSTILE[each](tmp_path) for each in ("path", "absolute", "through-a-link")]
    copy = cloud.owner.nested_compute.copy_from_server

    for frames in (*tricks, [entry(stat.S_IFDIR, "cut")]):
        rogue.requests.clear()
        with futures.ThreadPoolExecutor(1) as user:
            outcome = user.submit(copy, server, "/asked", str(target))
            with rogue.open_stream(until(lambda: rogue.asked(CopyFiles))[0].ticket) as stream:
                next(iter(channel := Channel(stream)))
                with contextlib.suppress(OSError):
                    for frame in frames:
                        channel.send(*frame)
            assert isinstance(outcome.exception(60), exceptions.SDKException)

    assert listing(tmp_path) == {"old": "the user's", "there/asked/out": f"-> {tmp_path}"}
