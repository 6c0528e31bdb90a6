"""A fake of a host's QEMU and the agent around it, which answers a live migration's requests."""

import io

from msgspec.structs import replace

from nova_nested.protocol import hardware, messages

_VERSION = (8, 2, 0)
_PLATFORM = hardware.Platform(_VERSION, kvm=True, machine="pc", cpu="host")
_QEMU = hardware.Hypervisor(_VERSION, "cpu", tuple(sorted(hardware.USUAL.features)))
_DONE = messages.Done()


def image(glance):
    made = glance.create(None, {"name": "vm"})["id"]
    formats = {"disk_format": "raw", "container_format": "bare"}
    glance.update(None, made, formats, io.BytesIO(bytes(4096)))
    return made


class VmHost:
    """`vms` has each VM's state by its ID: running, sent or incoming."""

    def __init__(self, machine):
        self.machine, self.vms, self.qemu = machine, {}, _QEMU
        # By type of request: a function that is called first, once. Its result is the answer.
        self.before = {}
        for kind in (
            *("Describe", "BeginImage", "CreateServer", "DestroyServer", "SetPorts", "AbortImage"),
            *("DescribeVm", "CheckPlatform", "BeginExport", "SendExport", "EndExport"),
            *("ReceiveImage", "ExpectVm", "ReceiveVm", "SendVm", "FollowVm", "RunVm", "KeepVm"),
        ):
            machine.tricks[getattr(messages, kind)] = self._answer
        machine.disconnect()

    def _answer(self, request):
        event = self.before.pop(type(request), None)
        return (event and event()) or self._carry_out(request) or _DONE

    def _carry_out(self, request):
        match request:
            case messages.Describe():
                power = {"running": messages.Power.RUNNING}
                servers = {k: power.get(v, messages.Power.PAUSED) for k, v in self.vms.items()}
                usual = self.machine.agent._report()
                return replace(usual, runtimes=("vm",), hypervisor=self.qemu, servers=servers)
            case messages.CreateServer():
                self.vms[request.spec.id] = "running"
            case messages.DescribeVm():
                return messages.RunningVm(_PLATFORM, 2**30, 2**20)
            case messages.BeginExport():
                return messages.Exported(1024)
            case messages.ExpectVm(spec):
                self.vms[spec.id] = "incoming"
            case messages.FollowVm(server_id):
                self.vms[server_id] = "sent"
                return messages.MigrationProgress(is_sent=True)
            case messages.RunVm(server_id) | messages.KeepVm(server_id):
                if server_id not in self.vms:
                    return messages.Failure(messages.Cause.SERVER_MISSING, "no such server")
                self.vms[server_id] = "running"
            case messages.DestroyServer(server_id):
                self.vms.pop(server_id, None)
        return None
