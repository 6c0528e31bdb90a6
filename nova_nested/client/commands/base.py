"""What the commands share: the client, columns and waiting."""

import argparse
import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from cliff import columns
from openstack import exceptions as sdk_errors
from osc_lib import exceptions
from osc_lib.cli import format_columns
from osc_lib.command import command

from nova_nested.client import proxy, references
from nova_nested.common import help_text, workloads

Shown = tuple[Sequence[str], Sequence[Any]]
Listed = tuple[Sequence[str], Iterable[Sequence[Any]]]

_POLL_SECONDS = 0.5
_MOST_DIGITS = 9
_OF_RECLAIM = ("StillInUse", "Reclaiming", "CloudRefused")


class _Conditions(columns.FormattableColumn[list[dict[str, Any]]]):
    def human_readable(self) -> str:
        return "\n".join(f"{c['type']}: {c['status']}. {c['message']}" for c in self._value)


class _Size(format_columns.DictColumn):
    def machine_readable(self) -> Any:
        """The size for programs, in which an unknown one is not an empty one."""
        return self._value


class _Unknown(columns.FormattableColumn[str]):
    def human_readable(self) -> str:
        return "unknown"

    def machine_readable(self) -> Any:
        return None


class _All(columns.FormattableColumn[None]):
    """The networks of a host that reaches every one, which programs get as null."""

    def human_readable(self) -> str:
        return "all"


class _Lines(columns.FormattableColumn[list[str] | None]):
    def human_readable(self) -> str:
        return "\n".join(self._value or ())


class _Flavors(columns.FormattableColumn[dict[str, int] | None]):
    def human_readable(self) -> str:
        return "\n".join(f"{name}: {room} more" for name, room in (self._value or {}).items())


class _Upgrade(columns.FormattableColumn[dict[str, Any] | None]):
    def human_readable(self) -> str:
        return upgrade_in_words(self._value) if self._value else ""


class _Peers(columns.FormattableColumn[list[dict[str, Any]] | None]):
    def human_readable(self) -> str:
        return "\n".join(f"{each['name']}: {each['path']}" for each in self._value or ())


class _Devices(columns.FormattableColumn[list[dict[str, Any]] | None]):
    def human_readable(self) -> str:
        return "\n".join(map(_devices_in_words, self._value or ()))


def _devices_in_words(devices: dict[str, Any]) -> str:
    """One line, which starts with what `flavor create --device` takes."""
    name = ":".join(filter(None, (devices["type"], devices["model"])))
    figures = [f"{devices['capacity']} offered"]
    figures += [f"{devices[each]} {each}" for each in ("used", "free") if devices[each] is not None]
    figures += [f"{devices['missing']} missing"] if devices["missing"] else []
    return f"{name} for {workloads.Workload(devices['runtime'], None)}: {', '.join(figures)}"


def upgrade_in_words(upgrade: dict[str, Any]) -> str:
    version = f" ({upgrade['version']})" if upgrade["version"] else ""
    return f"{upgrade['state']}{version}. {upgrade['reason'] or ''}".strip()


_FORMATS: dict[str, Any] = {
    "upgrade": _Upgrade,
    "peers": _Peers,
    "devices": _Devices,
    "conditions": _Conditions,
    **dict.fromkeys(("capacity", "used", "free"), _Size),
    **dict.fromkeys(("runtimes", "features", "missing_features"), format_columns.ListColumn),
    "agent_lacks": _Lines,
}


class NestedCommand(command.Command):
    """The base of the `openstack nested` commands. A command's docstring is its help."""

    # What follows "openstack nested" in each example of the help.
    EXAMPLES: Sequence[str] = ()

    @property
    def client(self) -> proxy.Proxy:
        found: proxy.Proxy = getattr(self.app.client_manager, "nested_compute")  # noqa: B009
        return found

    def project_id(self, name_or_id: str | None) -> str:
        return references.project_id(self.app.client_manager.sdk_connection, name_or_id)

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        examples = help_text.examples("openstack nested", self.EXAMPLES)
        parser.epilog = f"{examples}\n\n{parser.epilog or ''}".strip()
        parser.formatter_class = help_text.Formatter
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        raise NotImplementedError

    def wait(
        self, fetch: Callable[[], Any], statuses: Collection[str], parsed: argparse.Namespace
    ) -> Any:
        """Wait until the resource has one of `statuses`, or is gone if there are none."""
        deadline, told = time.monotonic() + parsed.wait_timeout, ""
        while True:
            try:
                item = fetch()
            except sdk_errors.NotFoundException:
                if statuses:
                    raise
                return None
            if item.status in statuses:
                return item
            progress = f"{item.name} is {item.status}. {why_not_ready(item)}".strip()
            if item.status == "ERROR" or any(c["reason"] == "Stuck" for c in item.conditions):
                raise exceptions.CommandError(progress)
            if time.monotonic() >= deadline:
                raise exceptions.CommandError(f"Gave up waiting: {progress}")
            if progress != told:
                print(told := progress, file=self.app.stderr)
            time.sleep(_POLL_SECONDS)


def add_wait(parser: argparse.ArgumentParser, until: str) -> None:
    parser.add_argument("--wait", action="store_true", help=f"Wait until {until}")
    parser.add_argument(
        "--wait-timeout",
        type=int,
        default=600,
        metavar="<seconds>",
        help="Exit with an error if --wait has waited this long. The cloud continues the "
        "operation (default: 600)",
    )


def add_listing(parser: argparse.ArgumentParser, items: str, status: str = "READY") -> None:
    parser.add_argument(
        "--status",
        type=str.upper,
        metavar="<status>",
        help=f"List only the {items} with this status, such as {status}",
    )
    parser.add_argument(
        "--all-projects", action="store_true", help=f"List the {items} of all projects (admin only)"
    )
    parser.add_argument("--long", action="store_true", help="Show more columns")
    add_paging(parser, items)


def add_paging(parser: argparse.ArgumentParser, items: str, marker: str = "ID") -> None:
    parser.add_argument(
        "--limit", type=_count, metavar="<n>", help=f"Show at most this many {items} (default: all)"
    )
    parser.add_argument(
        "--marker",
        metavar="<id>",
        help=f"Start after this {marker}, which is the last of the previous page",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise argparse.ArgumentTypeError("give a whole number below a billion")
    return int(text)


def paged(
    items: Callable[..., Iterable[Any]], parsed: argparse.Namespace, **query: Any
) -> Iterator[Any]:
    """List what `--limit` and `--marker` ask for, and fetch no more than that."""
    size = {"limit": parsed.limit} if parsed.limit else {}
    return itertools.islice(items(**query, **size, **given(parsed, "marker")), parsed.limit)


def limit(text: str) -> int | None:
    try:
        return None if text == "none" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give a whole number, or none") from None


def passed(parsed: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options that were given. Their default is argparse.SUPPRESS, since None is a value."""
    return {name: value for name, value in vars(parsed).items() if name in names}


def given(parsed: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(parsed, name)) is not None}


def why_not_ready(item: Any) -> str:
    if item.status == "DELETING":
        return ""
    false = {each["type"]: each["message"] for each in item.conditions if not each["status"]}
    # Of a host that is on its way out, these say what that waits for.
    if item.status in ("RECLAIMING", "DRAINING", "EVACUATING"):
        # Any other reason of Schedulable may be from before the request, with outdated advice.
        own = (each["message"] for each in item.conditions if each["reason"] in _OF_RECLAIM)
        return str(false.get("Emptied") or next(own, ""))
    return str(next(iter(false.values()), ""))


def show(item: Any, fields: Sequence[str]) -> Shown:
    values = (getattr(item, field) for field in fields)
    formats = _FORMATS
    if getattr(item, "usage_error", None):
        unknown = (each for each in ("used", "free") if getattr(item, each) is None)
        formats = _FORMATS | dict.fromkeys(unknown, _Unknown)
    if getattr(item, "attachment", None) and getattr(item, "networks", ()) is None:
        formats = formats | {"networks": _All}
    return fields, [
        formats[field](value) if field in formats else value
        for field, value in zip(fields, values, strict=True)
    ]


def show_with_flavors(
    item: Any, fields: Sequence[str], fitting: Callable[[Any], Iterable[Any]]
) -> Shown:
    """An API from before 1.5 gives no figures, nor does a later one to an outsider."""
    room = None
    with contextlib.suppress(sdk_errors.HttpException):
        room = {each.name: each.room for each in fitting(item)} if item.used else None
    return (*fields, "flavors_that_fit"), [*show(item, fields)[1], _Flavors(room)]


def listing(items: Iterable[Any], fields: Sequence[str]) -> Listed:
    titles = [field.replace("_", " ").title().replace("Id", "ID") for field in fields]
    return titles, (show(item, fields)[1] for item in items)
