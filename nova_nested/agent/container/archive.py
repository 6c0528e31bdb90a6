"""A container's files as a tar archive, with all that a guest can set on them."""

from pathlib import Path

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.system import commands

# ACLs go as the attributes that hold them, since tar's own form would name the host's users.
ATTRIBUTES = (
    *("--numeric-owner", "--xattrs"),
    *(f"--xattrs-include={n}" for n in ("user.*", "system.posix_acl_*", "security.capability")),
)
# Linux opens a path of 4095 bytes, and the folder that is unpacked into takes some of those.
LONGEST_PATH = 3900


def pack(root: Path, archive: Path) -> None:
    too_long = ("-path", "./" + "?" * LONGEST_PATH + "?*", "-printf", "/%.60P", "-quit")
    if path := commands.run(
        "env", "-C", root, "find", ".", *too_long, timeout=commands.LONG_SECONDS
    ):
        raise AgentError(
            f"A path in the server is over {LONGEST_PATH} bytes, so an archive of the server "
            f"could not be unpacked. Shorten it: {path}..."
        )
    with archive.open("wb") as output:
        try:
            commands.run(
                *("tar", "--create", "--file=-", "--use-compress-program=gzip -1", "--sparse"),
                *(*ATTRIBUTES, "--warning=no-file-ignored", "--directory", root, "."),
                into=output,
                timeout=commands.LONG_SECONDS,
            )
        except CommandFailed as error:
            # Its last line says only that there was an error. The first names the file.
            words = error.output.strip().partition("\n")[0]
            raise AgentError(f"Cannot archive the server's files: {words}") from None
