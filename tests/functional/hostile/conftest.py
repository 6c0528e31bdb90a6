import pytest

from tests.functional.hostile import rogue as rogues


@pytest.fixture(autouse=True)
def _no_ports(request):
    if "make" in request.fixturenames:
        request.getfixturevalue("make").with_ports = False


@pytest.fixture
def make_rogue(cloud, make):
    def made(zone=None, connect=True, capabilities=(), **fields):
        zone = zone or make.zone()
        rogue = rogues.Rogue(cloud, make.host(zone, **fields))
        rogue.zone, rogue.capabilities = zone, (*rogue.capabilities, *capabilities)
        make.cleanup.callback(rogue.disconnect)
        rogues.run(rogue.join())
        if connect:
            rogue.connect()
            cloud.host_with(rogue.host, "READY")
        return rogue

    return made


@pytest.fixture
def rogue(make_rogue):
    """READY, and alone in a zone."""
    return make_rogue()
