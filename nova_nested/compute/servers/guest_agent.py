"""What Nova asks of the agent in a VM."""

import base64
from typing import Any

from nova import crypto, exception
from nova.api.metadata import password as stored_password

from nova_nested.common import workloads
from nova_nested.compute.host.link import Link
from nova_nested.compute.servers import hardware
from nova_nested.protocol import messages


def quiesce(link: Link, instance: Any, frozen: bool) -> None:
    """Freeze or thaw a guest's filesystems. A container needs no guest agent for that."""
    if workloads.runtime_of(instance) == "vm" and not hardware.as_made(instance).has_guest_agent:
        raise exception.QemuGuestAgentNotEnabled()
    link.tell(messages.Quiesce(instance.uuid, frozen))


def set_password(link: Link, instance: Any, password: str) -> None:
    made = hardware.as_made(instance)
    if not made.has_guest_agent:
        raise exception.QemuGuestAgentNotEnabled()
    usual = "Administrator" if made.is_windows else "root"
    user = instance.image_meta.properties.get("os_admin_user") or usual
    if max(len(user), len(password)) > messages.MAX_TEXT:
        raise exception.InvalidInput(
            reason=f"A password may have {messages.MAX_TEXT} characters at most. Use a shorter one."
        )
    link.tell(messages.SetPassword(instance.uuid, user, password))
    # For 'openstack server password', which only an RSA key can open.
    if (instance.key_data or "").startswith("ssh-rsa"):
        sealed = base64.b64encode(crypto.ssh_encrypt_text(instance.key_data, password)).decode()
        instance.system_metadata.update(stored_password.convert_password(None, sealed))
        instance.save()
