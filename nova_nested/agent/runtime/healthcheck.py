"""A container's health check: the image's, changed by the user's, with Docker's defaults."""

import dataclasses

import msgspec

from nova_nested.agent.errors import UnusableImage
from nova_nested.protocol.settings import Healthcheck

_SHELL = ("/bin/sh", "-c")
_DEFAULT_SECONDS = {"interval": 30, "timeout": 30, "start_period": 0, "start_interval": 5}
_DEFAULT_RETRIES = 3
# As #container-config allows. An image's times are brought within these.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 24 * 3600
_MOST_RETRIES = 1000
_NANOSECONDS = 10**9


class _InImage(msgspec.Struct, frozen=True, rename="pascal", omit_defaults=True):
    test: tuple[str, ...] | None = None
    # In nanoseconds.
    interval: int = 0
    timeout: int = 0
    start_period: int = 0
    start_interval: int = 0
    retries: int = 0


class ImageCheck(msgspec.Struct, frozen=True, rename="pascal", omit_defaults=True):
    """An image's HEALTHCHECK and SHELL, as its configuration has them."""

    healthcheck: _InImage | None = None
    shell: tuple[str, ...] | None = None


class _Configuration(msgspec.Struct):
    config: ImageCheck | None = None


@dataclasses.dataclass(frozen=True)
class Check:
    """A check with all of its settings. Times are in seconds."""

    command: tuple[str, ...]
    retries: int
    interval: float
    timeout: float
    start_period: float
    start_interval: float

    def pause(self, uptime: float, is_starting: bool) -> float:
        """How long after the start, or after the end of a check, the next one is due."""
        if is_starting and uptime < self.start_period:
            return min(self.start_interval, self.start_period - uptime)
        return self.interval

    @property
    def longest_start(self) -> float:
        """The seconds within which a started container is healthy or unhealthy."""
        return self.start_period + (self.retries + 1) * (self.interval + self.timeout)


def of_image(configuration: str) -> ImageCheck | None:
    try:
        return msgspec.json.decode(configuration, type=_Configuration).config
    except msgspec.DecodeError as error:
        raise UnusableImage(f"its HEALTHCHECK does not parse ({error}). Build it again.") from None


def merged(image: ImageCheck | None, user: Healthcheck | None) -> Check | None:
    """The check to run, if any. Each setting that the user leaves empty or zero is the image's."""
    image, user = image or ImageCheck(), user or Healthcheck()
    inherited = image.healthcheck or _InImage()
    kind, *words = user.test or inherited.test or ("NONE",)
    if kind not in ("CMD", "CMD-SHELL") or not words:
        return None

    def seconds(name: str) -> float:
        given = min(max(getattr(inherited, name), 0), _LONGEST_SECONDS * _NANOSECONDS)
        chosen: float = getattr(user, name) or given / _NANOSECONDS
        return max(chosen, _SHORTEST_SECONDS) if chosen else _DEFAULT_SECONDS[name]

    shell = (image.shell or _SHELL) if kind == "CMD-SHELL" else ()
    retries = user.retries or min(max(inherited.retries, 0), _MOST_RETRIES) or _DEFAULT_RETRIES
    return Check((*shell, *words), retries, **{name: seconds(name) for name in _DEFAULT_SECONDS})
