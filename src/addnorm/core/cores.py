"""The number of CPU threads to use."""

import os
from functools import cache

from joblib import cpu_count


@cache
def usable_cores() -> int:
    """Return OMP_NUM_THREADS if it is set, or else the number of physical cores, capped by a container's CPU limit."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else cpu_count(only_physical_cores=True)
