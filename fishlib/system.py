"""Resources that the operating system grants to this process."""

import os


def get_available_core_count() -> int:
    """Return the number of logical CPUs that this process may run on, at least 1.

    This is the size of the CPU affinity mask (set by `taskset`, Slurm or a container's cpuset)
    where the platform exposes one, and otherwise the machine's CPU count.
    """
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
