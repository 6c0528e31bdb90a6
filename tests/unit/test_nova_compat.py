"""Fails when Nova changes something private that `compute.nova_compat` relies on."""
# ruff: noqa: E402

import ast
import hashlib
import importlib.metadata
import inspect
import os
import re
import textwrap
import threading
from unittest import mock

import oslo_messaging
import pytest

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

from nova import objects

objects.register_all()

from nova import safe_utils, service
from nova.api.metadata import base as metadata
from nova.compute import manager, resource_tracker
from nova.scheduler.client import report
from nova.servicegroup.drivers import db, mc
from nova.virt import block_device
from oslo_messaging._drivers import amqpdriver, impl_rabbit
from oslo_messaging.rpc import server

from nova_nested.compute.nova import manager as our_manager
from nova_nested.compute.nova.manager import NestedManager
from nova_nested.compute.nova_compat import manager as multi_host
from nova_nested.compute.nova_compat import rpc_listener, rpc_replies, steps, tracker
from nova_nested.compute.nova_compat import service as our_service

IS_NOVA_33 = importlib.metadata.version("nova").startswith("33.")

# Nova's methods in whose place we do the work, each with a digest of the body that we know.
REPLACED_BODIES = {
    "_destroy_evacuated_instances": "886feda4629c",
    "_ensure_existing_node_identity": "2525ab3f21d6",
    "_error_out_instances_whose_build_was_interrupted": "ffe96bfb638b",
    "_detach_volume": "3311150e74b0",
    "cleanup_host": "5950b576b4dc" if IS_NOVA_33 else "e0586a4f1077",
    "confirm_resize": "a981f5778243",
    "finish_resize": "9bb299a49eb9" if IS_NOVA_33 else "ed206969f776",
    "finish_revert_resize": "4df316a6394f",
    "live_migration": "95c9ce0c8b3c" if IS_NOVA_33 else "85de56bea337",
    "live_migration_abort": "028960b062a1",
    "revert_resize": "5d053b8a3550" if IS_NOVA_33 else "434b60e1edb2",
}
# Nova's steps of a live migration, which `moves.live` does in its own way and never calls.
BYPASSED_BODIES = {
    "_do_live_migration": "9ab5ceed6f7a",
    "_do_pre_live_migration_from_source": "377c782eb965",
    "_post_live_migration": "e1e4e061c4a8",
    "_post_live_migration_update_host": "874ca70b5911",
    "_rollback_live_migration": "e0b2ea124f99",
    "pre_live_migration": "1516e80254f2" if IS_NOVA_33 else "1895a4d9abfb",
    "rollback_live_migration_at_destination": "5168bd37cf16" if IS_NOVA_33 else "0c5f224b5085",
}

LEADING_PARAMETERS = {
    "_build_and_run_instance": "context instance image",
    "_clean_instance_console_tokens": "ctxt instance",
    "_update_scheduler_instance_info": "context instance",
    "_validate_instance_group_policy": "context instance scheduler_hints",
    "_confirm_resize": "context instance migration",
    "_delete_allocation_after_move": "context instance migration",
    "_delete_scheduler_instance_info": "context instance_uuid",
    "_delete_stashed_flavor_info": "instance",
    "_error_out_instances_whose_build_was_interrupted": "context already_handled_instances",
    "_finish_resize_helper": "context disk_info image instance migration request_spec",
    "_finish_revert_resize": "context instance migration request_spec",
    "_attach_volume": "context instance bdm",
    "_detach_volume": "context bdm instance destroy_bdm",
    "_delete_disk_metadata": "instance bdm",
    "_prep_block_device": "context instance bdms",
    "_complete_volume_attachments": "context bdms",
    "_get_instance_block_device_info": "context instance refresh_conn_info bdms",
    "_terminate_volume_connections": "context instance bdms",
    "_update_volume_attachments": "context instance bdms",
    "_get_power_state": "instance",
    "_set_instance_obj_error_state": "instance clean_task_state",
    "_destroy_evacuated_instances": "context node_cache",
    "_do_build_and_run_instance": "context instance",
    "_do_rebuild_instance_with_claim": "context instance",
    "_finish_resize": "context instance migration disk_info image_meta bdms request_spec",
    "_ensure_existing_node_identity": "service_ref",
    "_init_instance": "context instance",
    "_revert_allocation": "context instance migration",
    "_prep_resize": "context image instance",
    "_query_driver_power_state_and_sync": "context db_instance",
    "_unshelve_instance": "context instance image filter_properties node request_spec accel_uuids",
}
if not IS_NOVA_33:
    REPLACED_BODIES["_start_recorded_task"] = "66421f5268a7"
    LEADING_PARAMETERS["_start_recorded_task"] = "executor_type task_name instance context func"
    LEADING_PARAMETERS["_end_pending_dest_resize_task"] = "instance_uuid"


def parameters(name):
    method = safe_utils.get_wrapped_function(getattr(manager.ComputeManager, name))
    return list(inspect.signature(method).parameters)[1:]


@pytest.mark.parametrize(("name", "leading"), LEADING_PARAMETERS.items())
def test_a_private_method_still_takes_what_we_pass(name, leading):
    assert parameters(name)[: len(leading.split())] == leading.split()


def test_every_private_method_that_we_touch_is_pinned_here():
    source = "".join(map(inspect.getsource, (multi_host, our_manager, steps)))
    mentioned = set(re.findall(r"\b_[a-z]\w+", source))

    assert mentioned & set(dir(manager.ComputeManager)) == set(LEADING_PARAMETERS)


def digest(source):
    """Of a function's code and decorators, whatever its comments, docstring and layout."""
    (function,) = ast.parse(textwrap.dedent(source)).body
    function.body = function.body[bool(ast.get_docstring(function)) :]
    return hashlib.sha256(ast.unparse(function).encode()).hexdigest()[:12]


def source_in_nova(name):
    return inspect.getsource(safe_utils.get_wrapped_function(getattr(manager.ComputeManager, name)))


@pytest.mark.parametrize("name", [*REPLACED_BODIES, *BYPASSED_BODIES])
def test_nova_has_not_changed_a_method_whose_body_we_replace(name):
    assert digest(source_in_nova(name)) == (REPLACED_BODIES | BYPASSED_BODIES)[name], (
        f"Read Nova's change to {name}, carry it over to ours, and then update the digest."
    )


def test_every_method_that_we_replace_is_pinned():
    replaced = {
        name
        for ours in NestedManager.__mro__[: NestedManager.__mro__.index(manager.ComputeManager)]
        for name, method in vars(ours).items()
        if inspect.isfunction(method)
        and hasattr(manager.ComputeManager, name)
        and f"super().{name}" not in inspect.getsource(safe_utils.get_wrapped_function(method))
    }

    # The last calls Nova's for some tasks only.
    assert replaced == REPLACED_BODIES.keys() - {"_start_recorded_task"}


def test_a_digest_sees_a_change_of_code_and_no_other():
    source = source_in_nova("cleanup_host")

    assert digest(source.replace("):\n", "):  # A remark.\n", 1)) == digest(source)
    assert digest(source.replace("cancel_all_events", "cancel_events")) != digest(source)


def test_the_arguments_that_we_read_by_name_are_there():
    assert "request_spec" in parameters("_build_and_run_instance")
    assert {"evacuate", "request_spec"} <= set(parameters("_do_rebuild_instance_with_claim"))
    assert "request_spec" in parameters("_prep_resize")
    assert {"recreate", "request_spec"} <= set(parameters("rebuild_instance"))
    assert {"host_list", "filter_properties"} <= set(parameters("build_and_run_instance"))


def test_every_use_of_the_trackers_lock_is_found():
    source = inspect.getsource(resource_tracker.ResourceTracker)

    uses = len(re.findall(r"synchronized\(\s*COMPUTE_RESOURCE_SEMAPHORE", source))

    assert len(tracker.locked_tracker_methods()) == uses > 0


def test_every_claim_that_picks_resources_goes_by_the_records():
    picking = {
        name: list(inspect.signature(method).parameters)[1:3]
        for name, method in tracker.locked_tracker_methods().items()
        if re.search(r"self\._(claim_resources|move_claim)\(", inspect.getsource(method))
    }

    # No server with a device gets as far as the last.
    assert picking.keys() == {*tracker.CLAIMS, "live_migration_claim"}
    assert all(leading == ["context", "instance"] for leading in picking.values())
    for name in ("_add_assigned_resources", "_check_resources"):
        assert (
            len(inspect.signature(getattr(resource_tracker.ResourceTracker, name)).parameters) == 2
        )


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


@pytest.mark.parametrize("name", ["finish_resize", "confirm_resize", "revert_resize"])
def test_a_step_of_a_move_that_we_replace_takes_what_novas_does(name):
    ours = inspect.signature(inspect.unwrap(getattr(NestedManager, name)))

    assert list(ours.parameters)[1:] == parameters(name)


def test_every_periodic_task_has_been_judged():
    run_as_in_nova = {
        "_check_instance_build_time",
        *("_instance_usage_audit", "_poll_rebooting_instances", "_poll_rescued_instances"),
        *("_poll_shelved_instances", "_poll_unconfirmed_resizes", "_reclaim_queued_deletes"),
    }

    judged = run_as_in_nova | our_service.POINTLESS_TASKS | our_service.AUDITS
    absent = {"_reconcile_stale_share_access"} if IS_NOVA_33 else set()

    assert set(manager.ComputeManager._periodic_spacing) == judged - absent


@pytest.mark.parametrize(
    ("owner", "words"),
    [
        (service, "def _create_service_ref(this_service, context)"),
        (service, "def _update_service_ref(service)"),
        (
            manager.ComputeManager.build_and_run_instance,
            "spawn_on(self._long_task_executor" if IS_NOVA_33 else "ExecutorType.LONG_TASK",
        ),
        (block_device.DriverVolumeBlockDevice, "if CONF.host == instance.host:"),
        (block_device.DriverVolumeBlockDevice, "Unable to call for a driver detach"),
        (metadata.InstanceMetadata, "security_group_api.get_instance_security_groups("),
        (db.DbDriver, "service.service_ref.report_count += 1"),
        (mc.MemcachedDriver, "def _report_state(self, service)"),
        (report.SchedulerReportClient, "self._adapter or utils.get_sdk_adapter("),
        (server.RPCServer, "def _process_incoming(self, incoming)"),
        (amqpdriver.AMQPListener, "self.incoming.append("),
        (impl_rabbit.Connection, "self._active_tags[consumer.queue_name] = tag"),
        (impl_rabbit.Connection, "self._consumers[consumer] = tag"),
        (impl_rabbit.Connection, "self._new_tags.add(tag)"),
    ],
)
def test_what_the_service_is_put_together_from_is_still_there(owner, words):
    assert words in inspect.getsource(owner)


def test_a_hosts_queue_is_declared_with_all_that_oslo_messaging_declares():
    def keywords(method):
        return set(re.findall(r"^ {12}(\w+)=", inspect.getsource(method), re.MULTILINE))

    theirs = keywords(impl_rabbit.Connection.declare_topic_consumer)

    assert keywords(rpc_listener.RpcListener._consumer) == theirs != set()


def test_a_call_gets_its_answer_or_its_timeout_without_polling(monkeypatch):
    monkeypatch.setattr(amqpdriver, "ReplyWaiters", amqpdriver.ReplyWaiters)
    monkeypatch.setattr(amqpdriver, "time", None)
    monkeypatch.setattr(amqpdriver.ReplyWaiter, "poll", lambda self: None)
    rpc_replies.stop_polling()
    waiter = amqpdriver.ReplyWaiter("replies", mock.Mock(), [])
    waiter.listen("call")
    answer = {"result": 7, "failure": None, "ending": True}
    threading.Timer(0.05, waiter.waiters.put, ["call", answer]).start()

    assert waiter.wait("call", 60, None, "replies") == 7
    with pytest.raises(oslo_messaging.MessagingTimeout):
        waiter.wait("call", 0.01, None, "replies")
