"""The options that all the modules have."""


class ModuleDocFragment:
    """Ansible knows it by this name."""

    DOCUMENTATION = """
options:
  cloud:
    description: A name in C(clouds.yaml). Without it, the usual C(OS_) variables apply.
    type: str
  auth:
    description: Credentials, as under C(auth) in C(clouds.yaml).
    type: dict
  timeout:
    description: The most seconds to wait.
    type: int
    default: 600
requirements:
  - nova-nested[client]
attributes:
  check_mode:
    description: Says what would change, and changes nothing.
    support: full
  diff_mode:
    description: Shows the settings that differ.
    support: full
notes:
  - A setting that is left out stays as it is.
"""
