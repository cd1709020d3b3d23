"""The number of CPU threads to use."""

import os
from functools import cache


@cache
def usable_cores() -> int:
    """Return OMP_NUM_THREADS if it is set, or else the number of physical cores, capped by a container's CPU limit."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    from joblib import cpu_count

    return cpu_count(only_physical_cores=True)
