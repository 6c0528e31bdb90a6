"""The options that all the modules have."""


class ModuleDocFragment:
    """Ansible knows it by this name."""

    DOCUMENTATION = """
options:
  cloud:
    description:
      - A name in C(clouds.yaml), or the settings of such an entry.
      - Without it, the usual C(OS_) variables apply. The options below take precedence over both.
    type: raw
  auth:
    description: Credentials, as under C(auth) in C(clouds.yaml).
    type: dict
  auth_type:
    description: The way to log in, such as V(v3applicationcredential).
    type: str
  region_name:
    description: The region.
    type: str
  interface:
    description: Which of the catalog's endpoints to use.
    type: str
    choices: [public, internal, admin]
    aliases: [endpoint_type]
  validate_certs:
    description: Whether to check the cloud's certificate.
    type: bool
    aliases: [verify]
  ca_cert:
    description: A file with the authorities to check it against.
    type: path
    aliases: [cacert]
  client_cert:
    description: A file with a client certificate.
    type: path
    aliases: [cert]
  client_key:
    description: A file with that certificate's key.
    type: path
    aliases: [key]
  api_timeout:
    description: The most seconds to wait for one answer.
    type: int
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
