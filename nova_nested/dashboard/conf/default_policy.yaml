# Written by tools/generate-samples.
- check_str: role:admin
  description: An administrator of the cloud.
  name: context_is_admin
  scope_types: null
- check_str: role:service or rule:context_is_admin
  description: An administrator, or another service such as billing, which only reads.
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
  description: List every project's zones.
  name: nested:zone:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See a zone, as its owner or as a project that it is open to.
  name: nested:zone:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Create a zone.
  name: nested:zone:create
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Choose a zone's exact name in Nova.
  name: nested:zone:create:availability_zone
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Change a zone.
  name: nested:zone:update
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Say whether a zone's servers count against core and memory quota.
  name: nested:zone:prepaid
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Let a zone's hosts bridge onto, or route for, networks that its project
    does not own.
  name: nested:zone:networks
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Open a zone to every project.
  name: nested:zone:public
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Let a zone take servers that name no zone.
  name: nested:zone:trusted
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delete an empty zone.
  name: nested:zone:delete
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See a zone's members and their usage. A member sees itself.
  name: nested:member:list
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: 'As the zone''s owner: invite a project, change its share, or remove
    it.'
  name: nested:member:manage
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: 'As the invited project: accept or reject.'
  name: nested:member:answer
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's hosts.
  name: nested:host:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List every project's hosts.
  name: nested:host:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See a host and its servers. To others it does not exist.
  name: nested:host:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delegate a host to a zone.
  name: nested:host:delegate
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Change a host.
  name: nested:host:update
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Impose or lift a quarantine.
  name: nested:host:quarantine
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Get a new join token.
  name: nested:host:issue_token
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Approve a host of a trusted zone.
  name: nested:host:approve
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Move a host's servers, its members' too, to the zone's other hosts.
  name: nested:host:empty
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Upgrade the agents of hosts whose machines allow it.
  name: nested:host:upgrade
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Take a host back.
  name: nested:host:reclaim
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's pools.
  name: nested:pool:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List every project's pools.
  name: nested:pool:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See a pool. To others it does not exist.
  name: nested:pool:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Create a pool, whose parents are booted as the caller.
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
  description: See a project's quota.
  name: nested:quota:show
  scope_types:
  - project
- check_str: rule:context_is_admin
  description: Change a project's quota.
  name: nested:quota:update
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See what the project's servers use, and those on its hosts.
  name: nested:server:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: See what every project's servers use.
  name: nested:server:list:all_projects
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: See a container's settings, with their secrets. By default no other
    project may.
  name: nested:server:show_settings
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Update a container. Nova's policy for a rebuild applies too.
  name: nested:server:update
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Run a command in a container. By default an administrator of another
    project may not.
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
  description: Move a server of the project's zone, a member's too, to another of
    its hosts.
  name: nested:server:move
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See how far that move is.
  name: nested:server:move:show
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Start or cancel a rebalance of the project's zone, which moves members'
    servers too.
  name: nested:zone:rebalance
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See what a rebalance would do, and how far one is.
  name: nested:zone:rebalance:show
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: 'As the zone''s owner: read the history of a zone or a host.'
  name: nested:event:list
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: List the project's backups and schedules.
  name: nested:backup:list
  scope_types:
  - project
- check_str: rule:service_or_admin
  description: List every project's backups and schedules.
  name: nested:backup:list:all_projects
  scope_types:
  - project
- check_str: rule:project_reader_or_admin
  description: See a backup, a schedule or a restore. To others it does not exist.
  name: nested:backup:show
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Back up the project's servers as the caller, once or by a schedule.
  name: nested:backup:create
  scope_types:
  - project
- check_str: rule:project_member_or_admin
  description: Delete a backup with its images, or a schedule.
  name: nested:backup:delete
  scope_types:
  - project
- check_str: role:member and project_id:%(project_id)s
  description: Make a server from a backup, as the caller.
  name: nested:backup:restore
  scope_types:
  - project
