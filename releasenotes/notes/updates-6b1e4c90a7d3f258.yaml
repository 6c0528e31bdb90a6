---
features:
  - |
    ``openstack nested server update`` gives a container another image or other settings. It keeps
    the server's ID, ports, volumes and local data, and the old version returns if the new one does
    not become healthy. ``openstack server rebuild --preserve-ephemeral`` does the same. A
    container's local data are the folders under ``volumes`` in ``#container-config``, and those
    that its image declares. The host's agent has to be upgraded for this.
  - |
    ``openstack nested server show`` shows a server, and to members of its own project its settings.
    API microversion 1.7 has ``GET /v1/servers/{server_id}`` and ``/v1/servers/{server_id}/updates``,
    under the policies ``nested:server:show_settings`` and ``nested:server:update``.
upgrade:
  - |
    An upgraded agent empties its image cache once, since earlier agents did not keep the folders
    that an image declares. For the same reason, a container that an earlier agent made has as local
    data only the folders that its settings or its next image name.
fixes:
  - |
    ``openstack server rebuild --preserve-ephemeral`` no longer leaves a server on a delegated host
    in ``ERROR``. For a VM it is refused at once.
