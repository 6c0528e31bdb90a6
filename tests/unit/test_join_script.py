"""The join script, on machines whose programs are fakes."""

import shutil
import subprocess

import pytest

from nova_nested.common import join_script

USUAL = {"id": "echo 0", "uname": "echo 6.1.0-30-amd64", "python3": 'echo "Python 3.11"'}


def failure(folder, package="nova-nested[agent]", **programs):
    for name in ("sort", "seq", "tail", "tr", "grep"):
        (folder / name).symlink_to(shutil.which(name))
    for name, body in (USUAL | programs).items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    script = join_script.render("token", package)
    for place in ("/opt/nova-nested", "/usr/local/bin", "/dev/kvm"):
        script = script.replace(place, f"{folder}/absent")
    done = subprocess.run(
        ["/bin/sh"], input=script, env={"PATH": str(folder)}, capture_output=True, text=True
    )
    assert done.returncode == 1
    return join_script.failure_in(done.stderr)


@pytest.mark.parametrize(
    ("programs", "words"),
    [
        ({"python3": '[ "$1" = -V ] && echo Python 3.10.12'}, "has Python 3.10.12"),
        ({"uname": "echo 5.15.0-91-generic"}, "need Linux 5.19, and this machine has 5.15"),
        ({"id": "echo 1000"}, "needs root"),
    ],
)
def test_an_unfit_machine_is_refused_before_anything_is_installed(tmp_path, programs, words):
    assert words in failure(tmp_path, **programs, dnf="echo asked; exit 1")


def test_dnf_is_asked_for_the_packages_under_its_own_names(tmp_path):
    said = failure(tmp_path, dnf='echo "$@"; exit 1')

    assert said.startswith("dnf failed: install") and "iproute iproute-tc" in said


def test_the_agents_refusal_is_passed_on_in_one_line(tmp_path):
    refusing = {"nova-nested-agent": "echo It cannot.; echo Do this. >&2; exit 1"}

    assert failure(tmp_path, **refusing) == "It cannot. Do this."
