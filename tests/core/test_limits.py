from types import SimpleNamespace

import numpy as np
import pytest

import widthwise as ww
from widthwise.core import limits

MB = 10**6


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def lay_out(membership, caps):
        (tmp_path / "own").write_text(membership)
        for name, cap in caps.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{cap}\n")

    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_TREE", tmp_path)
    return lay_out


@pytest.fixture
def small_gpu(monkeypatch):
    gpu = SimpleNamespace(device_kind="Tesla T4", memory_stats=lambda: {"bytes_limit": 10 * MB})
    monkeypatch.setattr(limits, "default_device", lambda: gpu)


@pytest.mark.parametrize(
    ("membership", "caps"),
    [
        ("0::/\n", {"memory.max": MB}),
        ("0::/a.slice/b:c.scope\n", {"a.slice/b:c.scope/memory.max": MB}),
        ("0::/a.slice\n", {"a.slice/memory.max": "max", "a.slice/memory.high": MB}),
        (
            "0::/slurm/job/step\n",
            {
                "slurm/memory.max": 3 * MB,
                "slurm/job/memory.max": MB,
                "slurm/job/step/memory.max": "max",
                "slurm/other/memory.max": 1,
            },
        ),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n1:name=systemd:/\n0::/\n",
            {
                "memory/job/memory.limit_in_bytes": MB,
                "memory/job/step/memory.limit_in_bytes": 9223372036854771712,
                "memory/other/memory.limit_in_bytes": 1,
            },
        ),
        ("4:memory:/docker/unseen\n", {"memory/memory.limit_in_bytes": MB}),
    ],
    ids=["container", "systemd", "throttled", "slurm", "slurm-v1", "container-v1"],
)
def test_the_tightest_cgroup_above_the_process_sets_the_limit(cgroups, membership, caps):
    assert limits.memory_limit() > 100 * MB  # with no cgroups at all, as on macOS
    cgroups(membership, caps)
    assert limits.memory_limit() == 0.8 * MB
    with pytest.raises(ww.OutOfRange, match=r"this machine allows.*at most 316 rows fit\.$"):
        limits.require_memory("A job", 317, lambda rows: rows**2)
    limits.require_memory("A job", 316, lambda rows: rows**2)


def test_a_gpu_limits_what_is_computed_on_it(small_gpu):
    with pytest.raises(ww.OutOfRange, match=r"Tesla T4.*1,000 rows fit, or all.*PLATFORMS=cpu"):
        limits.require_memory("A job", 1001, lambda rows: rows**2)
    with pytest.raises(ww.OutOfRange, match=r"1,000 rows fit\.$"):
        limits.require_memory("A job", 10**8, lambda rows: rows**2)
    x = np.random.default_rng(0).standard_normal((400, 3))
    with pytest.raises(ww.OutOfRange, match="Tesla T4"):
        ww.simulate.trained(ww.MLP(1, 64), x, x[:, 0])


def test_a_gpu_does_not_limit_what_stays_on_the_host(small_gpu):
    limits.require_host_memory("A job", 1001, lambda rows: rows**2)
    with pytest.raises(ww.OutOfRange, match="this machine"):
        limits.require_host_memory("A job", 10**8, lambda rows: rows**2)
