import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def own_parts(files):
    """keystoneauth's options, which come last, change from one of its releases to the next."""
    return {file.name: re.split(r"(?m)^\[service_auth]", file.read_text())[0] for file in files}


def test_the_committed_samples_are_what_the_generator_writes(tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run([ROOT / "tools/generate-samples", tmp_path], env={"PATH": path}, check=True)

    assert own_parts(tmp_path.iterdir()) == own_parts(ROOT.glob("etc/*/*.sample"))
