requires_ansible: ">=2.19"
action_groups:
  nested: [zone, member, host, pool]
