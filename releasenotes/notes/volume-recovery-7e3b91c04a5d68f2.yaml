---
features:
  - >
    Cinder's front-end QoS is enforced in each volume's export.
  - >
    A container mounts a clone, or a volume made from a snapshot, at the ``nested:mount`` of its
    source. Volumes that are already attached keep their mount points.
  - >
    The ``rbd`` back end prefers files that are named after Cinder's ``rbd_secret_uuid``, so
    clusters of one name can be told apart.
upgrade:
  - >
    Restart nova-api for the new middleware, and upgrade the agents. The worker can mend a volume
    that a host has lost only with this release's agent.
  - >
    Front-end QoS takes effect on attached volumes when their worker restarts. Check the specs
    first. A volume is no longer exported if they are not numbers, have both a total and a read or
    write limit of one kind, or have a ``_max`` without a lower or equal steady limit.
  - >
    A container is refused a copy of a volume that has no ``nested:mount`` if the copy's source has
    been deleted. Set that property on the copy.
security:
  - >
    ``nested_barred`` also bars volumes that are made of the image, and their copies. Keep
    Cinder's policy rules ``volume_extension:volume_image_metadata:set`` and ``:remove`` for
    administrators, or a volume's owner can remove the evidence.
  - >
    A host that is forced down loses a server's volumes as soon as the server is deleted, even
    while Cinder does not answer.
fixes:
  - >
    An attach or a detach that times out, or in which a worker dies, is finished. Before, Nova,
    Cinder and the host could disagree about the volume until its server was deleted.
  - >
    With os-brick, a live migration between two hosts of one worker no longer disconnects the
    VM's volume, a failed disconnect is tried again, and ``[volume] root_helper`` takes effect.
