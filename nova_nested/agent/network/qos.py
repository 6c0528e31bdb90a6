"""A port's QoS as rules for nftables. Traffic over a limit is dropped, as OVN's meters do."""

from collections.abc import Iterator

from nova_nested.protocol import messages

# The kernel multiplies the two by a second in nanoseconds, in 64 bits.
_HIGHEST_RATE, _LARGEST_BURST = 12_500_000_000, 2**31
# Neutron's default, as a share of a second's traffic.
_USUAL_BURST = 0.8
# A segment that has not been split yet must fit.
_SMALLEST_BUCKET = 66_000


def rules(port: messages.Port, direction: str) -> Iterator[str]:
    if not isinstance(port.qos, messages.Qos):
        return
    for limit in port.qos.limits:
        if limit.direction == direction:
            yield f"limit rate over {_rate(limit)} drop"
    if direction == "egress" and port.qos.dscp is not None:
        yield from (f"{ip} dscp set {port.qos.dscp}" for ip in ("ip", "ip6"))


def _rate(limit: messages.RateLimit) -> str:
    rate = min(limit.per_second, _HIGHEST_RATE)
    burst = limit.burst or int(rate * _USUAL_BURST)
    if limit.unit == "packets":
        return f"{rate}/second burst {min(burst, _LARGEST_BURST)} packets"
    # A bucket of bytes holds a second's traffic besides its burst.
    beyond = max(burst, _SMALLEST_BUCKET) - rate
    return f"{rate} bytes/second burst {min(max(beyond, 1), _LARGEST_BURST)} bytes"
