"""What the agent finds out about its machine, and the remedies that it gives."""

import asyncio
import bz2
import fcntl
import gzip
import io
import itertools
import json
import lzma
import os
import platform
import resource
import shutil
import ssl
import subprocess
import sys
import tarfile
import time
import types

import pytest
from websockets.asyncio import server

from nova_nested.agent.config import Config
from nova_nested.agent.container import launch, oci, probes, unpacking
from nova_nested.agent.daemon import connection, service
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.network import forwarding
from nova_nested.agent.system import commands, distribution, ext4, selinux, trials
from nova_nested.agent.vm import hypervisor, tpm
from nova_nested.common import image_formats, pki
from nova_nested.protocol import messages, wire
from nova_nested.protocol.features import Feature
from tests.unit import samples

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Trials need root.")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The machine has only these programs. Each is a line of shell, or None for the real one."""
    folder, real = tmp_path / "bin", commands._PATH
    folder.mkdir()

    def install(scripts):
        for name, script in scripts.items():
            if script is None:
                (folder / name).symlink_to(shutil.which(name, path=real))
            else:
                (folder / name).write_text(f"#!/bin/sh\n{script}\n")
                (folder / name).chmod(0o755)

    monkeypatch.setattr(commands, "_PATH", str(folder))
    monkeypatch.setitem(commands.ENVIRONMENT, "PATH", str(folder))
    return install


@pytest.mark.parametrize(
    ("name", "like", "remedy"),
    [
        ("debian", "", "Install the package libnbd-bin."),
        ("ubuntu", "debian", "Install the package libnbd-bin."),
        ("fedora", "", "Install the package nbdfuse."),
        ("rocky", "rhel centos fedora", "Install the package nbdfuse."),
        ("arch", "", "Install it from your distribution, or else from its own project."),
    ],
)
def test_a_remedy_names_the_distributions_package(programs, monkeypatch, name, like, remedy):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": name, "ID_LIKE": like})

    assert distribution.missing("nbdfuse") == [f"nbdfuse is missing. {remedy}"]


def test_every_program_that_containers_need_has_a_package(programs, monkeypatch):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "debian"})
    found = [*probes.problems("crun"), *(p for each in probes.features().values() for p in each)]

    absent = [each for each in found if " is missing" in each]
    assert absent
    assert all("Install the package" in each for each in absent)


def test_a_feature_comes_with_its_programs(programs):
    programs({"skopeo": ""})
    assert "umoci is missing" in probes.features()[Feature.OCI_IMAGES][0]

    programs({"umoci": ""})
    assert not probes.features()[Feature.OCI_IMAGES]


def test_a_missing_decompressor_is_not_blamed_on_the_image(programs, tmp_path):
    (tmp_path / "sent").write_bytes(lzma.compress(b""))

    with pytest.raises(AgentError, match="xz is missing") as refused:
        unpacking.unpack(tmp_path / "sent", tmp_path / "image", 1, tmp_path, None)
    assert refused.value.cause is messages.Cause.HOST


def test_qemu_is_found_where_rhel_has_it(monkeypatch):
    monkeypatch.setattr(commands, "find", lambda name: name == "/usr/libexec/qemu-kvm")

    assert hypervisor.program() == "/usr/libexec/qemu-kvm"


def test_a_trial_is_repeated_for_a_new_program_and_a_minute_after_a_failure(tmp_path, monkeypatch):
    program, outcomes, now = tmp_path / "program", [None, AgentError("No."), None], [0]
    program.touch()
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(trials, "time", types.SimpleNamespace(monotonic=lambda: now[0]))

    def attempt():
        if error := outcomes.pop(0):
            raise error

    def failure_at(seconds):
        now[0] = seconds
        return trial.failure(str(program))

    trial = trials.Trial(attempt)
    assert (failure_at(0), failure_at(1000)) == (None, None)
    os.utime(program, (1, 1))
    assert (failure_at(1000), failure_at(1030), failure_at(1070)) == ("No", "No", None)


@needs_root
def test_containers_depend_on_what_the_kernel_does_and_not_on_its_number(monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.14.0-503.el9.x86_64")
    monkeypatch.setattr(probes, "_MOUNTING", trials.Trial(probes._mount_a_disk))
    if not commands.find("crun") or not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("This machine runs no containers.")
    assert probes.problems("crun") == []

    monkeypatch.setattr(probes, "_MOUNTING", trials.Trial(probes._mount_a_disk))
    monkeypatch.setattr("nova_nested.agent.system.mounts._MOUNT_SETATTR", 9999)
    (problem,) = probes.problems("crun")
    assert "Function not implemented" in problem
    assert "ID-mapped mounts" in problem


@needs_root
def test_an_swtpm_that_does_not_start_is_no_tpm_and_its_error_shows(programs, monkeypatch):
    programs({"swtpm": "echo 'Unknown option backend-uri' >&2; echo 'Giving up' >&2; exit 1"})
    monkeypatch.setattr(commands, "unprivileged", lambda owner: [])
    monkeypatch.setattr(tpm, "_STARTING", trials.Trial(tpm._switch_one_on))

    (problem,) = tpm.problems()
    assert problem.startswith("swtpm does not start (Unknown option backend-uri).")


@pytest.mark.parametrize(
    ("mode", "label", "count"), [("1", "user_tmp_t", 1), ("1", "bin_t", 0), ("0", "user_tmp_t", 0)]
)
def test_a_label_that_systemd_cannot_start_is_named(tmp_path, monkeypatch, mode, label, count):
    (tmp_path / "enforce").write_text(mode)
    monkeypatch.setattr(selinux, "_ENFORCING", tmp_path / "enforce")
    monkeypatch.setattr(os, "getxattr", lambda *_: f"system_u:object_r:{label}:s0\0".encode())

    assert sum("restorecon" in each for each in selinux.problems()) == count


def tar_of(*names):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for each in names:
            archive.addfile(tarfile.TarInfo(each))
    return data.getvalue()


@pytest.mark.parametrize(
    ("head", "needs"),
    [
        (gzip.compress(tar_of(".", "./bin", "./srv/manifest.json", "./blobs")), ""),
        (tar_of("blobs", "blobs/sha256/1"), "oci-images"),
        (gzip.compress(tar_of(f"{'a' * 64}.json")), "oci-images"),
        (lzma.compress(tar_of("./manifest.json")), "oci-images xz-images"),
        (bz2.compress(tar_of("etc")), "bzip2-images"),
        (b"\x28\xb5\x2f\xfd", "zstd-images"),
        (b"\xfd7zXZ\x00 and then nonsense", "xz-images"),
        (b"BZh and then nonsense", "bzip2-images"),
        (b"\x1f\x8b and then nonsense", ""),
        (b"", ""),
    ],
    ids=itertools.count(),
)
def test_the_start_of_an_image_says_what_it_needs(head, needs):
    assert sorted(image_formats.needs(head)) == needs.split()


def firewall_problems(programs, table, *rules, more_chains=()):
    chain = {"family": "inet", "table": table, "name": "filter_FORWARD", "hook": "forward"}
    chains = [chain | {"policy": "accept"}, *({"name": each} for each in more_chains)]
    listed = [
        json.dumps({"nftables": items})
        for items in ([{"chain": c} for c in chains], [{"rule": {"expr": r}} for r in rules])
    ]
    programs({"nft": f"[ $3 = chains ] && echo '{listed[0]}' || echo '{listed[1]}'"})
    return list(forwarding.problems(Config()))


def test_a_chain_that_ends_in_a_reject_is_found(programs):
    some, rest = [{"match": {}}, {"drop": None}], [{"counter": {}}, {"reject": {}}]
    policies = ("filter_FWD_policy_nested-in", "filter_FWD_policy_nested-out")

    assert "firewall-cmd --reload" in firewall_problems(programs, "firewalld", some, rest)[0]
    assert not firewall_problems(programs, "firewalld", some, rest, more_chains=policies)
    assert "inet own filter_FORWARD drops" in firewall_problems(programs, "own", rest)[0]
    assert not firewall_problems(programs, "own", some)


def test_a_reject_at_the_end_of_iptables_is_found(programs):
    programs({"iptables": "echo '-A FORWARD -j REJECT --reject-with icmp-host-prohibited'"})

    (problem,) = forwarding.problems(Config())
    assert "iptables -I FORWARD -i nn+ -j ACCEPT" in problem


@pytest.mark.skipif(not commands.find("mkfs.ext4"), reason="It needs e2fsprogs.")
def test_a_filesystem_lacks_the_features_that_a_newer_mkfs_would_choose(tmp_path, monkeypatch):
    newer = "has_journal,extent,metadata_csum,metadata_csum_seed,sparse_super2"
    (tmp_path / "conf").write_text(f"[fs_types]\next4 = {{\nfeatures = {newer}\n}}\n")
    monkeypatch.setitem(commands.ENVIRONMENT, "MKE2FS_CONFIG", str(tmp_path / "conf"))

    ext4.make(tmp_path / "disk", 2**25)

    described = commands.run("dumpe2fs", "-h", tmp_path / "disk")
    features = set(described.partition("features:")[2].partition("\n")[0].split())
    assert features >= {"has_journal", "extent", "64bit", "metadata_csum", "resize_inode"}
    assert not features & {"metadata_csum_seed", "sparse_super2"}


def test_no_other_user_can_hold_the_agents_lock(tmp_path):
    config = Config(run_dir=tmp_path)
    (tmp_path / "lock").touch()
    (tmp_path / "lock").chmod(0o644)

    with (tmp_path / "lock").open() as of_another_user:
        fcntl.flock(of_another_user, fcntl.LOCK_SH)
        with service.exclusively(config):
            assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o600
            with pytest.raises(AgentError, match="already running"), service.exclusively(config):
                pass


def test_an_earlier_agent_that_runs_keeps_its_lock(tmp_path):
    config = Config(run_dir=tmp_path)
    (tmp_path / "lock").touch()
    (tmp_path / "lock").chmod(0o644)
    service.announce(config)

    with pytest.raises(AgentError, match="already running"), service.exclusively(config):
        pass


def test_ports_are_watched_by_an_agent_with_many_descriptors():
    script = """
import os, resource
from nova_nested.agent.config import Config
from nova_nested.agent.network import network_watch
from nova_nested.common import files
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))
files.raise_open_limit(4096)
held, rounds = [os.dup(0) for _ in range(2000)], iter([None])
network_watch._SHORTEST_WAIT = network_watch._LONGEST_WAIT = 0
network_watch._GROUPS = {0: (1,)}
network_watch.watch_forever(Config(), lambda: next(rounds, True) and os._exit(0), None)
"""
    subprocess.run([sys.executable, "-c", script], stdin=subprocess.DEVNULL, check=True, timeout=60)


def test_a_system_does_not_inherit_the_agents_raised_limit():
    (limit,) = oci.process(launch.Launch(is_application=False))["rlimits"]

    assert limit["soft"] == min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def why_the_link_ends(tmp_path, lifetime):
    """An agent whose certificate has that many seconds left dials a gateway that says goodbye."""
    authority, own_key, gateway_key = pki.Authority.create(), pki.new_key(), pki.new_key()
    trust, host_id = pki.Trust((authority,)), samples.an_id(1)
    credentials = trust.credentials(host_id, own_key.public_key(), lifetime)
    certificate = authority.certify_gateway(["127.0.0.1"], gateway_key.public_key())
    (tmp_path / "pem").write_text(pki.key_pem(gateway_key) + pki.certificate_pem(certificate))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=trust.certificates_pem)
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_cert_chain(tmp_path / "pem")

    async def dial():
        async with server.serve(
            lambda link: link.close(reason="goodbye"),
            *("127.0.0.1", 0),
            ssl=tls,
            subprotocols=wire.VERSIONS,
        ) as gateway:
            who = identity.Identity(
                host_id=host_id,
                gateway_url=f"wss://127.0.0.1:{gateway.sockets[0].getsockname()[1]}",
                token_digest="",
                key=pki.key_pem(own_key),
                proxy="",
            )
            return await connection.Connection(Config(), None)._serve(who, credentials)

    return asyncio.run(dial())


def test_an_agent_whose_clock_is_a_week_ahead_connects(tmp_path, monkeypatch):
    later = types.SimpleNamespace(**vars(time) | {"time": lambda: time.time() + 8 * 86400})
    monkeypatch.setattr(connection, "time", later)

    assert why_the_link_ends(tmp_path, 7 * 86400) == "goodbye"


def test_an_agent_whose_certificate_the_gateway_finds_expired_says_to_join_again(tmp_path):
    said = why_the_link_ends(tmp_path, -60)

    assert "the certificate has expired by this machine's clock" in said
    assert "join again" in said
