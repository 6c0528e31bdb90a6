"""Sphinx's settings."""

import sys
from pathlib import Path

import nova_nested

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "nova-nested"
version = release = nova_nested.__version__
extensions = [
    "generated_pages",
    "cliff.sphinxext",
    "myst_parser",
    "protocol_reference",
    "oslo_config.sphinxext",
    "oslo_policy.sphinxext",
    "reno.sphinxext",
]
myst_heading_anchors = 3
autoprogram_cliff_application = "openstack"
autoprogram_cliff_ignored = [
    *("--help", "--format", "--column", "--max-width", "--fit-width", "--print-empty"),
    *("--prefix", "--noindent", "--quote", "--variable", "--sort-column", "--sort-ascending"),
    "--sort-descending",
]
html_show_copyright = False
