"""All the periodic work of a worker."""

import nova.conf

from nova_nested.common.periodic import Schedule, Task
from nova_nested.compute.moves import route
from nova_nested.compute.moves.watch import MoveWatch
from nova_nested.compute.worker import heartbeats
from nova_nested.compute.worker.backup_watch import BackupWatch
from nova_nested.compute.worker.direct_watch import DirectWatch
from nova_nested.compute.worker.name_watch import NameWatch
from nova_nested.compute.worker.port_watch import PortWatch
from nova_nested.compute.worker.standby_keeper import StandbyKeeper
from nova_nested.compute.worker.worker import Worker

NOVA = nova.conf.CONF

_TICK, _SWEEP_SECONDS, _MOVES_SECONDS, _BACKUPS_SECONDS = 0.5, 3, 10, 2
_STANDBY_SECONDS = 1
# Only for work that needs no other service: a restart would mend none of those.
_PATIENCE = 60


def schedule(worker: Worker) -> Schedule:
    shared, exports = worker.shared, worker.volume_exports
    ports, moves = PortWatch(shared, worker), MoveWatch(worker.look_at_moves_soon)
    direct, names = DirectWatch(shared, worker), NameWatch(shared, worker)
    standbys = StandbyKeeper(worker)
    return Schedule(
        Task("run its hosts' periodic tasks", _TICK, worker.tick, _PATIENCE),
        Task("cut overdue streams", _TICK, shared.streams.cut_overdue, _PATIENCE),
        Task("end the exports that it has lost", _SWEEP_SECONDS, exports.held.review),
        Task("check the volumes' exports", shared.conf.volume.check_interval, exports.check_all),
        Task("read the ports", shared.conf.network.poll_interval, ports.look_and_rest),
        Task(
            "revoke the tunnels that are over",
            _SWEEP_SECONDS,
            lambda: shared.meetings.sweep(shared.database, shared.conf.tunnel.enabled),
        ),
        Task("update the direct paths", shared.conf.network.poll_interval, direct.look_and_rest),
        Task("update the names", shared.conf.network.poll_interval, names.look_and_rest),
        Task("end the moves of refused hosts", _SWEEP_SECONDS, lambda: route.cut_refused(shared)),
        Task("start the backups that are due", _BACKUPS_SECONDS, BackupWatch(worker).look),
        Task("keep the standby hosts registered", _STANDBY_SECONDS, standbys.look),
        Task("read the moves", _MOVES_SECONDS, moves.look),
        Task(
            "send heartbeats through nova-api, so each host sends its own",
            NOVA.report_interval or NOVA.service_down_time / 6,
            lambda: heartbeats.send(shared.cloud, worker.beating() | standbys.beating()),
        ),
    )
