"""For a WSGI server of your own: `nova_nested.api.wsgi:application`.

It reads /etc/nova-nested/nova-nested.conf, or the file named in NOVA_NESTED_CONFIG.
"""

import os

from nova_nested.api import app
from nova_nested.common import conf

_file = os.environ.get("NOVA_NESTED_CONFIG")
application = app.from_config(conf.load_with_logging(["--config-file", _file] if _file else []))
