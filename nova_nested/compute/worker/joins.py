"""Giving a host its first certificate, for a join token."""

from oslo_log import log

from nova_nested.common import notify, pki
from nova_nested.compute.host.shared import Shared
from nova_nested.db import engine, events, hosts, tokens
from nova_nested.protocol import messages, token

LOG = log.getLogger(__name__)


@engine.retry_on_deadlock
def join(shared: Shared, request: messages.Join) -> messages.Credentials | messages.JoinRefused:
    key = pki.requested_key(request.signing_request)
    with shared.database.transaction() as connection:
        problem = tokens.redeem(
            connection, request.host_id, token.digest(request.secret), pki.key_fingerprint(key)
        )
        host = hosts.get(connection, request.host_id)
        if host and not problem:
            events.add(connection, host, "host.join", "A machine has joined as this host.")
    if problem or host is None:
        problem = problem or messages.JoinProblem.UNKNOWN
        LOG.info("Refused a join as host %s: the token is %s", request.host_id, problem)
        return messages.JoinRefused(problem)
    LOG.info("Host %s has joined", request.host_id)
    shared.wake_controller()
    shared.notify("host.join", notify.payload(host))
    lifetime = shared.conf.pki.certificate_lifetime
    return shared.trust.credentials(request.host_id, key, lifetime)
