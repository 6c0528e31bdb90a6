---
upgrade:
  - >
    A VM whose guest panics is no longer powered off, from its next start on. It reboots if the guest is set up
    for that, and otherwise stays as it is, with the status ``ACTIVE``.
fixes:
  - A VM without ``hw_pmu`` is not given the CPU features that QEMU 10.1 and later refuse without a PMU.
  - Suspending and resuming use a pipe, as QEMU 11 requires. VMs that were suspended before resume as they did.
  - Volumes no longer need the option ``open-timeout``, which QEMU 6.2 lacks.
  - On QEMU 10, a volume can be extended after its paused VM has been migrated live.
  - >
    A slow host's servers no longer fail after 20 seconds with "The host has no tunnel", or with
    "it took the stream for a link".
