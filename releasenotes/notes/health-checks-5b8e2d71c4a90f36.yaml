---
features:
  - |
    A host runs a container's health check: the image's ``HEALTHCHECK``, or the key
    ``healthcheck`` of ``#container-config``. Health shows in ``openstack nested server list``,
    in the server's events and in the metrics. With ``restart: on-failure`` or ``always``, an
    unhealthy container is restarted.
upgrade:
  - |
    Once its host's agent is upgraded, a container that is created or rebuilt from an image with
    a ``HEALTHCHECK`` is checked, and its restart policy acts on the result. To keep it unchecked,
    set ``healthcheck: {disable: true}``. Containers that exist are not checked until then.
  - |
    ``openstack nested server list`` has the column ``Health`` after ``Status``. In scripts, choose
    columns with ``-c``.
fixes:
  - |
    ``openstack nested image import`` keeps the ``HEALTHCHECK`` and the ``SHELL`` of an image in
    Docker's format. Import such an image again to get them.
