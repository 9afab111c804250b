"""The commands share the processor with other programs, and keep within a CPU quota."""

import os
import subprocess
import sys

import pytest

from carnet.cli import process

OPENMP = ("OMP_", "GOMP_", "KMP_", "MKL_")


@pytest.fixture
def environment(monkeypatch):
    own = {name: value for name, value in os.environ.items() if not name.startswith(OPENMP)}
    monkeypatch.setattr(os, "environ", own)
    return own


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_openmp_spins_briefly_in_a_command(environment):
    command = [sys.executable, "-m", "carnet", "export", "ckpt=absent", "output=x.ckpt"]
    shown = environment | {"OMP_DISPLAY_ENV": "verbose"}
    printed = subprocess.run(command, env=shown, capture_output=True, text=True).stderr
    assert "GOMP_SPINCOUNT = '2000'" in printed


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "job/cpu.max": "150000 100000",
            "job/step/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc",
            "cpu,cpuacct/cpu.cfs_quota_us": "150000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_a_quota_is_read_from_either_version_of_control_groups(files, tmp_path):
    assert list(process.cpu_quotas(tmp_path)) == []
    for name, text in files.items():
        path = tmp_path / name if name.startswith("proc") else tmp_path / "sys/fs/cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert list(process.cpu_quotas(tmp_path)) == [1.5]


def test_threads_follow_the_quota_unless_the_user_has_chosen(environment, monkeypatch):
    monkeypatch.setattr(process, "cpu_quotas", lambda: [4.0, 1.5])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    before = dict(environment)
    process.tune_process()
    assert environment["OMP_NUM_THREADS"] == "2"

    chosen = before | {"OMP_NUM_THREADS": "8", "OMP_WAIT_POLICY": "ACTIVE"}
    monkeypatch.setattr(os, "environ", dict(chosen))
    process.tune_process()
    assert os.environ == chosen
