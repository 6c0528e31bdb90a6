requires_ansible: ">=2.19"
action_groups:
  nested:
    - zone
    - zone_rebalance
    - member
    - host
    - pool
    - server_update
    - server_move
    - server_copy
    - server_info
    - backup_schedule
    - backup
    - backup_restore
    - backup_info
