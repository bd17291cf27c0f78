"""The cores and memory that this process may use, which can be less than the machine has."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

from mylib.core.errors import MemoryLimitError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_NOT_WORTH_CHECKING = 2**24  # bytes
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def usable_cores() -> int:
    """The number of cores, after CPU affinity and container quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *(text.split() for text in _cgroup_values("", "cpu.max")),
        *zip(_cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us")),
    ]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return max(1, min([cores or 1, *shares]))


def usable_memory() -> int:
    """The bytes that can still be allocated, after container and address-space limits."""
    process = psutil.Process()
    used = process.memory_info()
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    room = [psutil.virtual_memory().available]
    room += [int(limit) - used.rss for limit in limits if limit.isdigit()]
    if hasattr(psutil, "RLIMIT_AS"):
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
    return max(0, min(room))


def require_memory(size: int, purpose: str, remedy: str = "Choose a smaller buffer size.") -> None:
    """Refuse `size` bytes now. The system would grant them, then kill us as they filled."""
    if size > _NOT_WORTH_CHECKING and size > (room := usable_memory()):
        raise MemoryLimitError(
            f"{purpose} needs {size / 1e9:,.2f} GB, but this process can use only "
            f"{room / 1e9:,.2f} GB more. {remedy}".strip()
        )


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. It otherwise returns and refetches every large tensor's pages.

    This changes the whole process, so it is for scripts and not for library code.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it allows
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


def _cgroup_values(controller: str, name: str) -> Iterator[str]:
    """One setting of our control group and of each above it. Version 2's controller is ''."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in [own, *own.parents]:
                file = _CGROUP_ROOT / controller / folder / name
                if file.exists():
                    yield file.read_text().strip()
