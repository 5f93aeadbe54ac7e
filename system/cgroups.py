"""The limits of this process's control groups, v1 or v2, from its own group up to the root."""

import re
from functools import cache
from pathlib import Path

_PROCESS = Path("/proc/self")
_RECLAIMABLE_V1 = ("total_active_file", "total_inactive_file")
_RECLAIMABLE_V2 = ("active_file", "inactive_file", "slab_reclaimable")


def cpu_quotas() -> list[float]:
    """Return how many cores' time each level with a quota allows."""
    quotas = (
        _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _levels("cpu")
    )
    return [each[0] / each[1] for each in quotas if len(each) == 2]


def memory_left() -> list[int]:
    """Return the bytes that each level with a limit can still give.

    The page cache counts as available, mapped or not. Shared and locked memory do not.
    """
    left = []
    for group in _levels("memory"):
        # Above memory.high the kernel takes pages away, and slows the group until it has.
        if limits := _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes"):
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
            rows = map(str.split, _read(group / "memory.stat").splitlines())
            stat = {name: int(value) for name, value in rows}
            names = _RECLAIMABLE_V1 if _RECLAIMABLE_V1[0] in stat else _RECLAIMABLE_V2
            used -= sum(stat.get(name, 0) for name in names)
            # v1 also tells the limit of the levels that a container cannot see.
            limit = min(*limits, stat.get("hierarchical_memory_limit", limits[0]))
            left.append(max(limit - max(used, 0), 0))
    return left


@cache
def _levels(controller: str) -> tuple[Path, ...]:
    """Find the folders of our group and of its ancestors, as far as they are mounted."""
    rows = (line.split(":", 2) for line in _read(_PROCESS / "cgroup").splitlines())
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    is_v1 = controller in paths
    own = paths.get(controller if is_v1 else "", Path("/"))
    levels: tuple[Path, ...] = ()
    for line in _read(_PROCESS / "mountinfo").splitlines():  # a later mount hides an earlier one
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if is_v1 else kind == "cgroup2":
            root, mount = map(_unescaped, fields[3:5])
            # A container may have only its own group mounted, and know it by the host's path.
            below = own.relative_to(root) if own.is_relative_to(root) else Path()
            levels = tuple(mount / each for each in (below, *below.parents))
    return levels


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))


def _numbers(group: Path, *names: str) -> list[int]:
    """Read those of these files that exist. No limit is written as "max" or -1, and left out."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
