"""Fails when Nova changes something private that `compute.internals` relies on."""

import inspect
import os
import re

import pytest

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from nova import objects, safe_utils

objects.register_all()

from nova.compute import manager, resource_tracker  # noqa: E402

from nova_nested.compute import internals  # noqa: E402

LEADING_PARAMETERS = {
    "_build_and_run_instance": "context instance image",
    "_cleanup_running_deleted_instances": "context",
    "_destroy_evacuated_instances": "context node_cache",
    "_do_rebuild_instance_with_claim": "context instance",
    "_finish_resize": "context instance migration disk_info image_meta bdms request_spec",
    "_ensure_existing_node_identity": "service_ref",
    "_end_pending_dest_resize_task": "instance_uuid",
    "_init_instance": "context instance",
    "_revert_allocation": "context instance migration",
    "_prep_resize": "context image instance",
    "_query_driver_power_state_and_sync": "context db_instance",
    "_record_task_end": "",
    "_record_task_start": "task_name instance_uuid request_id",
    "_start_recorded_task": "executor_type task_name instance context func",
    "_unshelve_instance": "context instance image filter_properties node request_spec accel_uuids",
}


def parameters(name):
    method = safe_utils.get_wrapped_function(getattr(manager.ComputeManager, name))
    return list(inspect.signature(method).parameters)[1:]


@pytest.mark.parametrize(("name", "leading"), LEADING_PARAMETERS.items())
def test_a_private_method_still_takes_what_we_pass(name, leading):
    assert parameters(name)[: len(leading.split())] == leading.split()


def test_every_private_method_that_we_touch_is_pinned_here():
    mentioned = set(re.findall(r"\b_[a-z]\w+", inspect.getsource(internals)))

    assert mentioned & set(dir(manager.ComputeManager)) == set(LEADING_PARAMETERS)


def test_the_arguments_that_we_read_by_name_are_there():
    assert "request_spec" in parameters("_build_and_run_instance")
    assert {"evacuate", "request_spec"} <= set(parameters("_do_rebuild_instance_with_claim"))
    assert "request_spec" in parameters("_prep_resize")
    assert {"recreate", "request_spec"} <= set(parameters("rebuild_instance"))
    assert {"host_list", "filter_properties"} <= set(parameters("build_and_run_instance"))


def test_every_use_of_the_trackers_lock_is_found():
    source = inspect.getsource(resource_tracker.ResourceTracker)

    uses = len(re.findall(r"synchronized\(\s*COMPUTE_RESOURCE_SEMAPHORE", source))

    assert len(internals.locked_tracker_methods()) == uses > 0


def test_no_new_way_to_the_drivers_spawn_has_appeared():
    callers = {
        name
        for name, method in inspect.getmembers(manager.ComputeManager, inspect.isfunction)
        if "self.driver.spawn(" in inspect.getsource(method)
    }

    assert callers == {
        "_finish_snapshot_based_resize_at_dest_spawn",
        "_build_and_run_instance",
        "_rebuild_default_impl",
        "_unshelve_instance",
    }
