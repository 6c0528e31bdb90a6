"""For `up --cells`: a second cell, with a database, a virtual host and a conductor of its own."""

from nova_nested.lab import programs
from nova_nested.lab.layout import Lab

NAME = "nested"
CONDUCTOR = "nested-conductor"
# Read after nova.conf, by what serves that cell.
FILE = "nova-nested-cell.conf"
# In a folder of its own, which a test can take away to make the cell go down.
DATABASE = "nested-cell/nova"


def create(lab: Lab) -> None:
    """Make the cells as an operator would, before nova-api starts."""
    (lab.data / DATABASE).parent.mkdir()
    programs.run(
        lab,
        *("nova-nested-manage", "--config-file", lab.etc / "nova-nested.conf", "cell", "create"),
        *("--nova-conf", lab.etc / "nova.conf", "--cell-conf", lab.etc / FILE),
    )
