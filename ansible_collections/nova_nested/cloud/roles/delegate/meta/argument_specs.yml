argument_specs:
  main:
    short_description: Make each machine of the play a host of a zone
    description:
      - Delegates the machine, installs the agent from the cloud's gateway if it has none, joins, and waits until the host is READY.
      - The cloud is called from the control node. The machine gets a join token, and no cloud credential.
    options:
      nested_zone:
        description: The name or ID of a zone that exists.
        type: str
        required: true
      nested_cloud:
        description: A name in C(clouds.yaml), or the settings of such an entry. Without it, the usual C(OS_) variables apply.
        type: raw
      nested_host_name:
        description: The host's name. By default the machine's name in the inventory.
        type: str
      nested_host_settings:
        description: More options of M(nova_nested.cloud.host), such as C(region_name), or C(server) for a machine that Nova booted.
        type: dict
      nested_replace_machine:
        description: Join even if another machine is connected under this name, which is then cut off.
        type: bool
