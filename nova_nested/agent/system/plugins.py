"""Loading runtimes and attachments."""

from typing import Any

from stevedore import extension

from nova_nested.agent.config import Config


def load(kind: str, config: Config) -> dict[str, Any]:
    found: extension.ExtensionManager[Any] = extension.ExtensionManager(
        f"nova_nested.agent.{kind}", invoke_on_load=True, invoke_args=(config,)
    )
    return {each.name: each.obj for each in found}
