"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath


def visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def quota(root: Path = Path("/")) -> int | None:
    """The tightest limit on CPU time of the process's control groups, in cores, rounded up."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # version 2
                mount, files = root / "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            # A container may see its own group at the mount, whatever the group's name.
            path = PurePosixPath(group.lstrip("/"))
            for folder in (mount / name for name in (path, *path.parents)):
                with suppress(OSError, ValueError):  # no such group, or "max"
                    words = " ".join((folder / file).read_text() for file in files).split()
                    time, period = map(int, words)
                    limits += [math.ceil(time / period)] if time > 0 else []
    return min(limits, default=None)
