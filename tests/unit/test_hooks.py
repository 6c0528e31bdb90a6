import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nova.conf import scheduler
from oslo_config import cfg

from nova_nested import scheduler as ours
from nova_nested.cmd import hooks, manage
from nova_nested.common.exceptions import ConfigError
from nova_nested.db import zones
from tests.unit import samples


@pytest.fixture
def cloud(tmp_path):
    nova, paste, ml2 = (tmp_path / name for name in ("nova.conf", "paste.ini", "ml2.ini"))
    nova.write_bytes(b"# Mine\r\n[filter_scheduler]\r\nenabled_filters = ComputeFilter, Mine")
    shutil.copy(Path(sys.prefix, "etc/nova/api-paste.ini"), paste)
    ml2.write_text("[ml2]\nmechanism_drivers = ovn\n")
    return nova, paste, ml2


def test_our_idea_of_novas_defaults_is_right():
    defaults = {each.dest: each.default for each in scheduler.filter_scheduler_opts}

    assert {name: defaults[name] for name in hooks.NOVA_DEFAULTS} == hooks.NOVA_DEFAULTS
    assert set(hooks.FILTERS) == {each.__name__ for each in ours.host_filters()}


def test_enabling_keeps_the_operators_settings_and_disabling_restores_every_byte(cloud):
    before = [each.read_bytes() for each in cloud]

    for _ in range(2):
        hooks.enable(*cloud)

    as_nova_sees_it = cfg.ConfigOpts()
    scheduler.register_opts(as_nova_sees_it)
    as_nova_sees_it(["--config-file", str(cloud[0])])
    seen = as_nova_sees_it.filter_scheduler
    assert seen.enabled_filters == ["ComputeFilter", "Mine", *hooks.FILTERS]
    assert seen.available_filters == [
        "nova.scheduler.filters.all_filters",
        hooks.FILTER_LOADER,
    ]
    assert cloud[1].read_text().count(" nested osapi_compute_app_v21") == 2
    hooks.disable(*cloud)
    assert [each.read_bytes() for each in cloud] == before


def test_a_wrong_file_changes_none_of_them(cloud):
    nova, _, ml2 = cloud
    before = nova.read_bytes()

    with pytest.raises(ConfigError, match="has no pipeline of the compute API"):
        hooks.enable(nova, ml2, None)

    assert nova.read_bytes() == before


def test_the_upgrade_check_finds_what_is_missing_and_an_untrusted_default_zone(
    conf, database, cloud
):
    def check():
        files = [
            f"--{o}={f}" for o, f in zip(("nova-conf", "paste", "ml2-conf"), cloud, strict=True)
        ]
        program = Path(sys.executable).with_name("nova-nested-status")
        command = [
            program,
            "--config-file",
            *conf.config_file,
            *files,
            "upgrade",
            "check",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        failed = re.findall(r"Check: (.*?) +\|\n\| Result: [FW]", done.stdout)
        # The later ones need a cloud, and are tested in the lab.
        return failed[: failed.index("Service user")]

    manage.create_authority(conf)
    assert check() == ["Scheduler filters", "API middleware", "ML2 driver"]
    hooks.enable(*cloud)
    assert check() == []

    with database.transaction() as connection:
        zones.add(connection, samples.zone())
    cloud[0].write_text(f"{cloud[0].read_text()}[DEFAULT]\ndefault_schedule_zone = edge-a\n")
    cloud[0].write_text(f"{cloud[0].read_text()}enable_new_services = False\n")
    assert check() == ["Default zone", "New services"]
