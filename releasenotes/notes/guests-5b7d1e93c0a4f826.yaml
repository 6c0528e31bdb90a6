---
features:
  - >
    A container gets the high user and group IDs that it uses, such as OpenShift's 1000650000. Files
    of an image keep such owners, and an image may run as such a user.
  - >
    ``exec --user`` takes names.
upgrade:
  - >
    An upgraded agent empties its image cache once. Upgrade all of a zone's agents before you use an
    image with high IDs: an older agent gives such files to root when it unpacks an image, a snapshot
    or a shelved server.
  - >
    ``#container-config`` below ``---`` or a comment now counts. A server whose settings were ignored
    for that reason gets them when it next moves or is rebuilt. If they have a mistake, rebuild the
    server with other user data before you move or shelve it.
  - >
    Creating or rebuilding an application is refused if its user data looks like settings that it
    would ignore, such as a ``#cloud-config``. If your program reads such data itself, start the data
    with a line such as ``#!app``.
  - >
    When the user of an ``exec`` disconnects, all of the command's processes end. Start one that is to
    stay with ``setsid``.
security:
  - >
    ``exec --user UID`` ran with group 0. It now has the groups that the container lists for that user.
fixes:
  - A server that is being moved is no longer reported with the advice to rebuild or delete it.
  - A move no longer fails because a disk is larger than the destination's ``image_cache_gb``.
  - The live migration of a VM whose flavor has no disk gets time for the disk that it has.
  - >
    Keys and enumerated words are read in any case in ``zone apply`` files and ``#container-config``,
    and so are the values of a VM's extra specs.
