"""The disks of a moving server, while they wait in the host's image cache."""

import os
import time
from pathlib import Path

import pytest

from nova_nested.agent.state import images
from nova_nested.protocol.messages import Image

ROOT = Image("root", "blocks", keep=False)


@pytest.fixture
def cache(tmp_path):
    """It holds 1.5 MiB."""
    return images.ImageCache(tmp_path, limit_gb=1.5 / 1024)


@pytest.fixture
def skip(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def receive(cache, image, megabytes):
    with cache.arriving() as file:
        file.write(b"x" * megabytes * 2**20)
        file.flush()
        cache.keep(image, Path(file.name), os.link)


def test_a_disk_that_is_larger_than_the_cache_waits_and_displaces_no_image(cache, tmp_path):
    receive(cache, kernel := Image("kernel", "kernel"), 1)
    receive(cache, ROOT, 2)

    images.ImageCache(tmp_path, limit_gb=1.5 / 1024).evict()

    assert cache.has(ROOT)
    assert cache.has(kernel)


def test_a_disk_waits_on_a_full_host_while_the_next_one_arrives(cache):
    receive(cache, ROOT, 1)
    time.sleep(0.05)
    with cache.arriving() as file, pytest.MonkeyPatch.context() as patch:
        now = os.fstat(file.fileno()).st_ctime
        patch.setattr(time, "time", lambda: now)

        cache.evict(unused_for=0.01)

    assert cache.has(ROOT)


def test_a_disk_whose_move_was_given_up_goes(cache, skip, tmp_path):
    receive(cache, ROOT, 1)
    skip(3601)

    cache.evict()

    assert list((tmp_path / "images").iterdir()) == []
