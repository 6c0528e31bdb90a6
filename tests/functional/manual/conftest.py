import pytest

from tests.functional.manual.reader import Reader, as_user, on_machine

USERS = {"$": "owner", "admin$": "admin", "member$": "other"}


@pytest.fixture
def read(cloud, tmp_path):
    """Opens a page of the manual. Its test ends with the reader's `finish`."""
    usual = {prompt: as_user(cloud.lab, user) for prompt, user in USERS.items()}
    usual["#"] = on_machine(cloud.lab, "host-1")

    def reader(page, terminals=(), **options):
        return Reader(page, tmp_path, usual | dict(terminals), **options)

    return reader
