#!/usr/bin/python
"""Copy one file to or from a container."""

DOCUMENTATION = """
module: server_copy
short_description: Copy one file to or from a container
description:
  - The file is copied unless its content and mode are the same on both sides.
  - To compare them, the container's file is fetched to a private temporary folder.
  - The container needs no shell and no Python. For a folder, use C(openstack nested server cp).
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The name or ID of one of the project's servers.
    type: str
    required: true
  src:
    description: The file to copy. A link is followed.
    type: str
    required: true
  dest:
    description: The whole name that the copy gets, in a folder that exists.
    type: str
    required: true
  direction:
    description: V(to) the container from the machine where the task runs, or V(from) it.
    type: str
    choices: [to, from]
    default: to
"""

EXAMPLES = """
- nova_nested.cloud.server_copy:
    name: web
    src: /srv/site/index.html
    dest: /var/www/index.html
"""

RETURN = """
checksum:
  description: The SHA-256 of a file that comes from the container.
  returned: with O(direction=from)
  type: str
"""

import contextlib
import filecmp
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Any

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run

_NO_FILE = "{} is not a plain file. Name a file, or use 'openstack nested server cp'."


def fetch(task: Task, server: Any, path: str, folder: Path) -> Path:
    """Fetch a container's file. Its host could send a link to a local file, which is never read."""
    copy = folder / "copy"
    task.client.copy_from_server(server, path, str(copy), follow_link=True)
    if copy.is_symlink() or not copy.is_file():
        task.fail(_NO_FILE.format(path))
    return copy


def is_same(one: Path, other: Path) -> bool:
    """A file loses setuid and setgid on its way here, so those do not count."""
    modes = {stat.S_IMODE(each.stat().st_mode) & 0o777 for each in (one, other)}
    return len(modes) == 1 and filecmp.cmp(one, other, shallow=False)


def upload(task: Task, server: Any, folder: Path) -> None:
    from openstack import exceptions

    source, target = Path(task.params["src"]).expanduser(), task.params["dest"]
    if not source.is_file():
        task.fail(_NO_FILE.format(source))
    # If the cause is not a missing file, the copy fails with it too.
    with contextlib.suppress(exceptions.SDKException):
        if is_same(source, fetch(task, server, target, folder)):
            return
    if task.change({target: "(old content)"}, {target: "(new content)"}):
        task.client.copy_to_server(server, str(source), target, follow_link=True)


def download(task: Task, server: Any, folder: Path) -> None:
    target = Path(task.params["dest"]).expanduser()
    if target.exists() and not target.is_file():
        task.fail(_NO_FILE.format(target))
    copy = fetch(task, server, task.params["src"], folder)
    task.result["checksum"] = task.module.sha256(str(copy))
    if target.exists() and is_same(copy, target):
        return
    if task.change({str(target): "(old content)"}, {str(target): "(new content)"}):
        # Beside the target, so that the file gets its name only once it is whole.
        with tempfile.TemporaryDirectory(dir=target.parent) as near:
            Path(shutil.move(copy, near)).replace(target)


def converge(task: Task) -> None:
    if not (server := servers.find(task, task.params["name"])):
        task.change({}, {task.params["dest"]: "(new content)"})
        return
    copy = upload if task.params["direction"] == "to" else download
    try:
        with tempfile.TemporaryDirectory() as folder:
            copy(task, server, Path(folder))
    except OSError as error:
        task.fail(f"Cannot copy the file: {error}. Check src and dest.")


if __name__ == "__main__":
    run(DOCUMENTATION, converge)
