"""How much of the machine this process may use. In a container, that is less than it sees."""

import math
import os
from pathlib import Path

import torch

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_MEMORY_QUOTA = Path("/sys/fs/cgroup/memory.max")


def fit_threads_to_quota() -> None:
    """Torch counts the host's cores, and a container's limit would then throttle it to a crawl."""
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):
        return
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), math.ceil(quota / period)))


def memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(installed, int(_MEMORY_QUOTA.read_text()))
    except (OSError, ValueError):
        return installed
