"""Sphinx's settings."""

import sys
from pathlib import Path

import nova_nested

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "nova-nested"
version = release = nova_nested.__version__
extensions = [
    "generated_pages",
    "command_pages",
    "myst_parser",
    "protocol_reference",
    "oslo_config.sphinxext",
    "oslo_policy.sphinxext",
    "reno.sphinxext",
]
myst_heading_anchors = 3
html_show_copyright = False
# Help texts name --options, whose hyphens must not become a dash.
smartquotes = False
