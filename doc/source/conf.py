"""Sphinx's settings."""

import sys
from pathlib import Path

import nova_nested

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "nova-nested"
version = release = nova_nested.__version__
extensions = [
    "command_pages",
    "condition_reference",
    "generated_pages",
    "message_reference",
    "myst_parser",
    "protocol_reference",
    "oslo_config.sphinxext",
    "oslo_policy.sphinxext",
    "reno.sphinxext",
]
myst_heading_anchors = 3
html_show_copyright = False
# Readers copy and search for --options and messages, so hyphens and quotes stay as they are.
smartquotes = False
