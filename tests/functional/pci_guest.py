"""Runs in a VM that has the machine's card, and says what it finds there.

The card is QEMU's edu, which copies to and from memory, and an ivshmem, one of whose registers
keeps what is written to it until a reset.
"""

import ctypes
import mmap
import os
import time
from pathlib import Path

EDU, IVSHMEM = "0x11e8\n", "0x1110\n"
# The registers of edu's copies, the address of its own buffer, and the bits of its command.
SOURCE, TARGET, COUNT, COMMAND, BUFFER, RUN, TO_MEMORY = 0x80, 0x88, 0x90, 0x98, 0x40000, 1, 2


def registers(device):
    """Let a function answer and do DMA, and return a way to the registers in its first BAR."""
    functions = Path("/sys/bus/pci/devices").iterdir()
    (folder,) = (each for each in functions if (each / "device").read_text() == device)
    print("found", device.strip(), "at", folder.name)
    (folder / "enable").write_text("1")
    os.pwrite(os.open(folder / "config", os.O_WRONLY), b"\x06", 4)
    bar = mmap.mmap(os.open(folder / "resource0", os.O_RDWR), 256)
    return lambda offset: ctypes.c_uint32.from_buffer(bar, offset)


def physical_address(page):
    number = ctypes.addressof(ctypes.c_char.from_buffer(page)) // mmap.PAGESIZE
    entry = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 8, number * 8)
    return int.from_bytes(entry, "little") % 2**55 * mmap.PAGESIZE


def main():
    edu, kept = registers(EDU), registers(IVSHMEM)(0)
    print("the register was", kept.value)
    kept.value = 1234
    print("the register is", kept.value)

    page, text = mmap.mmap(-1, mmap.PAGESIZE), os.uname().nodename.encode()
    page[: len(text)] = text
    here = physical_address(page)
    for source, target, command in ((here, BUFFER, RUN), (BUFFER, here + 256, RUN | TO_MEMORY)):
        edu(SOURCE).value, edu(TARGET).value, edu(COUNT).value = source, target, len(text)
        edu(COMMAND).value = command
        while edu(COMMAND).value & RUN:
            time.sleep(0.1)
    print("DMA returned", page[256 : 256 + len(text)].decode())


if __name__ == "__main__":
    main()
