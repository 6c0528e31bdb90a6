"""Names in real containers, from the table that the agent is given."""

import uuid

import pytest
from msgspec.structs import replace

from nova_nested.protocol import messages
from nova_nested.protocol.names import NamedPort, NameList, SetNames
from tests.unit import bare_host
from tests.unit.bare_host import IDLE, RUN, until

pytestmark = bare_host.needs_containers


def new_port(number):
    mac, address = f"fa:16:3e:00:00:{number:02x}", f"10.1.0.{number}/24"
    wired = {"physical_network": "rack", "addresses": (address,)}
    return messages.Port(str(uuid.uuid4()), mac, 1500, "bridge", **wired)


def listed(*ports, **addresses):
    named = (NamedPort((f"{name}.example.org", name), (each,)) for name, each in addresses.items())
    return NameList(tuple(each.id for each in ports), tuple(named))


def create(host, port, script=IDLE, is_system=False, published=(), project_id=None, **settings):
    config = messages.ContainerConfig(ports=published, **settings)
    spec = messages.ServerSpec(
        *(str(uuid.uuid4()), "own", "container", messages.Size(1, 64, 1)),
        image=messages.Image("busybox", "rootfs"),
        command_line=f"sh -c '{script}'" * is_system,
        project_id=project_id,
        ports=(port,) if port else (),
        container=config if is_system else replace(config, command=("sh", "-c", script)),
    )
    host._servers.append(spec.id)
    host.tell(messages.CreateServer(spec, {}))
    return spec.id


def etc(host, server):
    pid = host.path(f"{RUN}/servers/{server}/process").read_text().split()[0]
    return host.path(f"/proc/{pid}/root/etc")


def hosts(host, server):
    return (etc(host, server) / "hosts").read_text()


def test_an_application_has_its_names_from_the_start_and_follows_their_changes(host):
    port, strangers = new_port(5), listed(new_port(6), secret="10.1.0.66")
    host.tell(SetNames((strangers, listed(port, db="10.1.0.7", own="10.1.0.99"))))
    look_up = "for each in db db.example.org license own; do ping -c1 -w1 $each & done; "

    server = create(host, port, look_up + IDLE, extra_hosts={"license": ("10.1.0.1",)})

    for said in ("db (10.1.0.7)", "org (10.1.0.7)", "license (10.1.0.1)", "own (10.1.0.5)"):
        host.await_console(server, said)
    host.tell(SetNames((strangers, listed(port, cache="10.1.0.8"))))
    until(lambda: "cache" in (now := hosts(host, server)) and "db" not in now)
    assert "license" in hosts(host, server) and "secret" not in hosts(host, server)


@pytest.mark.slow
def test_a_container_that_starts_with_neither_cloud_nor_agent_has_the_last_names(host):
    server = create(host, port := new_port(5), f"grep db /etc/hosts; {IDLE}", restart="always")
    host.await_console(server, "ready")
    host.tell(SetNames((listed(port, db="10.1.0.7"),)))

    host.kill_agent()
    host.kill(f"{RUN}/servers/{server}/process")

    host.await_console(server, "10.1.0.7")


@pytest.mark.slow
def test_a_system_that_writes_its_own_file_keeps_it_and_gets_its_names_back(host):
    host.tell(SetNames((listed(port := new_port(5), db="10.1.0.7", web="10.1.0.8"),)))
    server = create(host, port, f"grep db /etc/hosts; {IDLE}", is_system=True)
    host.await_console(server, "10.1.0.7")

    host.exec(server, "echo 192.0.2.1 web >/etc/new; mv /etc/new /etc/hosts")

    until(lambda: "10.1.0.7" in hosts(host, server))
    assert hosts(host, server).startswith("192.0.2.1 web\n")
    assert hosts(host, server).split().count("web") == 1


@pytest.mark.slow
@pytest.mark.parametrize("trick", ["ln -s {outside}", "ln -s ../../../../../..{outside}", "mkfifo"])
def test_what_a_guest_makes_of_its_file_reaches_neither_the_host_nor_its_neighbour(
    host, tmp_path, trick
):
    (outside := tmp_path / "outside").write_text("the host's\n")
    outside.chmod(0o666)
    ports = new_port(5), new_port(6)
    hostile, neighbour = create(host, ports[0], is_system=True), create(host, ports[1])
    host.exec(hostile, f"rm /etc/hosts; {trick.format(outside=outside)} /etc/hosts")

    for address in ("10.1.0.7", "10.1.0.8"):
        host.tell(SetNames((listed(*ports, db=address),)))
        until(lambda address=address: address in hosts(host, neighbour))

    assert outside.read_text() == "the host's\n"


@pytest.mark.slow
def test_the_disk_of_a_container_that_is_frozen_for_a_copy_is_left_alone_until_it_thaws(host):
    ports = new_port(5), new_port(6)
    frozen, neighbour = create(host, ports[0], is_system=True), create(host, ports[1])
    host.tell(messages.Quiesce(frozen, True))

    for address in ("10.1.0.7", "10.1.0.8"):
        host.tell(SetNames((listed(*ports, db=address),)))
        until(lambda address=address: address in hosts(host, neighbour))

    assert "db" not in hosts(host, frozen)
    host.tell(messages.Quiesce(frozen, False))
    until(lambda: "10.1.0.8" in hosts(host, frozen))
