"""The operator's folder of agent packages, as the API and the controller read it."""

import hashlib
import logging
from pathlib import Path

import msgspec
from oslo_config import cfg

from nova_nested.common import join_script, join_tokens
from nova_nested.protocol import packages

LOG = logging.getLogger(__name__)


def current(conf: cfg.ConfigOpts) -> dict[str, packages.Package]:
    """The current package of each architecture. Empty until the operator has built one."""
    return listed_in(Path(conf.join.package_dir))


def listed_in(folder: Path) -> dict[str, packages.Package]:
    try:
        index = (folder / packages.INDEX).read_bytes()
        listed = msgspec.json.decode(index, type=list[packages.Package])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        LOG.warning("Cannot read the index in %s: %s. Build the agent again.", folder, error)
        return {}
    return {each.architecture: each for each in listed}


def download(conf: cfg.ConfigOpts, project_id: str) -> join_script.Download | None:
    """Where a project's machines get the agent, if the operator has built it."""
    if not (found := current(conf)):
        return None
    try:
        installer = Path(conf.join.package_dir, join_script.INSTALLER).read_bytes()
    except OSError as error:
        LOG.warning("Cannot read the agent's installer: %s. Build the agent again.", error)
        return None
    gateway = join_tokens.gateway_url(conf, project_id).partition("://")[2].rstrip("/")
    return join_script.Download(
        url=f"https://{gateway}{packages.PATH}",
        installer_sha256=hashlib.sha256(installer).hexdigest(),
        archives=archives_of(found),
    )


def archives_of(found: dict[str, packages.Package]) -> tuple[join_script.Archive, ...]:
    return tuple(
        join_script.Archive(each.architecture, each.version, each.file, each.sha256)
        for _, each in sorted(found.items())
    )
