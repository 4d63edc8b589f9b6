"""How much of the machine this process may use."""

import os


def cores() -> int:
    """The number of cores that this process is allowed to run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
