"""Our services with real Nova and Placement, in one process and one thread of control.

The broker, Neutron, Glance, the link and the guests are fakes, which a test scripts.
"""

import os

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from nova import monkey_patch, objects

monkey_patch.patch(backend="threading")
objects.register_all()
