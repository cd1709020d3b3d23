"""How many threads to compute with."""

import os
from functools import cache

from joblib import cpu_count


@cache
def usable_cores() -> int:
    """OMP_NUM_THREADS, or else the physical cores, within any limit that a container sets."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else cpu_count(only_physical_cores=True)
