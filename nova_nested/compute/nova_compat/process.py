"""Making a process into one that can run Nova's compute manager."""

import os
import socket
import sys

from oslo_config import cfg
from oslo_log import log

from nova_nested.compute import nova_compat


def become_nova_compute(conf: cfg.ConfigOpts) -> None:
    """Set this process up as nova-compute sets up its own, which has to precede most imports."""
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    from nova import monkey_patch

    monkey_patch.patch(backend="threading")

    import nova.conf
    import nova.db.main.api
    from nova import conductor, config, context, objects, utils
    from nova.conductor import rpcapi
    from nova.objects import base
    from oslo_service import opts

    from nova_nested.compute.nova_compat import rpc_replies

    rpc_replies.stop_polling()
    nova_conf = nova.conf.CONF
    files = [f"--config-file={path}" for path in conf.compute.nova_config_files]
    try:
        config.parse_args([sys.argv[0], *files], configure_db=False)
    except cfg.Error as error:
        sys.exit(f"{error}. Check [compute] nova_config_files.")
    _set_up_logging(nova_conf)
    opts.register_service_opts(nova_conf)
    objects.register_all()
    # Nova's own check runs on a few threads that all hosts would share. Each session does it.
    nova_conf.set_override("sync_power_state_interval", -1)

    # Builds have a limit for each host. Nova 33 would warn, for each, if these two differed.
    nova_conf.set_override("max_concurrent_snapshots", nova_conf.max_concurrent_builds)

    nova_conf.set_override("compute_driver", nova_compat.PLACEHOLDER_DRIVER)
    # A few periodic tasks clean up by this name, so it must be no real compute node's.
    nova_conf.set_override("host", f"nova-nested-worker.{socket.gethostname()}")
    nova.db.main.api.DISABLE_DB_ACCESS = True
    base.NovaObject.indirection_api = rpcapi.ConductorAPI()
    objects.Service.enable_min_version_cache()
    conductor.API().wait_until_ready(context.get_admin_context())
    if not nova_conf.workarounds.disable_compute_service_check_for_ffu:
        utils.raise_if_old_compute()


def _set_up_logging(nova_conf: cfg.ConfigOpts) -> None:
    """Set up logging without the log file of a compute node, whose settings may be copied."""
    try:
        log.setup(nova_conf, "nova")
    except (OSError, log.LogConfigError) as error:
        for option in ("log_dir", "log_file", "log_config_append"):
            nova_conf.set_override(option, None)
        log.setup(nova_conf, "nova")
        log.getLogger(__name__).warning("Not logging to where Nova's file says: %s", error)
