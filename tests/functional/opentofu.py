"""OpenTofu, with the providers that tools/install has fetched and no registry."""

import json
import subprocess
from pathlib import Path

from nova_nested.lab import layout

ROOT = Path(__file__).parents[2]
MODULES = ROOT / "terraform/modules"
_HOME = ROOT / ".tools/opentofu"
# conda-forge files every provider under hashicorp.
_NAMESPACES = {"openstack": "terraform-provider-openstack", "restapi": "mastercard"}


class Tofu:
    """Runs `tofu` on the plan in a folder, and returns all that it printed."""

    def __init__(self, folder, environment):
        self.folder, self.outputs = Path(folder), []
        mirror, settings = self.folder / ".mirror", self.folder / ".tofurc"
        for program in _HOME.glob("plugins/*/*/*/*/*/terraform-provider-*"):
            name, version, platform = program.parts[-4:-1]
            home = mirror / "registry.opentofu.org" / _NAMESPACES.get(name, "hashicorp") / name
            (home / version / platform).mkdir(parents=True)
            (home / version / platform / program.name).symlink_to(program)
        source = f'filesystem_mirror {{\npath = "{mirror}"\n}}'
        settings.write_text(f"provider_installation {{\n{source}\n}}\n")
        self.environment = {**environment, "TF_CLI_CONFIG_FILE": str(settings)}
        self.environment |= {"TF_CLI_ARGS": "-no-color", "TF_INPUT": "0"}

    def __call__(self, *words, ok=True):
        done = subprocess.run(
            [_HOME / "bin/tofu", *words],
            cwd=self.folder,
            env=self.environment,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.outputs.append(done.stdout)
        assert (done.returncode == 0) == ok, done.stdout
        return done.stdout

    def terminal(self):
        """The environment of a user who types `tofu`, and answers its questions with yes."""
        approving = dict.fromkeys(("TF_CLI_ARGS_apply", "TF_CLI_ARGS_destroy"), "-auto-approve")
        return self.environment | approving | {"PATH": f"{self.environment['PATH']}:{_HOME}/bin"}

    def changes(self, *options):
        """Plan, and return what would be done, such as {"module.a.b.c": "update"}."""
        lines = self("plan", "-json", *options).splitlines()
        events = [json.loads(each) for each in lines if each.startswith("{")]
        planned = (each["change"] for each in events if each["type"] == "planned_change")
        return {each["resource"]["addr"]: each["action"] for each in planned}


def in_lab(cloud, folder, who="owner"):
    """As a user on their own computer, which is in the lab's network."""
    environment = {
        **cloud.lab.environment(),
        "HOME": str(folder),
        layout.FOLDER_VARIABLE: str(cloud.lab.folder),
        "OS_CLIENT_CONFIG_FILE": str(cloud.lab.etc / "clouds.yaml"),
        "OS_CLOUD": who,
    }
    return Tofu(folder, environment)
