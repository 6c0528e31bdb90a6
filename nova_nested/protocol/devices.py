"""The devices that a host's owner offers to servers, such as GPUs."""

from typing import Annotated, Literal

from msgspec import Meta

from nova_nested.protocol.values import Uuid, Value

MAX_DEVICES, MAX_DEVICES_PER_SERVER = 256, 16
MAX_LABEL, MAX_PROBLEM = 48, 400

LABEL_PATTERN = r"\A[a-z0-9]+(-[a-z0-9]+)*\Z"
# A name that the host's owner has chosen. It is never a path, an address or a name of Placement's.
Label = Annotated[str, Meta(pattern=LABEL_PATTERN, max_length=MAX_LABEL)]


class Device(Value, frozen=True, omit_defaults=True):
    """A device of the host, which one server at a time can have."""

    id: Label
    # The kind of device, such as `gpu` or `serial`. The cloud makes a resource class from it.
    type: Label
    # Only servers of this runtime can use the device.
    runtime: Literal["container", "vm"]
    # The model, such as `nvidia-a100`. The cloud makes a trait from it.
    model: Label | None = None
    # The reason why no server can start with the device at present, and what to do.
    problem: Annotated[str, Meta(max_length=MAX_PROBLEM)] | None = None
    # The server that holds the device. That server may be running, stopped or set aside.
    server_id: Uuid | None = None


Devices = Annotated[tuple[Device, ...], Meta(max_length=MAX_DEVICES)]
DeviceIds = Annotated[tuple[Label, ...], Meta(max_length=MAX_DEVICES_PER_SERVER)]
