---
features:
  - |
    ``terraform/modules`` has modules for a zone, a member, a host and a pool,
    for OpenTofu and Terraform. They use the ``restapi`` provider, and the new
    routes below ``/v1/declared`` of microversion 1.7.
  - |
    From microversion 1.7, a ``PATCH`` may repeat any field that a ``GET`` of
    the resource shows, if it is unchanged. A single member has a ``GET`` too.
  - |
    The Ansible modules take the connection options of ``openstack.cloud``,
    such as ``region_name``, ``ca_cert`` and ``auth_type``.
upgrade:
  - |
    Nova no longer lists a zone to Cluster API's OpenStack provider, unless the
    zone is trusted or the caller's project has chosen it. If a cluster has its
    control plane in a zone, or is meant to, run this in its project before the
    upgrade: ``openstack server group create --policy soft-anti-affinity
    control-planes-AVAILABILITY_ZONE``. Workers are not affected.
security:
  - |
    Cluster API took every zone that a project could see as a place for control
    planes, also a public zone or another project's shared one. The owner of
    such a zone could read the cluster's secrets. Check where your clusters'
    control planes run.
fixes:
  - |
    With the option ``auth``, the Ansible modules masked the project's name,
    the user's name and the like wherever they occurred in a result. That could
    break ``join_script``.
