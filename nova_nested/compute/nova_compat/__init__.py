"""Every call of something private in Nova or oslo.messaging. A test fails when any of it changes.

Nova expects one compute service a process. This package lets many share one.
"""

# Nova loads drivers only from nova.virt, so it is given the abstract one until ours replaces it.
PLACEHOLDER_DRIVER = "driver.ComputeDriver"
