# Written by tools/generate-samples.
- check_str: role:admin
  description: An administrator of the cloud.
  name: context_is_admin
  scope_types: null
- check_str: role:service or rule:context_is_admin
  description: An administrator, or a user with the role service, such as a billing
    system. The default rules use this rule only for reading.
  name: service_or_admin
  scope_types: null
- check_str: (role:member and project_id:%(project_id)s) or rule:context_is_admin
  description: A member or manager of the project that owns the resource, or an administrator.
  name: project_member_or_admin
  scope_types: null
- check_str: (role:reader and project_id:%(project_id)s) or rule:service_or_admin
  description: A reader of the project that owns the resource, a service, or an administrator.
  name: project_reader_or_admin
  scope_types: null
- check_str: rule:project_reader_or_admin
  description: List the project's zones.
  name: nested:zone:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List the zones of all projects.
  name: nested:zone:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a zone. The project in this rule is the zone's owner, or a project
    that may use the zone.
  name: nested:zone:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Create a zone.
  name: nested:zone:create
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Choose the exact name of a new zone's availability zone in Nova.
  name: nested:zone:create:availability_zone
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Change a zone's settings.
  name: nested:zone:update
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Set whether a zone is prepaid. The servers of a prepaid zone count
    against no core or memory quota.
  name: nested:zone:prepaid
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Allow a zone's hosts to use networks that the zone's project does not
    own, with the attachments bridge and address-pair.
  name: nested:zone:networks
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Set whether a zone is public. Every project may use a public zone.
  name: nested:zone:public
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Set whether a zone is trusted. A trusted zone takes servers whose create
    names no availability zone.
  name: nested:zone:trusted
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delete a zone that has no hosts.
  name: nested:zone:delete
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List a zone's members and their usage. A member project sees only its
    own entry.
  name: nested:member:list
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Invite a project to a zone, change its limits, or remove it. The project
    in this rule is the zone's owner.
  name: nested:member:manage
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Accept or reject an invitation. The project in this rule is the invited
    project.
  name: nested:member:answer
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's hosts.
  name: nested:host:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List the hosts of all projects.
  name: nested:host:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a host, its servers, its drain plan and the flavors that fit it.
    A caller who fails this rule is told that it does not exist.
  name: nested:host:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delegate a host to a zone.
  name: nested:host:delegate
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Change a host's settings, and disable or enable the host.
  name: nested:host:update
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Quarantine a host, or lift its quarantine.
  name: nested:host:quarantine
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Issue a new join token for a host.
  name: nested:host:issue_token
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Approve a host of a trusted zone.
  name: nested:host:approve
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Drain or evacuate a host. This also moves the servers of the zone's
    members.
  name: nested:host:empty
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Upgrade the agents of hosts that allow upgrades by the cloud.
  name: nested:host:upgrade
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Reclaim a host. A forced reclaim deletes the host's servers.
  name: nested:host:reclaim
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's pools.
  name: nested:pool:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List the pools of all projects.
  name: nested:pool:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a pool. A caller who fails this rule is told that it does not
    exist.
  name: nested:pool:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Create a pool. Its parents are booted as the calling user.
  name: nested:pool:create
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Change a pool.
  name: nested:pool:update
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delete a pool and its parents.
  name: nested:pool:delete
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a project's quota.
  name: nested:quota:show
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Change a project's quota.
  name: nested:quota:update
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's servers and the servers on its hosts, with their
    use of resources, and read the same figures as metrics.
  name: nested:server:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List the servers and read the metrics of all projects.
  name: nested:server:list:all_projects
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Show a container's settings, which may hold secrets. By default only
    a member of the server's own project may.
  name: nested:server:show_settings
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Update a container. Nova's policy for a rebuild applies too.
  name: nested:server:update
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Run a command in a container. By default only a member of the server's
    own project may.
  name: nested:server:exec
  scope_types:
  - project
- check_str: rule:nested:server:exec
  description: Read a server's log.
  name: nested:server:logs
  scope_types:
  - project
- check_str: rule:nested:server:exec
  description: Copy files to and from a container, as its root user.
  name: nested:server:files
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Move any server of a zone, including a member's server, to another
    host of that zone. The project in this rule is the zone's owner.
  name: nested:server:move
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a server's latest move. The project in this rule is the zone's
    owner.
  name: nested:server:move:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Start or cancel a rebalance, which also moves the servers of the zone's
    members. The project in this rule is the zone's owner.
  name: nested:zone:rebalance
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show the plan of a rebalance, or the progress of the latest rebalance.
  name: nested:zone:rebalance:show
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the events of a zone or a host. The project is the zone's owner.
  name: nested:event:list
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's backups and backup schedules.
  name: nested:backup:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List the backups and backup schedules of all projects.
  name: nested:backup:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: Show a backup, a backup schedule or a restore. A caller who fails this
    rule is told that it does not exist.
  name: nested:backup:show
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Create a backup or a backup schedule. The backups are stored as the
    calling user, so by default an administrator of another project may not.
  name: nested:backup:create
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delete a backup with its images, or delete a backup schedule.
  name: nested:backup:delete
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Restore a backup to a new server, which is created as the calling user.
  name: nested:backup:restore
  scope_types:
  - project
