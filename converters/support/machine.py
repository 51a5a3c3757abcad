"""How much memory and how many cores this process has, inside a container too."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory_limit() -> int:
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())])


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [setting.split() for setting in _settings("", "cpu.max")]
    quotas += map(list, zip(_settings("cpu", "cpu.cfs_quota_us"), _settings("cpu", "cpu.cfs_period_us"), strict=False))
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal())])


def _settings(controller: str, name: str) -> Iterator[str]:
    """A setting of this process's control group and of each one above it. Version 2 has no controller name."""
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (Path(path), *Path(path).parents):
                    with suppress(OSError):
                        yield (CGROUPS / controller / group.relative_to("/") / name).read_text().strip()
