"""Cores and memory, on stand-ins for what Linux shows in /proc and /sys."""

import os
import platform
from types import SimpleNamespace

import pytest

from glmtool.system import cgroups, resources

GB = 10**9
NO_LIMIT = 9223372036854771712
# /proc/self/cgroup, and each mount's root, folder, type and options
V2 = "0::/pod/job", [("/", "", "cgroup2", "rw")]
V2_CONTAINER = "0::/", [("/", "", "cgroup2", "rw")]
V1_GROUPS = "5:cpuset:/\n4:memory:/pod/job\n2:cpu,cpuacct:/pod/job\n0::/"
V1_MOUNTS = [("cpu", "rw,cpu,cpuacct"), ("cpuset", "rw,cpuset"), ("memory", "rw,memory")]
V1 = V1_GROUPS, [*(("/", n, "cgroup", o) for n, o in V1_MOUNTS), ("/", "unified", "cgroup2", "rw")]
V1_CONTAINER = V1_GROUPS, [("/pod/job", n, "cgroup", o) for n, o in V1_MOUNTS]
NONE = "", []


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n" if text != "" else "")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 96 cores and 100 GB available, within the cgroups that the test describes."""

    def describe(layout, files):
        groups, mounts = layout
        lines = [
            f"36 27 0:32 {root} {tmp_path}/c\\040group/{folder} rw shared:9 - {kind} none {options}"
            for root, folder, kind, options in mounts
        ]
        write(tmp_path, {"cgroup": groups, "mountinfo": "\n".join(lines)})
        write(tmp_path / "c group", files)

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(cgroups, "_levels", cgroups._levels.__wrapped__)
    monkeypatch.setattr(resources, "_DEVICES", tmp_path)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    memory = SimpleNamespace(available=100 * GB)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: memory)
    return describe


def quota_v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("layout", "files", "cores"),
    [
        (NONE, {}, 96),
        (V2, {"pod/job/cpu.max": "max 100000"}, 96),
        (V2, {"pod/job/cpu.max": "765000 100000"}, 7),
        (V2, {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "150000 50000"}, 3),
        (V2, {"pod/other/cpu.max": "100000 100000"}, 96),
        (V2_CONTAINER, {"cpu.max": "50000 100000"}, 1),
        (V2_CONTAINER, {"cpu.max": "20000000 100000"}, 96),
        (V1, quota_v1("cpu/pod/job", -1), 96),
        (V1, quota_v1("cpu/pod/job", -1) | quota_v1("cpu/pod", 400000), 4),
        (V1_CONTAINER, quota_v1("cpu", 765000), 7),
    ],
)
def test_cores_stay_within_every_quota(machine, layout, files, cores):
    machine(layout, files)
    assert resources.usable_cores() == cores


def memory_v2(folder, limit, used, cache=0, high="max"):
    stat = f"file {used * GB}\nactive_file {cache * GB // 2}\ninactive_file {cache * GB // 2}"
    files = {"max": limit, "high": high, "current": used * GB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def memory_v1(folder, limit, used, cache=0, above=NO_LIMIT):
    stat = (
        f"active_file 0\nhierarchical_memory_limit {min(limit, above)}\n"
        f"total_active_file {cache * GB // 2}\ntotal_inactive_file {cache * GB // 2}"
    )
    files = {"limit_in_bytes": limit, "usage_in_bytes": used * GB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("layout", "files", "gigabytes"),
    [
        (NONE, {}, 100),
        (V2, memory_v2("pod/job", "max", 5), 100),
        (V2, memory_v2("pod/job", 16 * GB, 5), 11),
        (V2, memory_v2("pod/job", 16 * GB, 16, cache=11), 11),
        (V2, memory_v2("pod/job", 16 * GB, 5) | memory_v2("pod", 32 * GB, 30), 2),
        (V2, memory_v2("pod/job", 16 * GB, 5, high=8 * GB), 3),
        (V2, memory_v2("pod/job", "max", 9, high=8 * GB), 0),
        (V2_CONTAINER, memory_v2(".", 500 * GB, 5), 100),
        (V1, memory_v1("memory/pod/job", NO_LIMIT, 5), 100),
        (V1, memory_v1("memory/pod/job", 16 * GB, 1) | memory_v1("memory/pod", 16 * GB, 9), 7),
        (V1_CONTAINER, memory_v1("memory", 16 * GB, 16, cache=11), 11),
        (V1_CONTAINER, memory_v1("memory", NO_LIMIT, 5, above=8 * GB), 3),
        (V1_CONTAINER, {"memory/memory.limit_in_bytes": 8 * GB}, 8),
    ],
)
def test_memory_is_what_the_tightest_level_has_left(machine, layout, files, gigabytes):
    machine(layout, files)
    assert resources.available_memory() == gigabytes * GB


PAIRS = [f"{n // 2 * 2}-{n // 2 * 2 + 1}" for n in range(16)]
HYBRID = [*PAIRS, *range(16, 32)]


@pytest.mark.parametrize(
    ("siblings", "performance", "allowed", "quota", "threads"),
    [
        (PAIRS, "", range(16), "max", 8),
        (PAIRS, "", range(4), "max", 2),
        (PAIRS, "", range(16), 550000, 5),
        (["0,2", "1,3", "0,2", "1,3"], "", range(4), "max", 2),
        (HYBRID, "0-15", range(32), "max", 8),
        (HYBRID, "0-15", range(12, 32), "max", 2),
        (HYBRID, "0-15", range(16, 20), "max", 4),
        (range(20), "0-1,10-15", range(20), "max", 8),
    ],
)
def test_each_performance_core_decodes_once(
    machine, tmp_path, monkeypatch, siblings, performance, allowed, quota, threads
):
    machine(V2_CONTAINER, {"cpu.max": f"{quota} 100000"})
    name = "system/cpu/cpu{}/topology/thread_siblings_list"
    write(tmp_path, {name.format(n): each for n, each in enumerate(siblings)})
    write(tmp_path, {"cpu_core/cpus": performance} if performance else {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    assert resources.decode_threads() == threads
