"""Every request that an agent answers."""

from nova_nested.protocol import backups, messages, names, published_ports, updates
from nova_nested.protocol.user_streams import CopyFiles, ReadLog

Request = (
    messages.Describe
    | messages.BeginImage
    | messages.ResumeImage
    | messages.ReceiveImage
    | messages.AbortImage
    | messages.CreateServer
    | messages.StartServer
    | messages.SetPorts
    | messages.SetDirectPaths
    | messages.DescribePeers
    | names.SetNames
    | published_ports.CheckPorts
    | published_ports.LimitPublishers
    | messages.AttachVolume
    | messages.DetachVolume
    | messages.ExtendVolume
    | messages.DescribeVolumes
    | messages.AwaitVolumes
    | messages.ConnectVolume
    | messages.ConnectTunnel
    | messages.StopServer
    | messages.DestroyServer
    | messages.PauseServer
    | messages.RescueServer
    | messages.EndRescue
    | messages.SetAside
    | messages.ResizeServer
    | messages.UndoResize
    | messages.BringBack
    | messages.DropAside
    | messages.BeginExport
    | messages.SendExport
    | messages.MeetPeer
    | messages.EndExport
    | messages.AttachConsole
    | messages.Exec
    | ReadLog
    | CopyFiles
    | messages.AttachDisplay
    | messages.Quiesce
    | messages.SetPassword
    | messages.DescribeVm
    | messages.CheckPlatform
    | messages.ExpectVm
    | messages.ReceiveVm
    | messages.SendVm
    | messages.FollowVm
    | messages.RunVm
    | messages.KeepVm
    | messages.Measure
    | messages.MeasureAll
    | messages.ReadConsole
    | messages.RestoreRecord
    | messages.DescribePorts
    | messages.Credentials
    | messages.Release
    | messages.Upgrade
    | backups.BackupRequest
    | updates.UpdateServer
    | updates.FollowUpdate
)
