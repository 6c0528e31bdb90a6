"""Seeded runs of server actions, host actions and faults. No live server ends without its disk.

Nothing here asks for data to be dropped, as a rebuild or an evacuation would. So every server that
was not deleted must end at rest, with the last thing that was written to it.
"""

import gzip
import random

import pytest

from nova_nested.cmd import recovery
from nova_nested.protocol import messages
from tests.inprocess.machine import Killed

SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 60))]
STEPS = 25
ACTIONS = {
    "ACTIVE": [
        *[("migrate", None)] * 3,
        *[("resize", {"flavorRef": "large"})] * 2,
        *[(name, None) for name in ("shelve", "os-stop", "suspend")],
        ("reboot", {"type": "HARD"}),
        ("createImage", {"name": "copy"}),
    ],
    "SHUTOFF": [("os-start", None), ("migrate", None), ("shelve", None)],
    "SUSPENDED": [("resume", None)],
    "SHELVED_OFFLOADED": [("unshelve", None)],
    "VERIFY_RESIZE": [("confirmResize", None), ("revertResize", None)],
    "ERROR": [("reboot", {"type": "HARD"})],
}
REQUESTS = [
    *(messages.StopServer, messages.BeginExport, messages.SetAside),
    *(messages.CreateServer, messages.StartServer),
    *(messages.BringBack, messages.DropAside, messages.DestroyServer),
    *(messages.SendExport, messages.ReceiveImage, messages.ResizeServer, messages.UndoResize),
]
STEPS_OF_A_MOVE = [
    *("prep_resize", "resize_instance", "finish_resize"),
    *("confirm_resize", "revert_resize", "finish_revert_resize"),
]


class Run:
    def __init__(self, stage, world, dice):
        self.stage, self.world, self.dice = stage, world, dice
        self.written = {each: each for each in world.servers}
        stage.back_up()

    def step(self):
        faults = [getattr(self, name) for name in vars(Run) if name.startswith("fault_")]
        chosen = [self.dice.choice(faults)] * (self.dice.random() < 0.6)
        chosen += [self.dice.choice([self.use] * 6 + [self.drain, self.reclaim, self.heal])]
        for each in chosen:
            print(each.__name__, each())
        self.world.run(self.dice.choice([0, 5, 70]))
        for server in self.written:
            assert self.has_a_copy(server), server

    def has_a_copy(self, server):
        glance, name = self.world.services.glance, f"{self.world.show(server)['name']}-shelved"
        shelved = [glance.data.get(i) for i, each in glance.images.items() if each["name"] == name]
        copies = [gzip.decompress(each).decode() for each in shelved if each]
        return self.written[server] in (*copies, *self.world.disks(server))

    def use(self):
        server = self.dice.choice(sorted(self.written, key=self.world.servers.index))
        shown, host = self.world.show(server), self.world.host_of(server)
        if shown["OS-EXT-STS:task_state"] or shown["status"] not in ACTIONS:
            return None
        if shown["status"] == "ACTIVE" and host.guest(server):
            self.written[server] = str(self.dice.random())
            self.world.write(server, self.written[server])
        action = self.dice.choice(ACTIONS[shown["status"]])
        return server, action, self.world.ask(server, *action).status_code

    def drain(self):
        self.world.api(f"POST /v1/hosts/{self.machine().id}/drain")
        self.world.converge()
        for each in self.world.machines:
            self.world.api(f"PATCH /v1/hosts/{each.id}", {"disabled": False})
        self.world.controller.converge()

    def reclaim(self):
        """Without force. A host that goes is replaced."""
        chosen = self.machine()
        if (status := self.world.api(f"DELETE /v1/hosts/{chosen.id}").status_int) < 300:
            self.world.converge()
            self.world.machines.remove(chosen)
            self.world.host()
            self.world.converge()
            self.stage.back_up()
        return status

    def heal(self):
        self.world.broker.losing.clear()
        for each in self.world.machines:
            each.tricks.clear()
            each.fill_disk(False)
            if each.agent is None:
                each.start_agent()
        self.world.converge()

    def fault_a_request_fails(self):
        self.machine().fail(kind := self.dice.choice(REQUESTS))
        return kind

    def fault_the_agent_dies_around_a_request(self):
        machine, kind, is_done = (
            self.machine(),
            self.dice.choice(REQUESTS),
            self.dice.random() < 0.5,
        )

        def die(request):
            del machine.tricks[kind]
            if is_done:
                machine.agent.answer(request, None)
            raise Killed

        machine.tricks[kind] = die
        return kind, is_done

    def fault_a_host_restarts(self):
        (machine := self.machine()).power_off()
        machine.start_agent()

    def fault_a_record_is_lost(self):
        (machine := self.machine()).power_off()
        for record in machine.config.state_dir.glob("*/*/server.json"):
            record.write_text("") if self.dice.random() < 0.5 else record.unlink()
        machine.start_agent()

    def fault_a_disk_fills(self):
        self.machine().fill_disk()

    def fault_a_message_is_lost(self):
        self.world.broker.losing.add(lost := self.dice.choice(STEPS_OF_A_MOVE))
        return lost

    def fault_the_worker_restarts(self):
        self.world.restart()

    def fault_the_database_is_restored(self):
        self.stage.restore()
        if self.dice.random() < 0.5:
            list(recovery.recover(self.world.database, self.world.cloud))
        self.world.restart()

    def fault_a_backup_is_made(self):
        self.stage.back_up()

    def fault_the_cell_is_down_for_a_pass(self):
        with self.world.services.cell_down():
            self.world.controller.converge()

    def machine(self):
        return self.dice.choice(self.world.machines)

    def bring_to_rest(self, server):
        """As its user would, and with nothing that drops data."""
        for _ in range(6):
            self.world.settle()
            status = self.world.status(server)
            if status == "ACTIVE" and not self.world.show(server)["OS-EXT-STS:task_state"]:
                return
            if status in ACTIONS and status != "ACTIVE":
                self.world.ask(server, *ACTIONS[status][0])
            self.world.converge()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_live_server_ends_without_its_disk(stage, crowded, seed):
    run = Run(stage, crowded, random.Random(seed))

    for _ in range(STEPS):
        run.step()
    run.heal()

    for server in run.written:
        run.bring_to_rest(server)
        crowded.settle()
        host = crowded.host_of(server)
        assert crowded.status(server) == "ACTIVE" and host.guest(server)
        assert crowded.disks(server) == [run.written[server]]
        assert [each for each in crowded.machines if server in crowded.consumers(each)] == [host]
    assert sum(len(each.plugged) for each in crowded.machines) == len(run.written)
