"""Runs in nova-scheduler: keeps each server in the zone it asked for, and all others out."""

from stevedore import extension


def all_filters() -> list[type]:
    """Our filters, for `[filter_scheduler] available_filters`.

    Nova has no option for request filters, so being asked for the host filters also adds ours.
    """
    from nova_nested.scheduler import heartbeat, request_filter

    request_filter.install()
    heartbeat.start()
    return host_filters()


def host_filters() -> list[type]:
    return _plugins("nova_nested.scheduler.filters")


def all_weighers() -> list[type]:
    """Our weighers, for `[filter_scheduler] weight_classes`."""
    return _plugins("nova_nested.scheduler.weighers")


def _plugins(namespace: str) -> list[type]:
    def refuse_to_start(manager: object, entry_point: object, error: BaseException) -> None:
        raise error

    found: extension.ExtensionManager[object] = extension.ExtensionManager(
        namespace, on_load_failure_callback=refuse_to_start
    )
    return [each.plugin for each in found if isinstance(each.plugin, type)]
