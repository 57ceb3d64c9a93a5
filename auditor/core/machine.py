"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # "max", or microseconds, and then the period


def cores() -> int:
    """A container sees every core of its host, and may be allowed only a few cores' worth of time."""
    visible = os.process_cpu_count() or 1
    quota, period = _CPU_QUOTA.read_text().split() if _CPU_QUOTA.exists() else ("max", "")
    return visible if quota == "max" else min(visible, math.ceil(int(quota) / int(period)))
