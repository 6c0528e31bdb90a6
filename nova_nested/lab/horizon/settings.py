"""Horizon's own settings, with what an operator would put into its `local` folder.

That folder is in the environment, which several labs share, so the lab leaves it alone.
"""

import logging
import os
import sys
import types
from pathlib import Path

from nova_nested import dashboard

_PLUGIN = Path(dashboard.__file__).parent
_FOLDER = Path(os.environ["NESTED_HORIZON_FOLDER"])

_local = types.ModuleType("local.local_settings")
vars(_local).update(
    DEBUG=False,
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    SECRET_KEY=os.environ["NESTED_HORIZON_KEY"],
    OPENSTACK_KEYSTONE_URL=os.environ["NESTED_HORIZON_KEYSTONE"],
    OPENSTACK_SSL_CACERT=os.environ.get("NESTED_HORIZON_AUTHORITY"),
    OPENSTACK_ENDPOINT_TYPE=os.environ["NESTED_HORIZON_ENDPOINT_TYPE"],
    CACHES={"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}},
    SESSION_TIMEOUT=86400,
    STATIC_ROOT=str(_FOLDER / "static"),
    COMPRESS_OFFLINE=True,
    AVAILABLE_THEMES=[("default", "Default", "themes/default")],
)
sys.modules.update({"local": types.ModuleType("local"), _local.__name__: _local})

from openstack_dashboard.local import enabled as _local_enabled  # noqa: E402

_local_enabled.__path__.append(str(_PLUGIN / "enabled"))

from openstack_dashboard.settings import *  # noqa: E402, F403

# As Horizon runs a file of local_settings.d.
exec((_PLUGIN / "conf" / "_90_nested.py").read_text())

# Without DEBUG, Django only mails the cause of an error page.
LOGGING_CONFIG = None
logging.basicConfig(level=logging.WARNING)
