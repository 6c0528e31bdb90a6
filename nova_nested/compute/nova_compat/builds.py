"""The end of a build, made to outlast a lost answer of the conductor.

Nova takes any error there for a failed build, and frees the server's ports, volumes and
allocation. But its user may have seen it ACTIVE for as long as the answer was awaited.
"""

from typing import Any

import oslo_messaging
import tenacity
from nova import exception
from nova.compute import build_results, task_states, vm_states
from oslo_log import log

from nova_nested.compute.nova_compat import admission

LOG = log.getLogger(__name__)


class BuildingManager(admission.AdmittingManager):
    """A manager that keeps a server once it has started."""

    def _do_build_and_run_instance(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            return super()._do_build_and_run_instance(context, instance, *args, **kwargs)
        except oslo_messaging.MessagingException as error:
            if instance.vm_state != vm_states.ACTIVE:
                raise
            LOG.warning("Cannot close the event of the build: %s", error, instance=instance)
            return build_results.ACTIVE

    def _build_and_run_instance(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        try:
            super()._build_and_run_instance(context, instance, *args, **kwargs)
        except oslo_messaging.MessagingException as error:
            if instance.vm_state != vm_states.ACTIVE:
                raise
            LOG.warning("The server has started, and is kept despite: %s", error, instance=instance)
            try:
                _save_again(instance)
            except tenacity.RetryError:
                LOG.exception("Cannot record that the server has started", instance=instance)
            self._update_scheduler_instance_info(context, instance)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(oslo_messaging.MessagingException),
    stop=tenacity.stop_after_delay(600),
    wait=tenacity.wait_exponential(max=30),
)
def _save_again(instance: Any) -> None:
    try:
        instance.save(expected_task_state=task_states.SPAWNING)
    except exception.UnexpectedDeletingTaskStateError:
        raise
    except exception.UnexpectedTaskStateError:
        # An earlier try was carried out after all.
        instance.obj_reset_changes()
