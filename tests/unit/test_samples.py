import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from nova_nested.api import policies

ROOT = Path(__file__).parents[2]


def own_parts(files):
    """keystoneauth's options, which come last, change from one of its releases to the next."""
    return {file.name: re.split(r"(?m)^\[service_auth]", file.read_text())[0] for file in files}


def test_the_committed_samples_are_what_the_generator_writes(tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run([ROOT / "tools/generate-samples", tmp_path], env={"PATH": path}, check=True)

    assert own_parts(tmp_path.iterdir()) == own_parts(ROOT.glob("etc/*/*.sample"))


def test_the_dashboard_has_the_apis_default_policy():
    rules = yaml.safe_load((ROOT / "nova_nested/dashboard/conf/default_policy.yaml").read_text())

    assert [(each["name"], each["check_str"]) for each in rules] == [
        (each.name, each.check_str) for each in policies.list_rules()
    ]
