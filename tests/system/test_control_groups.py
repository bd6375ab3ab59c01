"""The limits of containers and systemd units."""

import os

import pytest

from planish.system import HOST, control_groups
from planish.system.linux import LINUX

pytestmark = pytest.mark.skipif(HOST is not LINUX, reason="control groups are Linux's")

V2 = "30 20 0:26 {root} {top} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 20 0:27 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 {root} {top}/memory rw - cgroup cgroup rw,memory
33 20 0:29 / {top}/unified rw - cgroup2 cgroup2 rw"""
IN_V1 = "4:memory:/a/b\n3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/"


def v2(folder, cpu="150000 100000", memory="4096"):
    return {f"{folder}/cpu.max": cpu, f"{folder}/memory.max": memory}


def v1(folder, quota="150", memory="4096"):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": "100",
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


CASES = {
    "a container's own namespace": (V2, "/", "0::/", v2("."), True),
    "a systemd unit": (V2, "/", "0::/a.slice/b:c.service", v2("a.slice/b:c.service"), True),
    "the group above": (V2, "/", "0::/a/b", v2("a") | v2("a/b", "max 100000", "max"), True),
    "the tightest": (V2, "/", "0::/a/b", v2("a") | v2("a/b", "400000 100000", "8192"), True),
    "another's group": (V2, "/", "0::/a", v2("b") | v2("a/inner"), False),
    "version 1, the group above": (V1, "/", IN_V1, v1("a") | v1("a/b", "-1", str(2**63 - 4096)), True),
    "version 1, mounted from a group": (V1, "/a", IN_V1, v1("b"), True),
    "version 1, no limit": (V1, "/", IN_V1, v1("a/b", "-1", str(2**63 - 4096)), False),
    "none mounted": ("", "/", "0::/", v2("."), False),
}


@pytest.mark.parametrize("case", CASES)
def test_a_process_is_limited_by_its_group_and_those_above(case, tmp_path, monkeypatch):
    mounts, root, groups, files, is_limited = CASES[case]
    top = tmp_path / "the groups"
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text + "\n")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=str(top).replace(" ", r"\040")) + "\n")
    (tmp_path / "cgroup").write_text(groups + "\n")
    monkeypatch.setattr(control_groups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert LINUX.cores() == (2 if is_limited else 8)
    assert LINUX.memory_bytes() == (4096 if is_limited else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
